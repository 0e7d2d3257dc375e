"""Fit a machine's links and collectives to measured times."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.errors import InputError, require, warn
from archmodel.io.output import atomic_text, check_distinct, check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine, preset_names
from archmodel.machine.keys import field_of, flatten, nested
from archmodel.machine.loading import CONFIG_VERSION, DEFAULT_PRESET, config_path
from archmodel.results import Result, provenance
from archmodel.studies.calibrate.fitting import Times, fit, value_of
from archmodel.studies.calibrate.measurements import Measurement, read_measurements
from archmodel.studies.collective import Case, bus_share, plan_alone
from archmodel.studies.simulate import Progress, run_plans
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size, parse_size

DEFAULT_MAX_BYTES = 256 << 20
IN_SWITCH_FROM_BYTES = 32 << 20  # the smallest all-reduce that we take to have used the switch
_MOST_TELLING_FIRST = (REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE, ALL_TO_ALL)
_SAME_DIE = {"a800": "a100", "h800": "h100", "gh200": "h200"}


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
        check_distinct([*paths, config and config_path(config)], [output])
    for key in keep:
        field_of(key)
    found = [point for path in paths for point in read_measurements(path, collective, gpus)]
    config, found = _choose_machine(config, found, paths[0])
    settings = _node_settings(found, paths[0]) | dict(flatten(overrides or {}))
    base = load_machine(config, settings)
    found = _merge_repeats(found)
    points = _assign_use(_within(found, parse_size(max_bytes), paths[0]), paths[0])
    cases = cases_for(base, [*points, *found])[: len(points)]  # the largest show the algorithm

    def simulate(machine: Machine, chosen: Sequence[Case]) -> Times:
        return simulated_us(machine, chosen, jobs=jobs, progress=progress)

    fitted = [index for index, point in enumerate(points) if point.use == "fit"]
    measured_us = np.array([points[index].time_us for index in fitted])
    values = fit(base, [cases[index] for index in fitted], measured_us, simulate, keep)
    if not values:
        raise InputError("--keep leaves no key to fit")
    machine = load_machine(base, values)
    if output is not None:
        _write_config(Path(output), config, machine, [*settings, *values])
    table = _points_table(points, cases, simulate(machine, cases))
    changes = [(key, value_of(base, key), value) for key, value in values.items()]
    tables = {
        "summary": _summary(table),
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
        and point.size_bytes * bus_share(ALL_REDUCE, point.gpus) / point.time_us / 1e3
        > 1.1 * ring_limit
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


def _preset_of(device: str) -> str | None:
    words = [_SAME_DIE.get(word, word) for word in re.split(r"[\W_]+", device.lower())]
    return next((name for name in preset_names() if name in (*words, device.lower())), None)


def _choose_machine(
    config: PathLike | None, points: list[Measurement], path: PathLike
) -> tuple[PathLike, list[Measurement]]:
    """A table of several machines gives the rows of the one that `config` names."""
    devices = sorted({_preset_of(point.device) or point.device for point in points} - {""})
    if len(devices) > 1:
        if (name := Path(config or "").stem.lower()) not in devices:
            raise InputError(f"{path}: times of {', '.join(devices)}; choose one with --config")
        points = [p for p in points if (_preset_of(p.device) or p.device) == name]
    if config is None and not (config := _preset_of(devices[0]) if devices else None):
        warn(
            f"{path} names no GPU that has a preset; starting from {DEFAULT_PRESET} (see --config)"
        )
    return config or DEFAULT_PRESET, points


def _node_settings(points: Sequence[Measurement], path: PathLike) -> dict[str, Any]:
    sizes = {point.gpus // point.nodes for point in points if point.nodes > 1}
    if len(sizes) > 1:
        raise InputError(f"{path}: the tests have nodes of different sizes; fit them one by one")
    return {"nodes.gpus_per_node": sizes.pop()} if sizes else {}


def _merge_repeats(points: Sequence[Measurement]) -> list[Measurement]:
    """The median of each case's times."""
    repeats = defaultdict(list)
    for point in points:
        repeats[point._replace(time_us=0, device="")].append(point.time_us)
    return [point._replace(time_us=median(times)) for point, times in sorted(repeats.items())]


def _within(points: list[Measurement], max_bytes: int, path: PathLike) -> list[Measurement]:
    kept = [point for point in points if point.size_bytes <= max_bytes or point.use == "fit"]
    limit = f"above {format_size(max_bytes)}"
    if not kept:
        raise InputError(f"{path}: every size is {limit}; raise --max-bytes")
    if len(kept) < len(points):
        warn(f"{len(points) - len(kept)} points {limit} are left out (see --max-bytes)")
    return kept


def _assign_use(points: list[Measurement], path: PathLike) -> list[Measurement]:
    """Unless the file says which to fit: every second size of one collective, largest first."""
    if any(point.use == "fit" for point in points):
        return [point._replace(use=point.use or "judge") for point in points]
    free = [point for point in points if not point.use]
    if not free:
        raise InputError(f"{path}: no row has use = fit")
    fitted = set()
    for gpus in {point.gpus for point in free}:
        series = [point for point in free if point.gpus == gpus]
        name = min((point.collective for point in series), key=_MOST_TELLING_FIRST.index)
        fitted.update([point for point in series if point.collective == name][::-2])
    return [point._replace(use="fit" if point in fitted else "judge") for point in points]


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
    names = "collective gpus buffer_bytes algorithm protocol use measured_us time_us error"
    return table[names.split()]


def _summary(points: pd.DataFrame) -> pd.DataFrame:
    errors = points.assign(error=points["error"].abs()).groupby(["use", "collective"])["error"]
    return errors.agg(points="size", mean_error="mean", max_error="max").reset_index()


def _write_config(output: Path, config: PathLike, machine: Machine, keys: Sequence[str]) -> None:
    base = os.fspath(config)
    if base.strip().lower() not in preset_names():
        base = os.path.relpath(config_path(config).resolve(), output.resolve().parent)
    values = dict(flatten(machine.model_dump()))
    written = nested((key, "none" if values[key] is None else values[key]) for key in keys)
    document = {"version": CONFIG_VERSION, "base": base} | written
    with atomic_text(output) as file:
        file.write("# Fitted by `archmodel calibrate`.\n" + tomli_w.dumps(document))
