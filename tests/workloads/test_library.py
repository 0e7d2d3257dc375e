"""Which kernel the library picks, what fits on a unit, and tiling a GEMM again."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.footprints import addresses, once, touched

from archmodel.errors import ArchmodelWarning, InputError
from archmodel.machine import load_machine, preset_names
from archmodel.plan.occupancy import occupancy
from archmodel.trace.checks import check_kernel
from archmodel.trace.gemm import Gemm, Operands
from archmodel.trace.hdf5 import read_trace, write_trace
from archmodel.trace.model import LOAD, STORE
from archmodel.trace.options import KernelOptions
from archmodel.workloads.gemm.kernel import (
    gemm_trace,
    grouped_gemm,
    library_kernels,
    placed,
    retile,
)
from archmodel.workloads.gemm.library import choose_tile
from archmodel.workloads.placement import relocated

H100, MI210 = load_machine("h100"), load_machine("mi210")
SMALL_TILES = {"blas.tiles": [[8, 8, 8]], "blas.skinny_tiles": [[4, 4, 8]], "blas.max_split_k": 4}
SMALL = load_machine(overrides=SMALL_TILES | {"compute.units": 8, "blas.cluster": 2})


def picked(*shape, machine=H100, **options):
    return gemm_trace(*shape, machine=machine, **options).kernels[0].gemm


@pytest.mark.parametrize(
    ("options", "stages", "resident"),
    [
        ({"tile": "128x256x64"}, 3, 1),  # 144 of 228 KiB
        ({"tile": "128x128x64"}, 3, 2),
        ({"tile": "128x128x64", "stages": 5}, 5, 1),
        ({"tile": "16x16x64"}, 3, 4),  # the slots
        ({"tile": "256x192x16"}, 3, 1),  # the registers
        ({"tile": "128x256x64", "dtype": "fp32"}, 2, 1),
        ({"tile": "128x256x64", "resident": 2}, 2, 2),
    ],
)
def test_occupancy_follows_from_shared_memory_registers_and_slots(options, stages, resident):
    assert occupancy(picked(512, 512, 512, **options), H100.compute) == (stages, resident)


def test_a_machine_without_limits_holds_any_tile():
    gemm = picked(512, 512, 512, machine=None, tile="512x512x512")
    assert occupancy(gemm, load_machine().compute) == (2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": "128x256x64", "stages": 5}, "240 KiB of shared memory.*228 KiB; use --stages 4"),
        ({"tile": "128x128x512"}, "with 1 stage of fp16"),
        ({"tile": "512x256x16"}, "512 KiB of registers"),
    ],
)
def test_a_kernel_that_was_asked_for_and_cannot_fit_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        picked(512, 512, 512, **options)


def test_more_residents_than_fit_are_simulated_with_a_warning():
    with pytest.warns(ArchmodelWarning, match="room for only 1"):
        gemm = picked(512, 512, 512, tile="128x256x64", stages=3, resident=2)
    assert occupancy(gemm, H100.compute) == (3, 2)


def test_only_stated_stages_are_refused_on_a_smaller_machine(tmp_path):
    def stored(**options):
        write_trace(gemm_trace(4096, 4096, 512, machine=H100, **options), tmp_path / "t.h5")
        return read_trace(tmp_path / "t.h5").kernels[0].gemm

    assert stored().stages == 4
    assert occupancy(stored(), MI210.compute) == (1, 1)
    with pytest.raises(InputError, match="does not fit"):
        occupancy(stored(stages=4), MI210.compute)


def test_a_tile_s_height_divides_the_chunk():
    assert choose_tile(Gemm(2048, 12288, 1536), chunks=32).tile == (64, 128, 64)


@pytest.mark.parametrize("preset", ["a100", "h100"])
def test_the_library_splits_k_only_to_fill_idle_units(preset):
    machine = load_machine(preset)
    assert picked(256, 512, 16384, machine=machine).split_k > 1
    assert picked(4096, 4096, 4096, machine=machine).split_k == 1
    assert picked(256, 512, 16384, gpus=2, machine=machine).split_k == 1


def test_a_skinny_gemm_gets_deep_stages_and_a_large_one_a_cluster():
    skinny, large = picked(16, 10240, 8192), picked(4096, 4096, 4096)
    assert skinny.stages >= 6 > large.stages
    assert (large.cluster_size, large.schedule) == (2, "persistent")


def test_the_library_s_group_makes_a_wave_square():
    tall, wide = (
        picked(8192, 8192, 512, machine=load_machine(H100, {"blas.tiles": [tile]}))
        for tile in ([256, 128, 64], [128, 256, 64])
    )
    assert (tall.group_rows, wide.group_rows) == (8, 16)


def test_the_library_takes_stream_k_only_against_a_ragged_last_wave():
    keys = {"blas.schedules": ["persistent", "stream-k"], "blas.tiles": [[128, 128, 64]]}
    machine = load_machine(H100, keys)
    assert picked(128 * 7, 128 * 19, 8192, machine=machine).schedule == "stream-k"  # 133 tiles
    assert picked(128 * 12, 128 * 22, 8192, machine=machine).schedule == "persistent"


def test_what_is_stated_holds_and_the_library_finds_a_tile_for_it():
    stated = {"stages": 7, "cluster": "1x4", "schedule": "dynamic", "order": "serpentine:4"}
    gemm = picked(4096, 4096, 4096, **stated)
    assert gemm.describe().endswith("7 stages, cluster 1x4, serpentine:4")
    assert 7 * gemm.stage_bytes <= 228 << 10


@pytest.mark.parametrize("preset", preset_names())
def test_every_library_has_a_double_buffered_kernel_for_any_shape_and_type(preset):
    machine, random = load_machine(preset, {"compute.fp4_rate": 4}), np.random.default_rng(0)
    for dtype in ("fp32", "bf16", "fp8", "fp4") * 2:
        shape = map(int, 2 ** random.uniform(0, 12, 3))
        kernels = gemm_trace(*shape, dtype=dtype, machine=machine).kernels
        for kernel in kernels:
            check_kernel(kernel)
        assert occupancy(kernels[0].gemm, machine.compute).stages >= 2


def test_one_kernel_s_output_can_be_the_next_one_s_input():
    up, down = Gemm(16, 24, 8), Gemm(16, 8, 24)
    (first,) = library_kernels(up, load_machine())
    at = placed(down, first.end_address)._replace(a=first.output.address)
    (second,) = library_kernels(down, load_machine(), at=at)
    assert second.input == first.output
    assert touched(first, STORE).keys() < touched(second, LOAD).keys()


def test_tiled_again_a_gemm_is_what_the_other_machine_would_have_made():
    (kernel,) = gemm_trace(256, 5120, 8192, gpus=8, b_layout="row", machine=MI210).kernels
    (again,) = retile(kernel, H100)
    (fresh,) = gemm_trace(256, 5120, 8192, b_layout="row", split_k=1, machine=H100).kernels
    assert again.gemm == fresh.gemm != kernel.gemm
    assert np.array_equal(again.accesses, fresh.accesses)


def test_tiled_again_a_gemm_keeps_what_the_user_stated():
    (kernel,) = gemm_trace(512, 512, 512, tile="64x32x16", order="column-major").kernels
    assert retile(kernel, H100, chunks=4, units=7)[0].gemm == kernel.gemm


def test_the_tile_fills_the_units_that_may_be_used():
    machine = load_machine(H100, {"blas.tiles": [[128, 256, 64], [128, 192, 64]]})
    (kernel,) = gemm_trace(128 * 11, 256 * 9, 4096, machine=machine).kernels
    assert kernel.workgroups == 132
    assert retile(kernel, machine, units=108)[0].workgroups == 99


@pytest.mark.parametrize("rows", [[range(3, 14)], [range(2, 5), range(12, 15), range(22, 25)]])
@pytest.mark.parametrize(
    "gemm", [Gemm(30, 9, 16), Gemm(10, 9, 16, batch=3), grouped_gemm([4, 26], 9, 16)]
)
def test_a_piece_computes_only_its_rows_at_their_own_addresses(gemm, rows):
    (whole,) = library_kernels(gemm, SMALL, chunks=2)
    (piece,) = retile(whole, SMALL, rows=rows)
    chosen, at = [row for run in rows for row in run], whole.problem.at
    assert touched(piece, STORE) == once(addresses(at.c, 30, 9, "row", 2)[chosen])
    ends = np.cumsum(gemm.groups or [gemm.m] * gemm.batch)
    b = addresses(at.b, len(ends), 9 * 16, "row", 2)[np.searchsorted(ends, chosen, "right")]
    assert touched(piece, LOAD).keys() == once(addresses(at.a, 30, 16, "row", 2)[chosen], b).keys()


def test_a_piece_splits_k_only_into_a_workspace_that_it_is_given():
    (whole,) = gemm_trace(64, 4, 1024, gpus=2, machine=SMALL).kernels
    rows, sizes = [range(2), range(32, 34)], []
    (unsplit,) = retile(whole, SMALL, rows=rows)
    split, total = retile(whole, SMALL, rows=rows, allocate=lambda n: sizes.append(n) or 1 << 30)
    assert touched(total, LOAD) == touched(split, STORE)
    assert (
        1 << 30 <= min(touched(split, STORE)) <= max(touched(split, STORE)) < (1 << 30) + sizes[0]
    )
    assert touched(total, STORE) == touched(unsplit, STORE)


def test_a_view_with_gaps_is_summed_row_by_row():
    at = Operands(0, 1 << 20, 2 << 20, c_pitch=32, workspace=3 << 20)
    _, total = library_kernels(Gemm(3, 5, 16), SMALL, KernelOptions(split_k=2), at=at)
    assert touched(total, STORE) == once(addresses(at.c, 3, 16, "row", 2)[:, :5])


def test_rows_beyond_the_gemm_are_refused():
    with pytest.raises(InputError, match="within the GEMM's 16"):
        retile(gemm_trace(16, 16, 8).kernels[0], SMALL, rows=[range(8, 17)])


def test_a_moved_trace_is_tiled_again_where_it_now_lies():
    (kernel,) = relocated(gemm_trace(16, 16, 8), seed=1).kernels
    (again,) = retile(kernel, SMALL)
    assert touched(again, STORE) == touched(kernel, STORE)
    assert Counter(touched(again, LOAD).keys()) == Counter(touched(kernel, LOAD).keys())


def test_a_file_holds_the_whole_kernel_but_cannot_be_tiled_again(tmp_path):
    options = KernelOptions(out_dtype="fp32", reads_c=True, cluster="2x2", stages=3, resident=1)
    options = replace(options, order="serpentine:4", schedule="stream-k")
    for groups in ([40], [9, 0, 31]):
        kernels = library_kernels(grouped_gemm(groups, 24, 16), SMALL, options)
        trace = replace(gemm_trace(1, 1, 1), kernels=kernels)
        write_trace(trace, tmp_path / "t.h5")
        back = read_trace(tmp_path / "t.h5")
        assert (back.content_hash(), back.kernels[0].gemm) == (
            trace.content_hash(),
            kernels[0].gemm,
        )
        assert retile(back.kernels[0], SMALL) is None
