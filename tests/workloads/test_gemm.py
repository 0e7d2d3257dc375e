"""GEMM traces against a plain model: which bytes each workgroup must touch."""

import itertools
from collections import Counter

import numpy as np
import pytest

from archmodel.errors import InputError
from archmodel.machine import load_machine
from archmodel.trace.checks import check_kernel
from archmodel.trace.model import DTYPE_BYTES, LOAD, STORE, Extent, Gemm
from archmodel.workloads.gemm.kernel import Operands, gemm_kernel, gemm_trace
from archmodel.workloads.gemm.library import choose_tile
from archmodel.workloads.gemm.tiles import tile_order, with_tile
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.transformer.attention import fused_attention
from archmodel.workloads.transformer.dimensions import Heads

AT = Operands(0, 1 << 20, 2 << 20)


def touched(kernel, op, workgroup=None):
    """How often each byte is touched."""
    counts = Counter()
    for a in kernel.accesses[kernel.accesses["op"] == op]:
        step = kernel.steps[a["step"]]
        if workgroup in (None, step["workgroup"]):
            for repeat, row in itertools.product(range(step["repeat"]), range(a["rows"])):
                start = int(a["address"] + repeat * a["repeat_stride"] + row * a["row_stride"])
                counts.update(range(start, start + int(a["row_bytes"])))
    return counts


def addresses(base, rows, columns, layout, element):
    """[row, column, byte] of a matrix."""
    flat = base + np.arange(rows * columns * element)
    if layout == "row":
        return flat.reshape(rows, columns, element)
    return flat.reshape(columns, rows, element).transpose(1, 0, 2)


def once(*arrays):
    return Counter(np.concatenate([array.ravel() for array in arrays]).tolist())


def moved_bytes(kernel, op):
    a = kernel.accesses[kernel.accesses["op"] == op]
    return int((a["row_bytes"] * a["rows"] * kernel.steps["repeat"][a["step"]]).sum())


def flops(kernel):
    return int((kernel.steps["flops"] * kernel.steps["repeat"]).sum())


@pytest.mark.parametrize("seed", range(16))
def test_a_workgroup_loads_its_rows_and_columns_and_stores_its_tile(seed):
    random = np.random.default_rng(seed)
    m, n, k = map(int, random.integers(1, 30, 3))
    tile = tuple(map(int, random.integers(2, 14, 3)))
    a_layout, b_layout = ("row", "column")[seed % 2], ("row", "column")[seed // 2 % 2]
    dtype = list(DTYPE_BYTES)[seed // 4]
    gemm = with_tile(Gemm(m, n, k, dtype, a_layout=a_layout, b_layout=b_layout), tile)
    kernel = gemm_kernel(gemm, AT)
    check_kernel(kernel)
    a = addresses(AT.a, m, k, a_layout, DTYPE_BYTES[dtype])
    b = addresses(AT.b, k, n, b_layout, DTYPE_BYTES[dtype])
    c = addresses(AT.c, m, n, "row", DTYPE_BYTES[dtype])
    for workgroup, (row, column) in enumerate(zip(*tile_order(gemm), strict=True)):
        rows = slice(row * tile[0], (row + 1) * tile[0])
        columns = slice(column * tile[1], (column + 1) * tile[1])
        assert touched(kernel, LOAD, workgroup) == once(a[rows], b[:, columns])
        assert touched(kernel, STORE, workgroup) == once(c[rows, columns])
    assert touched(kernel, STORE) == once(c)


def test_a_view_into_a_wider_matrix_skips_the_gaps():
    gemm = with_tile(Gemm(5, 6, 7, "fp8"), (8, 8, 4))
    kernel = gemm_kernel(gemm, AT._replace(a_pitch=10, b_pitch=9, c_pitch=11))
    a, b = addresses(AT.a, 5, 10, "row", 1), addresses(AT.b, 9, 6, "column", 1)
    assert touched(kernel, LOAD) == once(a[:, :7], b[:7])
    assert touched(kernel, STORE) == once(addresses(AT.c, 5, 11, "row", 1)[:, :6])


@pytest.mark.parametrize("shape", [(1, 4256, 266), (8192, 4256, 266), (129, 1, 1)])
def test_ragged_shapes_store_exactly_their_output(shape):
    (kernel,) = gemm_trace(*shape, gpus=8).kernels
    assert moved_bytes(kernel, STORE) == shape[0] * shape[1] * 2
    assert flops(kernel) >= kernel.gemm.flops


def test_split_k_shares_the_work_and_a_second_kernel_sums_the_parts():
    (whole,) = gemm_trace(16, 16, 80, tile=(8, 8, 8)).kernels
    split, total = gemm_trace(16, 16, 80, tile=(8, 8, 8), split_k=3).kernels
    assert split.workgroups == 3 * whole.workgroups
    assert (touched(split, LOAD), flops(split)) == (touched(whole, LOAD), flops(whole))
    assert touched(total, LOAD) == touched(split, STORE)
    assert moved_bytes(split, STORE) == 3 * 16 * 16 * 4
    assert touched(total, STORE) == touched(whole, STORE)


def test_a_batch_is_its_products_end_to_end():
    (kernel,) = gemm_trace(6, 5, 4, dtype="fp8", tile=(8, 8, 8), batch=3).kernels
    assert sorted(touched(kernel, LOAD).values()) == [1] * (3 * (6 * 4 + 4 * 5))
    assert touched(kernel, STORE) == once(kernel.output.address + np.arange(3 * 6 * 5))


def test_a_cluster_loads_its_shared_operand_once():
    gemm = with_tile(Gemm(24, 8, 8, "fp8", cluster=2), (8, 8, 8))
    counts = touched(gemm_kernel(gemm, AT), LOAD)
    # Three tile rows: a pair, and one that is left alone.
    assert {counts[AT.b + i] for i in range(64)} == {2}
    assert {counts[AT.a + i] for i in range(24 * 8)} == {1}


def test_tiles_go_chunk_by_chunk_and_down_groups_of_rows():
    gemm = with_tile(Gemm(20, 2, 1), (1, 1, 1))
    rows, columns = tile_order(gemm, chunks=2)
    in_a_chunk = [*range(8), *range(8), 8, 9, 8, 9]
    assert rows.tolist() == in_a_chunk + [row + 10 for row in in_a_chunk]
    assert columns.tolist() == ([0] * 8 + [1] * 8 + [0, 0, 1, 1]) * 2


def test_a_tile_s_height_divides_the_chunk():
    assert choose_tile(Gemm(2048, 12288, 1536), chunks=32).tile == (64, 128, 64)


@pytest.mark.parametrize("preset", ["a100", "h100"])
def test_the_library_splits_k_only_to_fill_idle_units(preset):
    machine = load_machine(preset)
    assert gemm_trace(256, 512, 16384, machine=machine).kernels[0].gemm.split_k > 1
    assert len(gemm_trace(4096, 4096, 4096, machine=machine).kernels) == 1
    assert len(gemm_trace(256, 512, 16384, gpus=2, machine=machine).kernels) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"m": 0}, "M is 0"),
        ({"dtype": "int4"}, "dtype is 'int4'"),
        ({"tile": (128, 0, 64)}, "tile's N is 0"),
        ({"wavefront_tile": (1, 1)}, "wavefronts"),
        ({"split_k": 5}, "split_k is 5"),
        ({"gpus": 0}, "gpus is 0"),
        ({"m": 1 << 26, "n": 1 << 26}, "the limit"),
    ],
)
def test_an_impossible_gemm_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        gemm_trace(**{"m": 64, "n": 64, "k": 64, **options})


def test_a_streaming_kernel_touches_each_byte_once():
    kernel = streaming_kernel("cast", 9001, [Extent(0, 4 * 9001)], [Extent(1 << 20, 9001)])
    assert touched(kernel, LOAD) == once(np.arange(4 * 9001))
    assert touched(kernel, STORE) == once((1 << 20) + np.arange(9001))


def test_fused_attention_has_the_textbook_flops_and_never_stores_scores():
    heads, batch, length = Heads(4, 2, 64, 64), 3, 1024
    full, causal, backward = (
        fused_attention(heads, batch, length, "fp16", causal=mask, backward=back)
        for mask, back in ((False, False), (True, False), (False, True))
    )
    assert flops(full) == 4 * batch * 4 * length**2 * 64
    assert flops(causal) == flops(full) * 9 / 16  # 36 of 64 blocks reach the diagonal
    assert flops(backward) == 2.5 * flops(full)
    assert moved_bytes(full, STORE) == batch * 4 * length * 64 * 2


def test_fused_attention_reads_shared_keys_and_values_for_each_of_their_heads():
    kernel = fused_attention(Heads(4, 2, 3, 2), 1, 70, "fp8", causal=True)
    assert Counter(touched(kernel, LOAD).values()) == {1: 4 * 70 * 3, 2: 2 * 70 * (3 + 2)}
