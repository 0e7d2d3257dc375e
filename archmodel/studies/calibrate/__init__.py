"""Fit a machine's links and collectives to measured times."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.errors import InputError, require, warn
from archmodel.io.guard import guarded
from archmodel.io.output import atomic_text, check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine, preset_names
from archmodel.machine.costs import FITTED
from archmodel.machine.keys import field_of, flatten, nested
from archmodel.machine.loading import CONFIG_VERSION, config_path
from archmodel.plan.scale import current_setting
from archmodel.results import Result, provenance
from archmodel.studies.calibrate.fitting import Times, fit, value_of
from archmodel.studies.calibrate.measurements import Measurement, read_measurements
from archmodel.studies.calibrate.points import (
    assign_use,
    choose_machine,
    merge_repeats,
    node_settings,
    on_nodes_of,
    within,
)
from archmodel.studies.collective import Case, bus_share, plan_alone
from archmodel.studies.scaled import scale_facts, takes_scale
from archmodel.studies.simulate import Progress, run_plans
from archmodel.trace.model import ALL_REDUCE
from archmodel.units import parse_size

DEFAULT_MAX_BYTES = 256 << 20
IN_SWITCH_FROM_BYTES = 32 << 20  # the smallest all-reduce that we take to have used the switch
# Past either of these, on the points of one use and collective, a fit is called poor.
POOR_MEAN_ERROR, POOR_MAX_ERROR = 0.15, 0.30
LEAST_LOAD = 0.25  # of a link, by the fastest point, for the points to show its rate


@guarded("output")
@takes_scale
def calibrate(
    measurements: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    collective: str | None = None,
    gpus: int | None = None,
    keep: Collection[str] = (),
    max_bytes: int | str = DEFAULT_MAX_BYTES,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Fit `config` to logs of nccl-tests or rccl-tests, or to CSV files, and write `output`.

    By default `config` is the preset of the GPU that the files name. Keys in `keep` are not
    fitted, and those in `overrides` start from the given value. The tables are `summary` (errors),
    `parameters` and `points`.
    """
    require("scipy.optimize", "calibrate")
    paths = [measurements] if isinstance(measurements, str | os.PathLike) else list(measurements)
    if output is not None:
        check_writable(Path(output))
    for key in keep:
        field_of(key)
    found = [point for path in paths for point in read_measurements(path, collective, gpus)]
    config, found = choose_machine(config, found, paths[0])
    settings = node_settings(found, paths[0]) | dict(flatten(overrides or {}))
    base = load_machine(config, settings)
    found = merge_repeats(on_nodes_of(base, found, paths[0]))
    points = assign_use(within(found, parse_size(max_bytes), paths[0]), paths[0])
    cases = cases_for(base, [*points, *found])[: len(points)]  # the largest show the algorithm

    def simulate(machine: Machine, chosen: Sequence[Case]) -> Times:
        return simulated_us(machine, chosen, jobs=jobs, progress=progress)

    fitted = [index for index, point in enumerate(points) if point.use == "fit"]
    measured_us = np.array([points[index].time_us for index in fitted])
    values = fit(base, [cases[index] for index in fitted], measured_us, simulate, keep)
    if not values:
        raise InputError("--keep leaves no key to fit")
    machine = load_machine(base, values)
    table = _points_table(points, cases, simulate(machine, cases))
    summary = _summary(table)
    doubts = [*_poor_errors(summary), *_unseen_rates(values, points)]
    if estimate := scale_facts(current_setting().used).get("estimate"):
        doubts.append(f"the fit rests on {estimate}")
    if output is not None:
        _write_config(Path(output), config, machine, [*settings, *values], doubts)
    for doubt in doubts:
        warn(doubt)
    changes = [(key, value_of(base, key), value) for key, value in values.items()]
    tables = {
        "summary": summary,
        "parameters": pd.DataFrame(changes, columns=["key", "start", "fitted"]),
        "points": table,
    }
    for frame in tables.values():
        frame.insert(0, "scheme", "calibrated")
    arguments = {"measurements": [os.fspath(path) for path in paths], "base": os.fspath(config)}
    return Result(tables, provenance("calibrate", machine, options=arguments))


def cases_for(machine: Machine, points: Sequence[Measurement]) -> list[Case]:
    """How to simulate each point. An all-reduce that beats every ring was added in the switch."""
    link = machine.link
    ring_limit = link.gb_per_s * link.packet_bytes / (link.packet_bytes + link.header_bytes)
    in_switch = {
        point.gpus
        for point in points
        if machine.switch.reduces
        and (point.collective, point.nodes) == (ALL_REDUCE, 1)
        and _bus_gb_per_s(point) > 1.1 * ring_limit
    }
    cases = []
    for collective, gpus, size_bytes, *_ in points:
        uses_switch = collective == ALL_REDUCE and gpus in in_switch
        algorithm = IN_SWITCH if uses_switch and size_bytes >= IN_SWITCH_FROM_BYTES else None
        cases.append(Case(collective, gpus, size_bytes, algorithm).settled(machine))
    return cases


def simulated_us(
    machine: Machine,
    cases: Sequence[Case],
    *,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Times:
    plans = {str(index): plan_alone(machine, case) for index, case in enumerate(cases)}
    done = dict.fromkeys(plans, 0.0)
    total_bytes = sum(case.size_bytes for case in cases)

    def advance(label: str, fraction: float) -> None:
        done[label] = fraction * cases[int(label)].size_bytes / total_bytes
        if progress:
            progress("simulating", sum(done.values()))

    runs = run_plans(plans, jobs=jobs, progress=advance)
    return np.array([run.outcome.time_us for run in runs.values()])


def _points_table(
    points: Sequence[Measurement], cases: Sequence[Case], times_us: Times
) -> pd.DataFrame:
    table = pd.DataFrame(points).rename(
        columns={"time_us": "measured_us", "size_bytes": "buffer_bytes"}
    )
    table["algorithm"] = [case.algorithm for case in cases]
    table["protocol"] = [case.protocol or "none" for case in cases]
    table["time_us"] = times_us
    table["error"] = times_us / table["measured_us"] - 1
    names = "collective gpus nodes buffer_bytes algorithm protocol use measured_us time_us error"
    return table[names.split()]


def _summary(points: pd.DataFrame) -> pd.DataFrame:
    errors = points.assign(error=points["error"].abs()).groupby(["use", "collective"])["error"]
    return errors.agg(points="size", mean_error="mean", max_error="max").reset_index()


def _poor_errors(summary: pd.DataFrame) -> list[str]:
    is_poor = (summary["mean_error"] > POOR_MEAN_ERROR) | (summary["max_error"] > POOR_MAX_ERROR)
    return [
        f"the fitted config errs by up to {row.max_error:.0%} (mean {row.mean_error:.0%}) on the "
        f"`{row.use}` points of {row.collective}; check the GPU, the nodes and the channels"
        for row in summary[is_poor].itertuples()
    ]


def _unseen_rates(values: Mapping[str, float], points: Sequence[Measurement]) -> list[str]:
    """Small buffers are bound by latency, and meet their times with almost any line rate."""
    doubts = []
    for key, across in (("link.gb_per_s", False), ("nodes.gb_per_s", True)):
        rates = [_bus_gb_per_s(p) for p in points if p.use == "fit" and (p.nodes > 1) == across]
        if key in values and max(rates) < LEAST_LOAD * values[key]:
            doubts.append(
                f"{key} = {values[key]:g} rests on points that reach {max(rates):.3g} GB/s at "
                f"most; measure larger buffers, or --keep {key}"
            )
    return doubts


def _bus_gb_per_s(point: Measurement) -> float:
    return point.size_bytes * bus_share(point.collective, point.gpus) / point.time_us / 1e3


def _write_config(
    output: Path, config: PathLike, machine: Machine, keys: Sequence[str], doubts: Sequence[str]
) -> None:
    base = os.fspath(config)
    if base.strip().lower() not in preset_names():
        base = os.path.relpath(config_path(config).resolve(), output.resolve().parent)
    values = dict(flatten(machine.model_dump()))
    written = nested((key, "none" if values[key] is None else values[key]) for key in keys)
    document = {"version": CONFIG_VERSION, "base": base} | written
    document["costs"] = {"collectives": FITTED + output.stem}
    with atomic_text(output) as file:
        file.write("# Fitted by `archmodel calibrate`.\n")
        file.writelines(f"# Warning: {doubt}.\n" for doubt in doubts)
        file.write(tomli_w.dumps(document))
