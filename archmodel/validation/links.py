"""Collectives and copies against times measured on real GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import inf, nan
from typing import NamedTuple

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.io.paths import shipped
from archmodel.machine import load_machine
from archmodel.machine.collective import MULTIMEM
from archmodel.studies.calibrate.measurements import Measurement, read_measurements
from archmodel.studies.calibrate.trials import case_for, simulated_us
from archmodel.studies.collective import STANDARD, Case, plan_alone
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import ALL_GATHER, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table

MIB = 1 << 20
FILES = "collectives.csv", "collectives-more.csv"
LINE_SIZES = 8 * MIB, 128 * MIB
QUICK_MAX_BYTES = 64 * MIB  # keeps every judged reduce-scatter of 6-192 MiB, so its limit applies
COPY_BYTES, QUICK_COPY_BYTES = 256 * MIB, 32 * MIB


class Sizes(NamedTuple):
    name: str
    least_bytes: int
    most_bytes: float
    limits: dict[str, float]  # of the mean error, by collective


JUDGED_MACHINES = ("a100", "h100")
JUDGED_SIZES = (
    Sizes("from 1 MiB", MIB, inf, dict.fromkeys(STANDARD, 0.08) | {ALL_TO_ALL: 0.12}),
    # The range of the paper's own validation.
    Sizes("6-192 MiB", 6 * MIB, 192 * MIB, {REDUCE_SCATTER: 0.05, ALL_GATHER: 0.10}),
    Sizes("all sizes", 0, inf, {REDUCE_SCATTER: 0.12}),
)
OTHER_SIZES = {
    "b200": (
        Sizes("from 32 MiB", 32 * MIB, inf, dict.fromkeys(STANDARD, 0.15)),
        Sizes("all sizes", 0, inf, {}),
    ),
    "mi300x": tuple(sizes._replace(limits={}) for sizes in JUDGED_SIZES),
}
IN_SWITCH_FROM_BYTES = 32 * MIB  # from here on the measured all-reduce beats every ring
IN_SWITCH_LIMIT = COPY_LIMIT = MULTIMEM_LIMIT = 0.10
NODES_LIMIT = 0.15
NVIDIA = "NVIDIA, in ai-dynamo/aiconfigurator"
SOURCES = {"a100": NVIDIA, "h100": NVIDIA, "b200": NVIDIA, "mi300x": "gpinkert/rccl-profile"}


def run(context: Context) -> Iterator[Finding]:
    rows = [row for name in FILES for row in read_measurements(shipped("validation") / name)]
    by_setup: dict[str, list[Measurement]] = {}
    for row in rows:
        if not context.quick or _is_quick(row):
            by_setup.setdefault(_setup(row), []).append(row)
    for name in filter(by_setup.__contains__, SOURCES):
        yield from _one_node(name, _points(by_setup.pop(name), rows, context))
    for name, own in by_setup.items():
        source, limit = _SETUPS[name]
        points = list(_points(own, rows, context).values())
        yield Comparison(name, "us", source, points, mean_error_limit=limit)
    yield _copies(context)


_MULTIMEM, _CHANNELS = "h100 multimem", "a100 all-reduce, by channels"
_NODES, _OTHER_NODES = "several nodes", "several nodes, other networks"
_SETUPS = {  # the source, and the limit of the mean error
    _MULTIMEM: ("microsoft/tokenweave", MULTIMEM_LIMIT),
    _CHANNELS: ("Evansika959/aiconfigurator_overlap_exp", None),
    _NODES: ("Azure; xxrjun/nccl-tests-cluster", NODES_LIMIT),
    _OTHER_NODES: ("Azure; AWS", None),
}


def _setup(row: Measurement) -> str:
    """One of `_SETUPS`, or the machine if its library ran on one node as it chose."""
    settings = dict(row.settings)
    if row.nodes > 1:
        return _OTHER_NODES if row.use == "report" else _NODES
    if settings.get("collective.library") == MULTIMEM:
        return _MULTIMEM
    return _CHANNELS if "collective.channels" in settings else row.device


def _is_quick(row: Measurement) -> bool:
    is_judged = _setup(row) in (*JUDGED_MACHINES, _MULTIMEM)
    return is_judged and row.collective == REDUCE_SCATTER and row.size_bytes <= QUICK_MAX_BYTES


def _curve(row: Measurement) -> tuple[object, ...]:
    return row.device, row.collective, row.gpus, row.nodes, row.settings


def _points(
    rows: Sequence[Measurement], every_row: Sequence[Measurement], context: Context
) -> dict[Measurement, Point]:
    points = {}
    curves = [list(own) for _, own in groupby(rows, _curve)]
    for own in context.track(curves, f"links: {_setup(rows[0])}"):
        times_us = simulated_us(load_machine(own[0].device), own)
        for row, time_us in zip(own, times_us, strict=True):
            points[row] = Point(
                f"{_label(row)}, {format_size(row.size_bytes)}",
                row.time_us,
                float(time_us),
                _straight_line(every_row, row) if _setup(row) in SOURCES else nan,
                fitted=row.use == "fit",
                x=row.size_bytes,
                series=_label(row),
            )
    return points


def _label(row: Measurement) -> str:
    if _setup(row) in SOURCES:
        return f"{row.gpus} GPUs"
    if row.nodes > 1:
        return f"{row.collective}, {row.gpus} {row.device} in {row.nodes} nodes"
    channels = dict(row.settings).get("collective.channels")
    return f"{row.collective}, {channels} channels" if channels else row.collective


def _straight_line(rows: Sequence[Measurement], row: Measurement) -> float:
    """Through two other measured points of the same curve."""
    times = {other.size_bytes: other.time_us for other in rows if _curve(other) == _curve(row)}
    low, high = LINE_SIZES
    if row.size_bytes in LINE_SIZES:
        return nan
    return times[low] + (times[high] - times[low]) * (row.size_bytes - low) / (high - low)


def _one_node(name: str, points: dict[Measurement, Point]) -> Iterator[Comparison]:
    def compare(
        title: str, rows: Iterable[Measurement], **limits: float | None
    ) -> Iterator[Comparison]:
        if own := [points[row] for row in rows]:
            yield Comparison(
                f"{name} {title}",
                "us",
                SOURCES[name],
                own,
                baseline="straight line",
                x_label="bytes",
                **limits,
            )

    for collective in STANDARD:
        for title, least_bytes, most_bytes, limits in OTHER_SIZES.get(name, JUDGED_SIZES):
            rows = (row for row in points if row.collective == collective)
            yield from compare(
                f"{collective}, {title}",
                (row for row in rows if least_bytes <= row.size_bytes <= most_bytes),
                mean_error_limit=limits.get(collective),
            )
    machine = load_machine(name)
    large = (row for row in points if row.size_bytes >= IN_SWITCH_FROM_BYTES)
    yield from compare(
        "all-reduce in the switch",
        (row for row in large if case_for(machine, row).algorithm == IN_SWITCH),
        max_error_limit=IN_SWITCH_LIMIT if name in JUDGED_MACHINES else None,
    )


def _copies(context: Context) -> Comparison:
    """The path that T3 injects on: a copy engine reads DRAM and writes a peer's, uncached."""
    size_bytes = QUICK_COPY_BYTES if context.quick else COPY_BYTES
    points = []
    for row in context.track(reference_table("copies.csv").itertuples(), "links: copies"):
        bare = {"collective.cached": False, "collective.in_place": True, "host.signal_ns": 0}
        machine = load_machine(row.machine, bare)  # the benchmarks signal nothing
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
