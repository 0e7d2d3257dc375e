"""The tables of results as named numbers, so that two results can be set side by side."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from archmodel.results.result import Result

_LONG_TABLES = ("timeline", "samples", "tasks", "tiles", "links", "operations", "waves")
_LABELS = ("source", "op", "component", "phase", "part", "kernel", "operand", "cache_bytes")
_CHANNEL_COUNTS = ("activates", "row_hits", "refreshes")
_NAMES = {"traffic": "{0}.{1}_bytes", "energy": "energy.{0}_uj"}  # from the labels
_ROUNDING = 1e-12


class Key(NamedTuple):
    scheme: str  # empty in a result that has none
    case: str  # what else tells the rows of `summary` apart, such as a size or a grid's point
    table: str
    metric: str


def relative_change(old: float, new: float) -> float:
    """A fraction of `old`: infinite from zero, and NaN if either is missing."""
    if math.isclose(old, new, rel_tol=_ROUNDING):
        return 0.0
    return (new - old) / abs(old) if old else math.inf * new


def case_columns(results: Sequence[Result]) -> list[str]:
    """The columns that, with `scheme`, tell the rows of each summary apart."""
    frames = [result.tables.get("summary", pd.DataFrame()) for result in results]
    grids = [key for result in results for key in _grid(result)]
    varying = [
        name
        for name in dict.fromkeys([*grids, "placement", "workload", "buffer_bytes"])
        if any(name in f and (name == "workload" or f[name].nunique() > 1) for f in frames)
    ]
    return _telling_apart(frames, ["scheme", *varying])[1:]


def metrics_of(results: Sequence[Result]) -> list[dict[Key, float]]:
    """The numbers of each result, under keys that they share. Counts are for one GPU."""
    cases, found = case_columns(results), [dict[Key, float]() for _ in results]
    settings = {*cases, *(key for result in results for key in _grid(result))}
    for table in dict.fromkeys(name for result in results for name in result.tables):
        if table in _LONG_TABLES:
            continue
        frames = [_totals(table, result.tables.get(table, pd.DataFrame())) for result in results]
        known = ["scheme", "gpu", *cases]
        labels = [name for name in _LABELS if name not in known and any(name in f for f in frames)]
        if table == "summary":
            labels = []
        elif table != "dram":
            labels = _telling_apart(frames, known + labels)[len(known) :]
        for frame, numbers in zip(frames, found, strict=True):
            numbers.update(_numbers(table, frame, cases, labels, settings))
    return found


def _grid(result: Result) -> list[str]:
    grid = result.provenance.get("grid")
    return list(map(str, grid)) if isinstance(grid, list) else []


def _totals(table: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Of the channels, only what `summary` does not say already, and can be added up."""
    if table != "dram" or "channel" not in frame:
        return frame
    return frame[[*frame.loc[:, :"channel"].columns[:-1], *frame.filter(_CHANNEL_COUNTS)]]


def _telling_apart(frames: Sequence[pd.DataFrame], known: list[str]) -> list[str]:
    """`known`, and as many columns of text or whole numbers as it takes to name every row."""

    def repeats(names: list[str]) -> int:
        keys = [frame.filter(names).astype(str).assign(any="") for frame in frames]
        return sum(int(each.duplicated().sum()) for each in keys)

    names = list(known)
    for kinds in ("O", "iu"):
        for name in (c for f in frames for c, dtype in f.dtypes.items() if dtype.kind in kinds):
            if (left := repeats(names)) and repeats([*names, name]) < left:
                names.append(name)
    return names


def _numbers(
    table: str, frame: pd.DataFrame, cases: list[str], labels: list[str], settings: set[str]
) -> Iterator[tuple[Key, float]]:
    named = {"scheme", "gpu", "buffer_bytes", *settings, *labels}
    columns = [c for c, dtype in frame.dtypes.items() if dtype.kind in "iuf" and c not in named]
    if frame.empty or not columns:
        return
    rows = frame.to_dict("records")
    schemes = pd.Series([_text(row.get("scheme", "")) for row in rows], frame.index)
    own = pd.Series([case_of(row, cases) for row in rows], frame.index)
    words = [pd.Series([_text(row.get(name, "")) for row in rows], frame.index) for name in labels]
    values = frame[columns].astype(float)
    totals = values.groupby([schemes, own, *words], sort=False).sum(min_count=1)
    gpus = frame["gpu"].groupby([schemes, own]).nunique().to_dict() if "gpu" in frame else {}
    for (scheme, case, *parts), numbers in totals.to_dict("index").items():
        for column, total in numbers.items():
            key = Key(scheme, case, table, _name(table, parts, column))
            yield key, total / max(gpus.get((scheme, case), 1), 1)


def case_of(row: dict[str, Any], columns: Iterable[str]) -> str:
    return ", ".join(f"{name}={_text(row[name])}" for name in columns if name in row)


def _text(value: Any) -> str:
    """The same for 75 and 75.0, and for a missing value however it was stored."""
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _name(table: str, labels: list[str], column: str) -> str:
    if table == "summary":
        return column
    if table in _NAMES and len(labels) == _NAMES[table].count("{"):
        return _NAMES[table].format(*labels)
    return ".".join([table, *filter(None, labels), column])
