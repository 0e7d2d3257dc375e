"""Each software cost is paid once for each use, by the schemes that use it."""

import pytest
from support.overlapping import TINY

import archmodel

GPUS, COST_US = 4, 1000


def added_us(scheme, collective, key, keys=None):
    """Costs far above the run's own time, so that none is hidden and their count shows."""
    short, long = (
        archmodel.replay(
            gemm="512x64x64",
            gpus=GPUS,
            config=TINY,
            overrides={key: 1000 * cost_us, "link.topology": "switch"} | (keys or {}),
            collective=collective,
            schemes=scheme,
            audit=True,
        ).summary["time_us"][0]
        for cost_us in (COST_US, 2 * COST_US)
    )
    return long - short


@pytest.mark.parametrize(
    ("scheme", "collective", "key", "uses"),
    [
        ("serial", "all-gather", "host.signal_ns", 0),
        ("serial", "all-gather", "host.barrier_ns", 0),
        ("serial", "all-gather", "host.call_ns", 2),
        ("fused", "all-gather", "host.signal_ns", GPUS - 1),
        ("fused", "all-gather", "host.barrier_ns", 2),
        ("t3", "all-gather", "host.signal_ns", 0),
        ("t3", "reduce-scatter", "host.barrier_ns", 1),
        ("t3", "reduce-scatter", "host.call_ns", 1),
        ("async-tp", "all-gather", "host.barrier_ns", 3),
        # A GEMM and a copy for each shard, and three barriers.
        ("async-tp", "all-gather", "async_tp.dispatch_ns", 2 * GPUS + 3),
    ],
)
def test_a_cost_is_paid_for_each_use(scheme, collective, key, uses):
    assert added_us(scheme, collective, key) / COST_US == pytest.approx(uses, abs=0.02)


def test_a_host_that_runs_ahead_hides_its_calls():
    def time_us(**keys):
        overrides = {f"host.{key}": value for key, value in keys.items()}
        run = archmodel.replay(gemm="512x256x256", config=TINY, overrides=overrides)
        return run.summary["time_us"][0]

    assert time_us(call_ns=5000) == pytest.approx(time_us(), abs=0.3)
    assert time_us(call_ns=5000, runs_ahead=False) == pytest.approx(time_us() + 5, abs=0.3)
