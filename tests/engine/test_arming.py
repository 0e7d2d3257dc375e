"""The engine arms the arbiter itself, so every arbiter acts under every scheme."""

import numpy as np
import pytest
from support.overlapping import plan_of, time_us

from archmodel import engine
from archmodel.engine.arbiter.demand import demands
from archmodel.machine import load_machine
from archmodel.plan import PlanBuilder, launch
from archmodel.workloads.gemm.kernel import gemm_trace

RIVALS = ["chunked", "cu-split", "copy-engine", "mc2", "fused"]
SHAPE = (1024, 256, 128)
C_BYTES = 2 * 1024 * 256
RING_BYTES = C_BYTES * 3 // 4  # what each of four GPUs sends in a reduce-scatter
CONTENDED = {"dram.channels": 2, "link.gb_per_s": 8, "mc2.tiles": [64] * 4}


@pytest.mark.parametrize("scheme", RIVALS)
def test_threshold_and_adaptive_differ_from_priority(scheme):
    def time_under(policy, threshold="none"):
        keys = CONTENDED | {"arbiter.policy": policy, "arbiter.threshold": threshold}
        return time_us(scheme, SHAPE, collective="reduce-scatter", keys=keys)

    # Starvation alone sets the threshold's rule apart from priority, so compare with that too.
    unarmed = {time_under("priority"), time_under("threshold", "none")}
    armed = {time_under("threshold", 1), time_under("threshold", "auto"), time_under("adaptive")}
    assert len(armed) == 3
    assert not armed & unarmed


@pytest.mark.parametrize(
    ("scheme", "collective", "sent_bytes"),
    [
        ("serial", "reduce-scatter", 0),
        ("chunked", "reduce-scatter", RING_BYTES * 3 // 4),  # the last piece follows the kernel
        ("chunked", "all-reduce", 2 * RING_BYTES * 3 // 4),
        ("copy-engine", "reduce-scatter", RING_BYTES * 3 // 4),
        ("cu-split", "reduce-scatter", RING_BYTES * 3 // 4),
        ("mc2", "reduce-scatter", RING_BYTES * 3 // 4),
        ("fused", "reduce-scatter", RING_BYTES),
        ("t3", "reduce-scatter", RING_BYTES),
        ("t3", "all-reduce", RING_BYTES),  # its all-gather follows the kernel
    ],
)
@pytest.mark.parametrize("all_gpus", [False, True])
def test_the_bytes_beside_a_kernel_are_the_closed_form(scheme, collective, sent_bytes, all_gpus):
    keys = CONTENDED | {"cu_split.chunks": 4}
    plan = plan_of(scheme, SHAPE, collective=collective, keys=keys, all_gpus=all_gpus)
    for (demand,) in demands(plan, 1):
        assert (demand.sent_bytes, demand.flops) == (sent_bytes, 2 * np.prod(SHAPE))
        assert not demand.feeds_kernel


@pytest.mark.parametrize("scheme", [*RIVALS, "t3"])
def test_an_all_gather_feeds_the_kernel(scheme):
    plan = plan_of(scheme, SHAPE, collective="all-gather", keys=CONTENDED)
    assert demands(plan, 1)[0][0].feeds_kernel


def test_an_independent_all_gather_does_not():
    plan = plan_of("cu-split", SHAPE, collective="all-gather", independent=True)
    ((demand,),) = demands(plan, 1)
    assert demand.sent_bytes > 0
    assert not demand.feeds_kernel


def test_a_threshold_holds_from_each_kernels_start_to_its_end(tiny_config):
    machine = load_machine(tiny_config, {"arbiter.policy": "threshold", "arbiter.threshold": 7})
    (kernel,) = gemm_trace(128, 128, 64, machine=machine).kernels
    builder, after = PlanBuilder(machine, gpus=1), None
    for builder.stage in range(2):
        after = launch(builder.parts[0], kernel, builder.parts[0].host(after, delay_ns=2000))
    plan = builder.build()
    gpu, tasks = engine.run(plan).gpus[0], plan.parts[0].tasks

    expected = np.zeros(len(gpu.samples["time_us"]), int)
    for stage in range(2):
        own = (tasks["stage"] == stage) & (tasks["in_kernel"] == 1)
        start_us, end_us = gpu.tasks["start_us"][own].min(), gpu.tasks["end_us"][own].max()
        expected[(gpu.samples["time_us"] > start_us) & (gpu.samples["time_us"] <= end_us)] = 7
    assert list(gpu.samples["threshold"]) == list(expected)
    assert np.count_nonzero(np.diff(expected)) == 4
