"""Where the arbiter matters. On the paper's machine, round-robin loses next to nothing."""

from collections.abc import Mapping, Sequence
from itertools import product
from statistics import geometric_mean

import pandas as pd

from archmodel.trace.model import REDUCE_SCATTER, Trace
from archmodel.validation.paper.bench import Bench, Overrides, Request
from archmodel.validation.paper.sublayers import MCA, Case, replays, speedup_table

THRESHOLDS = (5, 10, 30, "none")
AXES = {  # a column of the map, and its config key
    "link_gb_per_s": "link.gb_per_s",
    "channels": "dram.channels",
    "loads_in_flight": "compute.loads_in_flight",
}


def arbitration_map(bench: Bench, trace: Trace, grid: Sequence[Sequence[int]]) -> pd.DataFrame:
    """Round-robin's time for the GEMM and its reduce-scatter, and the speed-ups over it.

    `grid` has the values of each of AXES.
    """
    requests: dict[tuple[tuple[int, ...], object], Request] = {}
    for point in product(*grid):
        keys = dict(zip(AXES.values(), point, strict=True))
        requests[point, "t3"] = Request(trace, "t3", keys, REDUCE_SCATTER)
        for threshold in ("auto", *THRESHOLDS):
            held = keys | {"arbiter.threshold": threshold}
            requests[point, threshold] = Request(trace, MCA, held, REDUCE_SCATTER)
    times_us = {name: run.outcome.time_us for name, run in bench.runs("map", requests).items()}
    rows = []
    for point in product(*grid):
        best = min(THRESHOLDS, key=lambda threshold: times_us[point, threshold])
        rows.append(
            dict(zip(AXES, point, strict=True))
            | {
                "round_robin_us": times_us[point, "t3"],
                "auto_speedup": times_us[point, "t3"] / times_us[point, "auto"],
                "best_speedup": times_us[point, "t3"] / times_us[point, best],
                "best_threshold": str(best),
            }
        )
    return pd.DataFrame(rows)


def other_machines(
    bench: Bench, cases: Sequence[Case], machines: Mapping[str, Overrides]
) -> pd.DataFrame:
    """The geomeans over `cases`, on machines that differ from the paper's by some keys."""
    rows = []
    for name, keys in machines.items():
        speedups = speedup_table(replays(bench, name, cases, ("t3", MCA), keys))
        rows.append({"machine": name, **speedups.filter(like="speedup").apply(geometric_mean)})
    return pd.DataFrame(rows)
