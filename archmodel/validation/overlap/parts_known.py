"""Five cases whose parts were measured alone: Flux's fused kernels, and the worked example of MC2.

Only the parts are fitted, each running alone. What they take together is predicted.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from archmodel.machine import Machine, load_machine
from archmodel.plan import Plan
from archmodel.schemes import build_plan, mc2
from archmodel.schemes.draft import Draft
from archmodel.schemes.driver import Driver
from archmodel.schemes.stages import stages_of
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import NO_COLLECTIVE, Trace
from archmodel.validation.suite import (
    Comparison,
    Context,
    Finding,
    Point,
    Table,
    reference_table,
)
from archmodel.workloads.gemm.kernel import gemm_trace

GPUS = 8
MAX_ERROR = 0.12
FIT_TOLERANCE = 0.005
MAX_FIT_RUNS = 8
SOURCES = {"fused": "Flux's README", "mc2": "Huawei's Ascend C guide"}
SHOWN = (
    "case",
    "link_gb_per_s",
    "collective_us",
    "gemm_us",
    "measured_gemm_us",
    "together_us",
    "measured_together_us",
)


class Fit(NamedTuple):
    machine: Machine
    time_us: float


def run(context: Context) -> Iterator[Finding]:
    cases = reference_table("overlap.csv")
    if context.quick:
        cases = cases[cases["scheme"] == "mc2"]
    rows = [_simulate(case) for case in context.track(cases.itertuples(), "overlap")]
    table = pd.DataFrame(rows)
    for scheme, group in table.groupby("scheme"):
        points = [
            Point(row.case, row.measured_speedup, row.speedup, row.ideal_speedup)
            for row in group.itertuples()
        ]
        name = f"{scheme} over serial"
        yield Comparison(
            name, "x", SOURCES[scheme], points, max_error_limit=MAX_ERROR, baseline="ideal overlap"
        )
    own_choices = [
        Point(f"tiles of {row.own_tiles}", row.together_us, row.own_us, band=(0, row.together_us))
        for row in table.dropna(subset="own_tiles").itertuples()
    ]
    yield Comparison("mc2's own tiles", "us", "our run of the guide's tiles", own_choices)
    yield Table("overlap", table[list(SHOWN)])


def _simulate(case: Any) -> dict[str, Any]:
    machine = load_machine(case.machine)
    trace = gemm_trace(case.m, case.n, case.k, gpus=GPUS, machine=machine)
    gemm_alone = partial(build_plan, "serial", trace, collective=NO_COLLECTIVE)
    if case.scheme == "mc2":  # the guide's processor is unknown
        clock = "compute.sustained_clock_mhz", machine.compute.clock_mhz
        machine, gemm_us = _fit(machine, *clock, gemm_alone, case.gemm_us)
    else:
        gemm_us = _time_us(gemm_alone(machine))
    collective_alone = partial(_collective_alone, trace, case.collective)
    rate = "link.gb_per_s", machine.link.gb_per_s
    machine, collective_us = _fit(machine, *rate, collective_alone, case.collective_us)

    def together_us(**overrides: Any) -> float:
        chosen = load_machine(machine, {f"mc2.{key}": value for key, value in overrides.items()})
        return _time_us(build_plan(case.scheme, trace, chosen, case.collective))

    row = {"case": case.case, "scheme": case.scheme, "link_gb_per_s": machine.link.gb_per_s}
    row |= {"gemm_us": gemm_us, "collective_us": collective_us}
    if case.scheme == "mc2":
        own = mc2.tiles(Driver(trace, stages_of(trace, case.collective), machine).first_job())
        row["together_us"] = together_us(tiles=[int(rows) for rows in case.tiles.split()])
        row |= {"own_tiles": " ".join(map(str, own)), "own_us": together_us(tiles=own)}
    else:
        row["together_us"] = together_us()
    # As in both sources, serial is the sum of the parts alone.
    serial_us = gemm_us + collective_us
    return row | {
        "speedup": serial_us / row["together_us"],
        "ideal_speedup": serial_us / max(gemm_us, collective_us),
        "measured_gemm_us": case.gemm_us,
        "measured_together_us": case.together_us,
        "measured_speedup": (case.gemm_us + case.collective_us) / case.together_us,
    }


def _fit(
    machine: Machine, key: str, rate: float, build: Callable[[Machine], Plan], target_us: float
) -> Fit:
    """Set the rate `key` so that the plan takes `target_us`, or comes as near as it can."""
    tried = []
    for _ in range(MAX_FIT_RUNS):
        machine = load_machine(machine, {key: round(rate, 2)})
        tried.append(Fit(machine, _time_us(build(machine))))
        ratio = tried[-1].time_us / target_us
        if abs(ratio - 1) < FIT_TOLERANCE:
            break
        rate *= ratio
    return min(tried, key=lambda fit: abs(fit.time_us - target_us))


def _collective_alone(trace: Trace, collective: str, machine: Machine) -> Plan:
    driver = Driver(trace, stages_of(trace, collective), machine, independent=True)
    return driver.plan(lambda job: Draft(job).collective(job.start))


def _time_us(plan: Plan) -> float:
    return run_plans({"overlap": plan})["overlap"].outcome.time_us
