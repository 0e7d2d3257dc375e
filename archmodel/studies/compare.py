"""`archmodel compare`: what changed between two results' inputs, and what that moved."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from archmodel.errors import InputError, warn
from archmodel.io.guard import guarded, note_input
from archmodel.io.paths import PathLike
from archmodel.results import Result, load, provenance
from archmodel.results.metrics import Key, metrics_of, relative_change
from archmodel.results.storage import dumps
from archmodel.studies.scaled import scale_facts

ONE_SIDED_KEY = "key of one version"

# Of a provenance: what tells how the run went, and not what was run.
_NO_INPUTS = (
    *("command", "created", "python", "numba", "host_seconds", "mirrored", "skipped"),
    *("points", "store", "grid", "plots", "path", "saved", "scales", "estimate"),
    *("cache_bytes", "line_strides", "notes"),
)
_DERIVED = [("options", "collectives")]
_KINDS = {  # in the order in which they are listed; all else is an option
    "version": "version",
    "model_version": "version",
    "trace": "workload",
    "model": "workload",
    "inputs": "file",
    "plug_ins": "plug-in",
    "config": "config",
}
_PREFIXES = ("config", "options", "study", "plug_ins", "inputs")  # that a key does without
_EMPTY: tuple[Any, ...] = (None, [], "")


@guarded()
def compare(old: Result | PathLike, new: Result | PathLike) -> Result:
    """Two results of one command, or the files that they were saved in.

    `changes` lists what differs in how they were run. `metrics` has each number of both, the
    largest change first, and `summary` counts them for each scheme.
    """
    sides = [each if isinstance(each, Result) else load(each) for each in (old, new)]
    names = [None if isinstance(each, Result) else str(each) for each in (old, new)]
    for path in sides[0].inputs | sides[1].inputs:
        note_input(path)
    before, after = (side.provenance.get("command") for side in sides)
    if before != after:
        raise InputError(
            f"{names[0] or 'the first'} is a result of `{before}`, and {names[1] or 'the second'} "
            f"of `{after}`; only those of one command can be compared"
        )
    scales = [side.provenance.get("scale", 1) for side in sides]
    if scales[0] != scales[1]:
        warn(
            f"the scales are {scales[0]} and {scales[1]}, so changes include a scale model's error"
        )
    metrics = _metrics(*metrics_of(sides))
    tables = {
        "summary": _summary(metrics),
        "changes": pd.DataFrame(_changes(*sides), columns=["kind", "key", "old", "new"]),
        "metrics": metrics,
    }
    facts = scale_facts(dict(zip(("old", "new"), scales, strict=True)))
    return Result(tables, provenance("compare", old=names[0], new=names[1], of=before, **facts))


def _changes(old: Result, new: Result) -> list[tuple[str, ...]]:
    before, after = (dict(_facts(side.provenance)) for side in (old, new))
    same_trace = before.get(("trace", "hash")) == after.get(("trace", "hash"))
    rows = []
    for path in before | after:
        values = before.get(path), after.get(path)
        if path[0] in _NO_INPUTS or path in _DERIVED or (path[0] == "trace" and same_trace):
            continue
        if values[0] == values[1] or all(value in _EMPTY for value in values):
            continue
        kind = _KINDS.get(path[0], "option")
        if kind == "config" and not (path in before and path in after):
            kind = ONE_SIDED_KEY
        key = ".".join(path[1:] if path[0] in _PREFIXES and path[1:] else path)
        rows.append((kind, key, *map(_as_text, values)))
    order = [*_KINDS.values(), "option", ONE_SIDED_KEY]
    return sorted(rows, key=lambda row: order.index(row[0]))


def _facts(values: Mapping[str, Any], *path: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """As they would be read from a file, so that a saved result equals a fresh one."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _facts(value, *path, str(name))
        else:
            yield (*path, str(name)), json.loads(dumps(value))


def _as_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    return (
        value
        if isinstance(value, str)
        else ""
        if value is None
        else dumps(value).removesuffix(".0")
    )


def _metrics(old: dict[Key, float], new: dict[Key, float]) -> pd.DataFrame:
    old, new = _with_lone_schemes_paired(old, new)
    tables = [{key[:3] for key in side} for side in (old, new)]
    rows = []
    for key in old | new:
        # A source that moved nothing has no row in `traffic`.
        is_counted = key.table == "traffic" and all(key[:3] in each for each in tables)
        before, after = (side.get(key, 0.0 if is_counted else math.nan) for side in (old, new))
        if not (math.isnan(before) and math.isnan(after)):
            change = relative_change(before, after)
            rows.append((key.scheme, key.metric, before, after, change, key.case, key.table))
    metrics = pd.DataFrame(
        rows, columns=["scheme", "metric", "old", "new", "change", "case", "table"]
    )
    metrics = metrics.astype(dict.fromkeys(("old", "new", "change"), float))
    return metrics.sort_values("change", key=lambda c: -c.abs(), kind="stable", ignore_index=True)


def _with_lone_schemes_paired(*sides: dict[Key, float]) -> list[dict[Key, float]]:
    """Where each result has one scheme, those two are compared whatever their names."""
    schemes: dict[str, list[set[str]]] = defaultdict(lambda: [set(), set()])
    for index, side in enumerate(sides):
        for key in side:
            if key.table == "summary":
                schemes[key.case][index].add(key.scheme)
    labels = {
        (case, scheme): f"{min(old)} -> {min(new)}"
        for case, (old, new) in schemes.items()
        if len(old) == len(new) == 1 and old != new
        for scheme in old | new
    }
    return [
        {k._replace(scheme=labels.get((k.case, k.scheme), k.scheme)): v for k, v in side.items()}
        for side in sides
    ]


def _summary(metrics: pd.DataFrame) -> pd.DataFrame:
    counts = {
        "metrics": metrics["change"].notna(),
        "moved": metrics["change"].abs() > 0,
        "only_old": metrics["new"].isna(),
        "only_new": metrics["old"].isna(),
    }
    return pd.DataFrame(counts).groupby(metrics["scheme"]).sum().reset_index()
