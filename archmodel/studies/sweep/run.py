"""From a study to one table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from archmodel.errors import InputError, place, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine.loading import read_toml
from archmodel.results import Result, provenance
from archmodel.studies.scaled import scale_facts
from archmodel.studies.simulate import Progress
from archmodel.studies.sweep.executors import on_cluster, on_threads
from archmodel.studies.sweep.idle import warn_of_idle_settings
from archmodel.studies.sweep.points import Cell, Point, Points, model_version
from archmodel.studies.sweep.store import Store
from archmodel.studies.sweep.study import Study, parse_study
from archmodel.studies.sweep.worker import Rows, failed


@guarded()
def sweep(
    study: PathLike | Mapping[str, Any] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    store: PathLike | None = None,
    fresh: bool = False,
    scale: int | str | None = None,
    progress: Progress | None = None,
    **keys: Any,
) -> Result:
    """Replay every point of a study's grid. The result's `summary` has a row for each scheme there.

    `study` is a study file, or its contents; further keywords, such as `trace`, `schemes`, `grid`
    and `tables`, are more of its keys, and `overrides` adds to its `[set]`. `scheduler` is a
    Dask scheduler's address or file, or a client or cluster. Finished points are kept in the folder
    `store`, by default in the user's cache, and are not run again unless `fresh`.
    """
    if jobs is not None and (jobs < 1 or scheduler is not None):
        raise InputError("--jobs is a number of local cores, from 1; leave it out with --scheduler")
    path = None if study is None or isinstance(study, Mapping) else Path(study).expanduser()
    document = (read_toml(path) if path else dict(study or {})) | keys  # type: ignore[arg-type]
    document |= {} if scale is None else {"scale": scale}
    with place(path or "study"):
        parsed = parse_study(document, path.parent if path else Path(), overrides)
        points = Points(parsed)
        cells = list(points.cells())
        if not any(cell.point for cell in cells):
            raise InputError(cells[0].error)

    kept = Store(store)
    unique = {cell.point.key: cell.point for cell in cells if cell.point}
    rows = {} if fresh else {key: found for key in unique if (found := kept.get(key))}
    pending = [point for key, point in unique.items() if key not in rows]
    report = progress or (lambda label, fraction: None)

    def finish(point: Point, found: Rows) -> None:
        kept.put(point.key, found)
        rows[point.key] = found
        report("sweep", len(rows) / len(unique))

    if pending:
        report("sweep", len(rows) / len(unique))
        if scheduler is None:
            on_threads(pending, points.attachments, finish, jobs)
        else:
            on_cluster(pending, points.attachments, finish, scheduler)

    warn_of_idle_settings(parsed, cells, rows)
    summary = _summary(parsed, cells, rows)
    scales = {row["scheme"]: 1 for found in rows.values() for row in found}
    for row in (row for found in rows.values() for row in found):
        scales[row["scheme"]] = max(scales[row["scheme"]], row.get("scale", 1))
    counts = {"total": len(cells), "run": len(pending), "resumed": len(unique) - len(pending)}
    labels = [variant.label for variant in parsed.schemes]
    origin = provenance(
        "sweep",
        study=document | {"set": parsed.overrides, "grid": parsed.grid, "schemes": labels},
        grid=list(parsed.grid),
        points=counts,
        store=str(kept.folder),
        model_version=model_version(),
        **scale_facts(scales),
    )
    return Result(
        {"summary": summary, **_kept_tables(parsed, cells, rows)}, origin, _failures(summary)
    )


def _summary(study: Study, cells: list[Cell], rows: Mapping[str, Rows]) -> pd.DataFrame:
    records, repeats = [], []
    for number, cell in enumerate(cells):
        columns = {key: _scalar(value) for key, value in cell.columns.items()}
        for row in rows[cell.point.key] if cell.point else failed(study.schemes, cell.error):
            numbers = {key: np.nan if value is None else value for key, value in row.items()}
            numbers.pop("tables", None)
            empty = {"scheme": "", "time_us": np.nan, "speedup": np.nan}
            records.append(columns | empty | numbers)
            repeats.append(number // study.placements)
    summary = pd.DataFrame(records)
    if "scale" in summary and "scale" not in study.grid:  # a point that ran whole has none
        summary["scale"] = summary["scale"].fillna(1).astype(int)
    if study.placements > 1:
        groups = summary.groupby([repeats, summary["scheme"]])
        for end in ("min", "max"):
            summary[f"time_{end}_us"] = groups["time_us"].transform(end)
            summary[f"speedup_{end}"] = groups["speedup"].transform(end)
    errors = [record.get("error", "") for record in records]
    return summary.drop(columns="error", errors="ignore").assign(error=errors)


def _kept_tables(
    study: Study, cells: list[Cell], rows: Mapping[str, Rows]
) -> dict[str, pd.DataFrame]:
    """Each with the grid's columns in front, as `summary` has them."""
    tables = {}
    for name in study.tables:
        pieces = []
        for cell in cells:
            columns = {key: _scalar(value) for key, value in cell.columns.items()}
            for row in rows[cell.point.key] if cell.point else ():
                if own := row.get("tables", {}).get(name):
                    own = {c: [np.nan if v is None else v for v in own[c]] for c in own}
                    pieces.append(pd.DataFrame(columns | own))
        if pieces := [piece for piece in pieces if len(piece)] or pieces[:1]:
            tables[name] = pd.concat(pieces, ignore_index=True)
        else:
            warn(f"no point of the sweep has the table {name}")
    return tables


def _scalar(value: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(each, int) for each in value):
        return "x".join(map(str, value))  # a shape
    return value if isinstance(value, str | int | float) else str(value)


def _failures(summary: pd.DataFrame) -> list[str]:
    """A sweep fails only if it has no number at all."""
    errors = summary["error"][summary["error"] != ""]
    if len(errors) == len(summary):
        return [f"every point has an error; the first: {errors.iloc[0]}"]
    if len(errors):
        warn(f"{len(errors)} of {len(summary)} rows have an error; the first: {errors.iloc[0]}")
    return []
