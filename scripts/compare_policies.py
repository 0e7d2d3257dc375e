"""Print the manual's table of arbiters: `t3-adaptive` against round-robin and fixed thresholds."""

import itertools
import sys
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from archmodel import engine, load_machine
from archmodel.schemes import build_plan
from archmodel.trace.model import Trace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.placement import relocated
from archmodel.workloads.transformer.sublayers import sublayer_trace

POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "round-robin": ("t3", {}),
    **{str(limit): ("t3-mca", {"arbiter.threshold": limit}) for limit in (5, 10, 30, "none")},
    "adaptive": ("t3-adaptive", {}),
}
AXES = ("dram.channels", "link.gb_per_s", "compute.loads_in_flight")
GRID = list(itertools.product((32, 16, 8), (75, 300), (256, 32, 16)))
SHAPES = {
    "designed on": [(4096, 2048, 1024), (6144, 3072, 768), (3072, 4096, 1536)],
    "kept aside": [(5120, 2560, 896)],
}
PLACEMENTS = 3  # contended runs are chaotic, so each time is a mean over buffer placements


def cases() -> Iterator[tuple[str, str, list[Trace], dict[str, Any]]]:
    for group, shapes in SHAPES.items():
        for shape in shapes:
            traces = [relocated(gemm_trace(*shape, gpus=8), seed) for seed in range(PLACEMENTS)]
            for point in GRID:
                keys = dict(zip(AXES, point, strict=True))
                yield group, f"{shape} {point}", traces, keys
    for case in itertools.product(("mega-gpt-2", "t-nlg"), ("op", "fc2", "fc1", "ip"), (8, 16)):
        yield "paper", str(case), [sublayer_trace(*case)], {}


def mean_time_us(scheme: str, traces: list[Trace], keys: dict[str, Any]) -> float:
    machine = load_machine(overrides=keys)
    plans = (build_plan(scheme, trace, machine, "reduce-scatter") for trace in traces)
    return fmean(engine.run(plan).time_us for plan in plans)


def main(groups: list[str]) -> None:
    times_us = {}
    for group, name, traces, overrides in cases():
        if group in groups or not groups:
            times_us[group, name] = row = [
                mean_time_us(scheme, traces, overrides | keys) for scheme, keys in POLICIES.values()
            ]
            print(group, name, *(f"{time_us:.1f}" for time_us in row), file=sys.stderr)
    table = pd.DataFrame(times_us, index=list(POLICIES)).T
    behind = table.div(table.drop(columns="adaptive").min(axis=1), axis=0)
    print("| Cases |", " | ".join(POLICIES), "|")
    for group, rows in [*behind.groupby(level=0, sort=False), ("all", behind)]:
        means, worst = np.expm1(np.log(rows).mean()), rows.max() - 1
        cells = (f"{100 * means[name]:.1f} / {100 * worst[name]:.1f}" for name in POLICIES)
        print(f"| {group} ({len(rows)}) |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
