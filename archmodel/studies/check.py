"""`archmodel check`: record a run, and later tell whether it still gives the same numbers."""

import inspect
import numbers
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from archmodel.errors import InputError, did_you_mean, place, warn
from archmodel.io.guard import guarded, note_input, unguarded
from archmodel.io.output import atomic_text, check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import preset_names
from archmodel.machine.keys import with_policy_files
from archmodel.plan.scale import parse_scale
from archmodel.results import Result, baseline, provenance
from archmodel.results.baseline import DEFAULT_TOLERANCES, Baseline, Difference, Options
from archmodel.results.verdicts import junit_xml
from archmodel.results.verdicts import markdown as as_markdown
from archmodel.schemes.variants import listed_choices, select_schemes, with_files_moved
from archmodel.studies.model import model
from archmodel.studies.replay import replay
from archmodel.studies.scaled import scale_facts
from archmodel.studies.simulate import Progress
from archmodel.trace.options import KERNEL_OPTIONS, KernelOptions, flag_of
from archmodel.units import parse_shape

_ACROSS_SCALES = "check never compares across scales, so record a new baseline with --update"
_WORKLOADS = ("trace", "gemm", "model")
_MODEL_PARAMETERS = inspect.signature(model).parameters
_OF_MODEL = _MODEL_PARAMETERS.keys() - {*Options.model_fields, "audit", "plot", "jobs", "progress"}


@guarded("junit", "markdown")
def check(
    baselines: PathLike | Sequence[PathLike],
    *,
    update: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    allow_better: bool = False,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Run each baseline again. `options`, those of `replay` or `model`, override the recorded ones.

    With `update`, record the new numbers. `tolerance` is the fraction by which a time may move, or
    one for each kind of metric: time, traffic, energy, tracker. With `allow_better`, a metric may
    improve by any amount. `junit` and `markdown` name files for a CI system.
    """
    given = _tolerances(tolerance)
    if allow_better and update:
        warn("--allow-better has no effect with --update, which records every change")
    named = [baselines] if isinstance(baselines, str | os.PathLike) else baselines
    recorded = {Path(p): _read(Path(p), update) for p in named}  # refuse a bad one before any run
    reports = [(Path(p), text) for p, text in ((junit, junit_xml), (markdown, as_markdown)) if p]
    for path, _ in reports:
        check_writable(path)
    verdicts, rows, failures, seconds = [], [], [], {}
    scales: dict[str, int] = {}
    for path, old in recorded.items():
        began, limits = time.perf_counter(), (old.tolerances if old else DEFAULT_TOLERANCES) | given
        kept, result = _run(path, old, options, update, jobs=jobs, progress=progress)
        new = baseline.record(result, kept, limits)
        seconds[str(path)] = time.perf_counter() - began
        if old and (change := baseline.scale_change(old, new)):
            if not update:
                raise InputError(f"{path}: {change}; {_ACROSS_SCALES}")
            old = None
        scales |= {f"{path}: {name}": scale for name, scale in new.scales.items()}
        if old and not update and (added := baseline.added_schemes(old, new)):
            warn(f"{path}: {', '.join(added)} is new under `all`, and unchecked until --update")
        differences = list(baseline.compare(old or new, new, allow_better=allow_better))
        differing = sum(not difference.ok for difference in differences)
        better = sum(difference.better for difference in differences)
        cause = baseline.cause(old, new) if old and (differing or better) else ""
        status = "recorded" if update else "failed" if differing else "passed"
        if update:
            with unguarded():
                baseline.write(new, path)
        elif differing:
            failures.append(f"{path}: {differing} of {len(differences)} metrics differ; {cause}")
        verdicts.append(
            {"baseline": str(path), "status": status, "metrics": len(differences)}
            | {"differing": differing, "time_tolerance": limits["time"], "cause": cause}
            | {"better": better, **{f"{kind}_tolerance": limits[kind] for kind in limits}}
        )
        rows += [(str(path), *difference) for difference in differences]
    metrics = pd.DataFrame(rows, columns=["baseline", *Difference._fields])
    origin = provenance("check", allow_better=allow_better, host_seconds=seconds)
    tables = {"summary": pd.DataFrame(verdicts), "metrics": metrics}
    result = Result(tables, origin | scale_facts(scales), failures)
    for path, text in reports:
        with atomic_text(path) as file:
            file.write(text(result))
    return result


def _tolerances(tolerance: float | Mapping[str, float] | None) -> dict[str, float]:
    given = dict(tolerance) if isinstance(tolerance, Mapping) else {"time": tolerance}
    for kind, limit in given.items():
        if kind not in DEFAULT_TOLERANCES:
            hint = did_you_mean(str(kind), DEFAULT_TOLERANCES)
            raise InputError(f"tolerance: unknown kind of metric {kind!r}{hint}")
        if limit is not None and not (isinstance(limit, numbers.Real) and 0 <= float(limit) < 1):
            raise InputError(f"tolerance {limit}: must be a fraction from 0 up to 1, like 0.01")
    return {kind: float(limit) for kind, limit in given.items() if limit is not None}


def _run(
    path: Path, old: Baseline | None, given: Mapping[str, Any], update: bool, **how: Any
) -> tuple[Options, Result]:
    """The options as they are to be recorded, and what they give."""
    with place(path):
        wanted = _merge(_relocate(old.options, _from_folder(path)) if old else Options(), given)
        arguments = _arguments(wanted)
        if old and not update and wanted.scale != old.options.scale:
            recorded_at = f"it was recorded at scale {old.options.scale}, not {wanted.scale}"
            raise InputError(f"{recorded_at}; {_ACROSS_SCALES}")
    kept = _relocate(wanted, _to_folder(path))
    # A scheme's label is its text as recorded, wherever the check is run from.
    schemes = select_schemes(kept.schemes, folder=path.resolve().parent)
    study: Callable[..., Result] = model if wanted.model else replay
    return kept, study(**arguments, schemes=schemes, **how)


def _arguments(options: Options) -> dict[str, Any]:
    workloads = [name for name in _WORKLOADS if getattr(options, name)]
    if not workloads:
        raise InputError("a new baseline needs --trace, --gemm or --model")
    if options.model and not options.gpus:
        raise InputError("--model needs --gpus")
    arguments = options.model_dump(exclude_defaults=True, exclude={"schemes", "of_model"})
    for name in options.of_model:
        if not options.model or name not in _OF_MODEL:
            use = "goes only with --model" if name in _OF_MODEL else "is no option of a model"
            raise InputError(f"{flag_of(name.replace('workloads', 'workload'))} {use}")
    for name in arguments if options.model else ():
        if name not in _MODEL_PARAMETERS:
            raise InputError(f"{flag_of(name)} does not go with --model")
    return arguments | options.of_model


def _read(path: Path, update: bool) -> Baseline | None:
    if update:
        check_writable(path)
        note_input(path)  # even a new one is no place for another output
        if not (os.path.exists(path) and path.stat().st_size):  # noqa: PTH110 (never raises)
            return None
    elif not os.path.lexists(path):
        raise InputError(f"{path}: no such baseline; record one with --trace FILE --update")
    return baseline.read(path)


def _merge(recorded: Options, given: Mapping[str, Any]) -> Options:
    given = {name: _as_recorded(name, value) for name, value in given.items() if value is not None}
    values = recorded.model_dump()
    if "trace" in given and recorded.gemm:
        values.update(dict.fromkeys(["gemm", "gpus", *KERNEL_OPTIONS]))
    if "gemm" in given:
        values.update(trace=None)
    if given.keys() & _WORKLOADS and bool(recorded.model) != ("model" in given):
        shared = {"config", "overrides", "schemes", "all_gpus", "scale"}
        values = Options(**recorded.model_dump(include=shared)).model_dump()
    own = {name: given.pop(name) for name in list(given) if name in _OF_MODEL}
    merged = {"of_model": values["of_model"] | own}
    merged["overrides"] = recorded.overrides | dict(given.get("overrides", {}))
    try:
        return Options.model_validate(values | given | merged)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]}: {fault['msg'].lower()}") from None


def _as_recorded(name: str, value: Any) -> Any:
    if name in KERNEL_OPTIONS:
        return KernelOptions(**{name: value}).stated()[name]
    if name == "scale":
        return parse_scale(value)
    if name == "gemm":
        return "x".join(map(str, parse_shape(value, name)))
    if name == "schemes":
        texts = listed_choices(value)
        if not all(isinstance(text, str) for text in texts):
            raise InputError("a baseline records a scheme by its name or its file, not a function")
        return texts
    if isinstance(value, tuple | range):
        return list(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _relocate(options: Options, move: Callable[[str], str]) -> Options:
    """The options with `move` applied to each name that may be a file's."""
    moved = options.model_copy(deep=True)
    for name in ("trace", "model", "config", "collective"):
        if (value := getattr(moved, name)) and value not in preset_names():
            setattr(moved, name, move(value))
    if isinstance(routing := moved.of_model.get("routing"), str):
        moved.of_model["routing"] = move(routing)
    moved.overrides = with_policy_files(moved.overrides, move)
    moved.schemes = [with_files_moved(text, move) for text in listed_choices(moved.schemes)]
    return moved


def _to_folder(path: Path) -> Callable[[str], str]:
    """A file is recorded as `./PATH` from the baseline's folder, so both can move together."""
    folder = path.resolve().parent
    return lambda name: (
        f"./{os.path.relpath(Path(name).resolve(), folder)}" if os.path.lexists(name) else name
    )


def _from_folder(path: Path) -> Callable[[str], str]:
    folder = path.resolve().parent
    return lambda name: os.path.normpath(folder / name) if name.startswith("./") else name
