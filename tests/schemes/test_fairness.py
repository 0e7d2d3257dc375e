"""Each scheme gets the kernel that suits it, and none gains from an accident."""

import numpy as np
import pytest
from support.overlapping import TINY

import archmodel
from archmodel.errors import InputError
from archmodel.workloads.gemm.kernel import gemm_trace

RS, AG = "reduce-scatter", "all-gather"


def times_us(gemm, schemes, config="h100", gpus=8, collective=RS, **options):
    result = archmodel.replay(
        gemm=gemm, gpus=gpus, config=config, collective=collective, schemes=schemes, **options
    )
    return result.summary["time_us"].tolist()


@pytest.mark.parametrize("gpus", [2, 8])
@pytest.mark.parametrize("shape", ["256x1280x2048", "64x128x8192"])
def test_serials_gemm_takes_what_it_takes_alone(shape, gpus):
    alone, before = (
        archmodel.replay(gemm=shape, gpus=n, config="h100", schemes="serial").summary["gemm_us"][0]
        for n in (1, gpus)
    )
    assert before == pytest.approx(alone, rel=0.02)


def test_a_piece_gets_a_kernel_of_its_own():
    """With the whole GEMM's tile, each of four pieces would leave most units idle."""
    shape = 2048, 1280, 1024
    run = {"gpus": 2, "config": "h100", "collective": AG, "schemes": "chunked"}
    trace = gemm_trace(*shape, gpus=2, machine=archmodel.load_machine("h100"))
    own = archmodel.replay(gemm=shape, **run)
    kept = archmodel.replay(gemm=shape, tile=trace.kernels[0].gemm.tile, **run)
    assert own.summary["time_us"][0] < 0.9 * kept.summary["time_us"][0]
    assert "the library picks" in own.provenance["notes"]["chunked"][0]


@pytest.mark.parametrize("scheme", ["chunked", "cu-split", "copy-engine", "mc2", "t3", "fused"])
def test_a_scheme_that_overlaps_nothing_says_so(scheme):
    def says(gemm):
        run = {"gpus": 2, "config": TINY, "collective": RS, "tile": "64x64x64"}
        notes = archmodel.replay(gemm=gemm, schemes=scheme, **run).provenance["notes"]
        return any("overlaps nothing" in note for note in notes[scheme])

    assert says("128x64x64")
    assert not says("2048x128x512")


def test_t3_sends_a_small_output_straight_to_its_owners():
    ring = "t3[collective.algorithm=ring;t3.shrink_blocks=false]"
    chosen_us, ring_us = times_us("64x8192x256", ["t3", ring])
    assert chosen_us < ring_us / 3


def test_thin_chunks_share_their_reads_of_the_weights():
    """B is 256 KiB, four times the cache, and each of the 16 chunks needs all of it."""
    result = archmodel.replay(
        gemm="256x1024x128",
        tile="16x64x64",
        gpus=16,
        config=TINY,
        collective=RS,
        schemes="t3",
        audit=True,
    )
    reads = result.traffic.query("source == 'gemm' and op == 'read'")["bytes"].sum()
    assert reads < 6 * (256 << 10)


@pytest.mark.parametrize("seed", range(12))
def test_less_work_or_a_better_link_is_never_much_slower(seed):
    random = np.random.default_rng(seed)
    m, n, k = (int(random.choice(sizes)) for sizes in ([64, 256, 512], [512, 2048], [256, 1024]))
    config = ("h100", "a100", "t3-paper")[seed % 3]
    run = {
        "schemes": ["serial", "t3", str(random.choice(["chunked", "copy-engine", "fused"]))],
        "config": config,
        "gpus": int(random.choice([2, 4, 8])),
        "collective": str(random.choice([RS, AG, "all-reduce"])),
    }
    rate = archmodel.load_machine(config).link.gb_per_s
    before = np.array(times_us((m, n, k), **run))
    for shape, overrides in [
        ((m // 2, n, k), {}),
        ((m, n, k // 2), {}),
        ((m, n, k), {"link.latency_ns": 10}),
        ((m, n, k), {"link.gb_per_s": 2 * rate}),
    ]:
        after = np.array(times_us(shape, overrides=overrides, **run))
        assert (after <= 1.05 * before).all(), (shape, overrides, run)


def test_an_independent_collective_has_the_size_that_is_asked_for():
    run = {"gemm": "256x128x64", "gpus": 4, "config": TINY, "collective": RS}
    result = archmodel.replay(**run, independent=True, collective_bytes="1MiB", audit=True)
    assert set(result.summary["wire_bytes"]) == {3 << 18}
    with pytest.raises(InputError, match="needs --independent"):
        archmodel.replay(**run, collective_bytes="1MiB")
