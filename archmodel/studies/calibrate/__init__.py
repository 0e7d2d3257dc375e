"""Fit a machine's links and collectives to measured times."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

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
from archmodel.studies.calibrate.fitting import fit, value_of
from archmodel.studies.calibrate.measurements import Measurement, read_measurements
from archmodel.studies.calibrate.points import (
    assign_use,
    choose_machine,
    merge_repeats,
    node_settings,
    on_nodes_of,
    within,
)
from archmodel.studies.calibrate.trials import NODE_KEY, Times, case_for, simulated_us
from archmodel.studies.collective import bus_share
from archmodel.studies.scaled import scale_facts, takes_scale
from archmodel.studies.simulate import Progress
from archmodel.units import parse_size

DEFAULT_MAX_BYTES = 256 << 20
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
    given = dict(flatten(overrides or {}))
    settings = node_settings(found) | given
    base = load_machine(config, settings)
    found = merge_repeats(on_nodes_of(base, found, paths[0], is_given=NODE_KEY in given))
    points = assign_use(within(found, parse_size(max_bytes), paths[0]), paths[0])

    def simulate(machine: Machine, chosen: Sequence[Measurement]) -> Times:
        return simulated_us(machine, chosen, jobs=jobs, progress=progress)

    values = fit(base, [point for point in points if point.use == "fit"], simulate, keep)
    if not values:
        raise InputError("--keep leaves no key to fit")
    machine = load_machine(base, values)
    table = _points_table(machine, points, simulate(machine, points))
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


def _points_table(machine: Machine, points: Sequence[Measurement], times_us: Times) -> pd.DataFrame:
    cases = [case_for(machine, point) for point in points]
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
    is_poor &= summary["use"] != "report"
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
