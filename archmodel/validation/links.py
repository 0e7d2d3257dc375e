"""Collectives and copies against times measured on real GPUs."""

from collections.abc import Iterator, Sequence
from math import nan
from typing import NamedTuple

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.io.paths import shipped
from archmodel.machine import load_machine
from archmodel.studies.calibrate import cases_for, simulated_us
from archmodel.studies.calibrate.measurements import Measurement, read_measurements
from archmodel.studies.collective import Case, plan_alone
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table

MIB = 1 << 20
T3_SIZES = 6 * MIB, 192 * MIB  # the range of the paper's own validation
LINE_SIZES, IN_SWITCH_LINE_SIZES = (8 * MIB, 128 * MIB), (32 * MIB, 512 * MIB)
QUICK_MAX_BYTES = 64 * MIB  # keeps every judged reduce-scatter of T3_SIZES, so its limit applies
COPY_BYTES, QUICK_COPY_BYTES = 256 * MIB, 32 * MIB

JUDGED_MACHINES = ("a100", "h100")
T3_RANGE_LIMITS = {REDUCE_SCATTER: 0.05, ALL_GATHER: 0.10}
FULL_RANGE_LIMITS = {REDUCE_SCATTER: 0.12}
IN_SWITCH_LIMIT = COPY_LIMIT = 0.10
SOURCES = {
    "a100": "NVIDIA, in ai-dynamo/aiconfigurator",
    "h100": "NVIDIA, in ai-dynamo/aiconfigurator",
    "mi300x": "gpinkert/rccl-profile",
}


class Simulated(NamedTuple):
    case: Case
    point: Point


def run(context: Context) -> Iterator[Finding]:
    measurements = read_measurements(shipped("validation") / "collectives.csv")
    for name in JUDGED_MACHINES if context.quick else SOURCES:
        found = list(_simulate(name, [m for m in measurements if m.device == name], context))
        yield from _comparisons(name, found)
    yield _copies(context)


def _simulate(name: str, measured: list[Measurement], context: Context) -> Iterator[Simulated]:
    machine = load_machine(name)
    pairs = list(zip(measured, cases_for(machine, measured), strict=True))
    if context.quick:
        pairs = [
            (point, case)
            for point, case in pairs
            if case.name == REDUCE_SCATTER and case.size_bytes <= QUICK_MAX_BYTES
        ]
    for series in context.track(dict.fromkeys(point[:2] for point, _ in pairs), f"links: {name}"):
        chosen = [(point, case) for point, case in pairs if point[:2] == series]
        times_us = simulated_us(machine, [case for _, case in chosen])
        for (point, case), time_us in zip(chosen, times_us, strict=True):
            curve = f"{case.gpus} GPUs"
            yield Simulated(
                case,
                Point(
                    f"{curve}, {format_size(case.size_bytes)}",
                    point.time_us,
                    float(time_us),
                    _straight_line(measured, point, case),
                    fitted=point.use == "fit",
                    x=case.size_bytes,
                    series=curve,
                ),
            )


def _straight_line(measured: Sequence[Measurement], point: Measurement, case: Case) -> float:
    """Through two other measured points of the same collective and GPU count."""
    times = {m.size_bytes: m.time_us for m in measured if m[:2] == point[:2]}
    low, high = IN_SWITCH_LINE_SIZES if case.algorithm == IN_SWITCH else LINE_SIZES
    if point.size_bytes in (low, high):
        return nan
    return times[low] + (times[high] - times[low]) * (point.size_bytes - low) / (high - low)


def _comparisons(name: str, found: Sequence[Simulated]) -> Iterator[Comparison]:
    def compare(title: str, points: list[Point], **limits: float | None) -> Iterator[Comparison]:
        if points:
            yield Comparison(
                f"{name} {title}",
                "us",
                SOURCES[name],
                points,
                baseline="straight line",
                x_label="bytes",
                **(limits if name in JUDGED_MACHINES else {}),
            )

    for collective in (REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE, ALL_TO_ALL):
        points = [p for case, p in found if case.name == collective and case.algorithm != IN_SWITCH]
        yield from compare(
            f"{collective}, 6-192 MiB",
            [point for point in points if T3_SIZES[0] <= point.x <= T3_SIZES[1]],
            mean_error_limit=T3_RANGE_LIMITS.get(collective),
        )
        limit = FULL_RANGE_LIMITS.get(collective)
        yield from compare(f"{collective}, all sizes", points, mean_error_limit=limit)
    in_switch = [point for case, point in found if case.algorithm == IN_SWITCH]
    yield from compare("all-reduce in the switch", in_switch, max_error_limit=IN_SWITCH_LIMIT)


def _copies(context: Context) -> Comparison:
    """The path that T3 injects on: a copy engine reads DRAM and writes a peer's, uncached."""
    size_bytes = QUICK_COPY_BYTES if context.quick else COPY_BYTES
    points = []
    for row in context.track(reference_table("copies.csv").itertuples(), "links: copies"):
        machine = load_machine(
            row.machine, {"collective.cached": False, "collective.in_place": True}
        )
        plan = plan_alone(machine, Case(ALL_GATHER, 2, 2 * size_bytes, engine="copy"))
        time_us = run_plans({row.machine: plan})[row.machine].outcome.time_us
        ours, line_rate = size_bytes / time_us / 1e3, machine.link.gb_per_s
        points.append(Point(row.machine, row.gb_per_s, ours, line_rate, fitted=row.use == "fit"))
    return Comparison(
        "one copy to a peer",
        "GB/s",
        "published copy-engine benchmarks",
        points,
        max_error_limit=COPY_LIMIT,
        baseline="line rate",
    )
