"""`archmodel check`: record a run, and later tell whether it still gives the same numbers."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from archmodel.errors import InputError
from archmodel.io.guard import guarded, note_input, unguarded
from archmodel.io.output import check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import preset_names
from archmodel.machine.keys import with_policy_files
from archmodel.plan.scale import parse_scale
from archmodel.results import Result, baseline, provenance
from archmodel.results.baseline import Baseline, Difference, Options
from archmodel.schemes.variants import listed_choices, select_schemes, with_files_moved
from archmodel.studies.replay import replay
from archmodel.studies.scaled import scale_facts
from archmodel.studies.simulate import Progress
from archmodel.trace.options import KERNEL_OPTIONS, KernelOptions
from archmodel.units import parse_shape

_ACROSS_SCALES = "check never compares across scales, so record a new baseline with --update"


@guarded()
def check(
    baselines: PathLike | Sequence[PathLike],
    *,
    update: bool = False,
    tolerance: float | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Run each baseline again. `options`, those of `replay`, override the recorded ones.

    With `update`, record the new numbers. `tolerance` is the fraction by which a time may move.
    """
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"tolerance {tolerance}: must be a fraction from 0 up to 1, like 0.01")
    paths = [
        Path(p) for p in ([baselines] if isinstance(baselines, str | os.PathLike) else baselines)
    ]
    recorded = {path: _read(path, update) for path in paths}  # refuse a bad one before any run
    verdicts, rows, failures = [], [], []
    scales: dict[str, int] = {}
    for path, old in recorded.items():
        wanted = _merge(_relocate(old.options, _from_folder(path)) if old else Options(), options)
        if not (wanted.trace or wanted.gemm):
            raise InputError(f"{path}: a new baseline needs --trace or --gemm")
        if old and not update and wanted.scale != old.options.scale:
            recorded_at = f"it was recorded at scale {old.options.scale}, not {wanted.scale}"
            raise InputError(f"{path}: {recorded_at}; {_ACROSS_SCALES}")
        kept = _relocate(wanted, _to_folder(path))
        # A scheme's label is its text as recorded, wherever the check is run from.
        schemes = select_schemes(kept.schemes, folder=path.resolve().parent)
        arguments = wanted.model_dump(exclude_defaults=True, exclude={"schemes"})
        result = replay(**arguments, schemes=schemes, jobs=jobs, progress=progress)
        usual = old.time_tolerance if old else baseline.DEFAULT_TIME_TOLERANCE
        limit = usual if tolerance is None else tolerance
        new = baseline.record(result, kept, limit)

        if old and (change := baseline.scale_change(old, new)):
            if not update:
                raise InputError(f"{path}: {change}; {_ACROSS_SCALES}")
            old = None
        scales |= {f"{path}: {name}": scale for name, scale in new.scales.items()}
        differences = list(baseline.compare(old or new, new))
        differing = sum(not difference.ok for difference in differences)
        cause = baseline.cause(old, new) if old and differing else ""
        status = "recorded" if update else "failed" if differing else "passed"
        if update:
            with unguarded():
                baseline.write(new, path)
        elif differing:
            failures.append(f"{path}: {differing} of {len(differences)} metrics differ; {cause}")
        verdicts.append((str(path), status, len(differences), differing, limit, cause))
        rows += [(str(path), *difference) for difference in differences]
    columns = ["baseline", "status", "metrics", "differing", "time_tolerance", "cause"]
    tables = {
        "summary": pd.DataFrame(verdicts, columns=columns),
        "metrics": pd.DataFrame(rows, columns=["baseline", *Difference._fields]),
    }
    return Result(tables, provenance("check", **scale_facts(scales)), failures)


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
    overrides = recorded.overrides | dict(given.get("overrides", {}))
    return Options.model_validate(values | given | {"overrides": overrides})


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
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _relocate(options: Options, move: Callable[[str], str]) -> Options:
    """The options with `move` applied to each name that may be a file's."""
    moved = options.model_copy(deep=True)
    for name in ("trace", "config", "collective"):
        if (value := getattr(moved, name)) and value not in preset_names():
            setattr(moved, name, move(value))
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
