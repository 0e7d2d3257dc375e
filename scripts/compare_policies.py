"""Print the table of docs/policies.md: `t3-adaptive` against round-robin and fixed thresholds."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from archmodel import engine, load_machine
from archmodel.schemes import build_plan
from archmodel.trace.model import Trace
from archmodel.workloads.gemm import gemm_trace
from archmodel.workloads.sublayers import sublayer_trace

POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "round-robin": ("t3", {}),
    **{str(limit): ("t3-mca", {"arbiter.threshold": limit}) for limit in (5, 10, 30, "none")},
    "adaptive": ("t3-adaptive", {}),
}
AXES = ("dram.channels", "link.gb_per_s", "compute.loads_in_flight")
GRID = list(itertools.product((32, 16, 8), (75, 300), (256, 32, 16)))


def cases() -> Iterator[tuple[str, str, Trace, str, dict[str, Any]]]:
    for group, shape in (("contended", (4096, 2048, 1024)), ("held out", (6144, 3072, 768))):
        trace = gemm_trace(*shape, gpus=8)
        for point in GRID:
            yield group, str(point), trace, "reduce-scatter", dict(zip(AXES, point, strict=True))
    for case in itertools.product(("mega-gpt-2", "t-nlg"), ("op", "fc2", "fc1", "ip"), (8, 16)):
        yield "paper", str(case), sublayer_trace(*case), "all-reduce", {}


def main(groups: list[str]) -> None:
    times_us = {}
    for group, name, trace, collective, overrides in cases():
        if group in groups or not groups:
            times_us[group, name] = row = [
                engine.run(
                    build_plan(scheme, trace, load_machine(overrides=overrides | keys), collective)
                ).time_us
                for scheme, keys in POLICIES.values()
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
