"""Each of T3's mechanisms has the effect that it is there for."""

from dataclasses import replace

import numpy as np
import pytest
from support.audited import run_audited
from support.overlapping import BALANCED, SLOW_LINK, audited, plan_of, span_us, time_us, traffic

from archmodel import engine
from archmodel.collectives import library
from archmodel.errors import NotApplicableError
from archmodel.schemes import build_plan
from archmodel.trace.model import Extent, Trace
from archmodel.workloads.streaming import streaming_kernel

RS = "reduce-scatter"


def test_t3_hides_the_reduce_scatter():
    case = {"collective": RS, "keys": {"link.gb_per_s": 30, "dram.channels": 16}, **BALANCED}
    serial = plan_of("serial", **case)
    outcome = engine.run(serial)
    shorter_us = min(np.ptp(span_us(serial, outcome, phase)) for phase in ("gemm", RS))
    saved_us = outcome.time_us - time_us("t3", **case)
    assert saved_us > 0.85 * shorter_us


def test_without_stagger_the_ring_waits_for_chunks():
    keys = {"link.gb_per_s": 20, "dram.channels": 16}
    staggered = time_us("t3", collective=RS, keys=keys, **BALANCED)
    plain = audited("t3", collective=RS, keys=keys | {"t3.stagger": False}, **BALANCED)
    assert plain.time_us > 1.1 * staggered


def test_slower_dram_lengthens_a_memory_bound_gemm():
    fast, slow = (
        time_us("serial", (32, 2048, 512), 1, "none", {"dram.clock_mhz": mhz}) for mhz in (500, 250)
    )
    assert slow == pytest.approx(2 * fast, rel=0.1)


def test_a_tiny_tracker_spills_and_pays_in_traffic():
    roomy, tiny = (
        audited("t3", keys={"tracker.sets": sets, "tracker.ways": ways})
        for sets, ways in ((256, 8), (2, 1))
    )
    tracker = roomy.sources.index("tracker")
    assert roomy.gpus[0].tracker["spills"] == roomy.gpus[0].dram_bytes[tracker].sum() == 0
    assert tiny.gpus[0].tracker["spills"] > 0
    assert tiny.gpus[0].dram_bytes[tracker].sum() >= 32 * tiny.gpus[0].tracker["spills"]
    assert traffic(tiny) == traffic(roomy)


def test_the_tracker_fires_once_for_each_wavefront_tile_that_stays():
    wavefront_tiles = (512 // 16) * (128 // 32)
    assert audited("t3").gpus[0].tracker["triggers"] == wavefront_tiles * 3 // 4


def test_a_longer_ccdwl_slows_updates_and_nothing_else():
    def times_us(scheme):
        keys = {"link.gb_per_s": 300, "dram.channels": 1}
        return [
            time_us(scheme, collective=RS, keys=keys | {"dram.timing.ccd_wl": cycles})
            for cycles in (4, 16)
        ]

    short, long = times_us("t3")
    assert long > 1.2 * short
    assert len(set(times_us("serial"))) == 1


def test_the_threshold_beats_round_robin_where_memory_is_contended():
    keys = {
        "link.gb_per_s": 300,
        "cache.size": "1MiB",
        "compute.workgroups": 1,
        "compute.loads_in_flight": 64,
        "dram.queue_entries": 128,
        "dma.block": 1,
        "dma.window": "2MiB",
        "arbiter.threshold": 30,
    }
    round_robin, threshold = (
        time_us(scheme, (4096, 2048, 1024), 8, RS, keys, "t3-paper", (128, 128, 64))
        for scheme in ("t3", "t3-mca")
    )
    assert threshold < 0.94 * round_robin


def test_communication_goes_on_under_the_harshest_threshold():
    def sent_during_the_gemm(starvation_ns):
        keys = {"dram.channels": 1, "arbiter.threshold": 1, "arbiter.starvation_ns": starvation_ns}
        plan = plan_of(
            "t3-mca", (512, 512, 512), 4, RS, keys | {"dma.block": "8KiB"}, order="row-major"
        )
        outcome = engine.run(plan)
        during = outcome.gpus[0].samples["time_us"] < span_us(plan, outcome, "gemm")[1]
        return outcome.gpus[0].sampled_dram_bytes[during, plan.sources.index(RS)].sum()

    assert sent_during_the_gemm(64) > 2 * sent_during_the_gemm(10_000) > 0


def test_the_ring_program_gives_the_built_in_traffic():
    ring = library.build("all-reduce", "ring", 4)
    assert traffic(audited("t3-mca", collective=ring)) == traffic(audited("t3-mca"))


@pytest.mark.parametrize("algorithm", ["halving-doubling", "all-pairs"])
def test_other_programs_overlap_too(algorithm):
    case = {"collective": library.build("all-reduce", algorithm, 4), "keys": SLOW_LINK, **BALANCED}
    assert audited("t3-mca", **case).time_us < 0.9 * time_us("serial", **case)


def test_a_kernel_that_stores_in_a_loop_is_tracked_too(tiny_machine):
    source, output = Extent(0, 1 << 16), Extent(1 << 21, 1 << 16)
    kernel = streaming_kernel("copy", 1 << 12, [source], [output])
    steps, accesses = kernel.steps.copy(), kernel.accesses.copy()
    steps["repeat"], accesses["row_bytes"], accesses["repeat_stride"] = 8, 1 << 13, 1 << 13
    kernel = replace(kernel, steps=steps, accesses=accesses, output=output)
    outcome = run_audited(build_plan("t3", Trace("copy", (kernel,), 4), tiny_machine, RS))
    assert traffic(outcome)["gemm update"] == 3 << 14

    holed = Trace("copy", (replace(kernel, output=Extent(1 << 21, 1 << 17)),), 4)
    with pytest.raises(NotApplicableError, match="each byte of its output once"):
        build_plan("t3", holed, tiny_machine, RS)
