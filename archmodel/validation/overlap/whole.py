"""Measured speed-ups over serial, both sides of which are predicted: nothing is set by row."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from archmodel.studies.replay import replay
from archmodel.validation.suite import Comparison, Context, Finding, Point, Table, reference_table

MEAN_ERROR = 0.15
SHARE_OF_IDEAL_ERROR = 0.6
RIGHT_SIGNS, RIGHT_LOSSES = 0.8, 0.75
SOURCE = "symm-mem-recipes, kraken, Flux, FlagTree and two streams; see overlap-more.csv"
QUICK_MOST_US = 200  # of the measured serial run


def measured_rows() -> pd.DataFrame:
    rows = reference_table("overlap-more.csv").fillna({"set": "", "independent_bytes": 0})
    rows["case"] = [
        f"{row.source} {row.m}x{row.n}x{row.k} {row.scheme}"
        + f" ({row.set})" * bool(row.independent_bytes)
        for row in rows.itertuples()
    ]
    return rows


def simulate(row: Any, overrides: Mapping[str, Any] | None = None, **run: Any) -> dict[str, float]:
    result = replay(
        gemm=(row.m, row.n, row.k),
        dtype=row.dtype,
        gpus=row.gpus,
        config=row.machine,
        overrides=dict(pair.split("=") for pair in row.set.split()) | dict(overrides or {}),
        collective=row.collective,
        schemes=["serial", row.scheme],
        independent=bool(row.independent_bytes),
        collective_bytes=int(row.independent_bytes) or None,
        **run,
    )
    serial_us, together_us = result.summary["time_us"]
    return {
        "serial_us": serial_us,
        "together_us": together_us,
        "speedup": serial_us / together_us,
        "ideal_speedup": serial_us / result.bounds["full_overlap_us"][0],
    }


def run(context: Context) -> Iterator[Finding]:
    rows = measured_rows()
    if context.quick:
        rows = rows[(rows["serial_us"] < QUICK_MOST_US) & (rows["source"] == "kraken")]
    ours = [simulate(row) for row in context.track(rows.itertuples(), "overlap")]
    measured = rows[["case", "use", "serial_us", "together_us"]].rename(
        columns={"serial_us": "measured_serial_us", "together_us": "measured_together_us"}
    )
    table = measured.join(pd.DataFrame(ours, rows.index))
    table["measured_speedup"] = rows["serial_us"] / rows["together_us"]
    judged = table[table["use"] == "judge"]
    yield Comparison(
        "speed-up over serial",
        "x",
        SOURCE,
        _points(table[table["use"] != "report"]),
        mean_error_limit=_mean_limit(judged) if len(judged) else None,
        baseline="ideal overlap",
    )
    if len(judged):
        yield _signs(judged)
        shown = _points(table[table["use"] == "report"])
        yield Comparison("tiny or mistuned runs", "x", "helion; Flux issue 90", shown)
    yield Table("measured_overlap", table)


def _points(table: pd.DataFrame) -> list[Point]:
    return [
        Point(r.case, r.measured_speedup, r.speedup, r.ideal_speedup, fitted=r.use == "fit")
        for r in table.itertuples()
    ]


def _mean_limit(judged: pd.DataFrame) -> float:
    ideal_error = (judged["ideal_speedup"] / judged["measured_speedup"] - 1).abs().mean()
    return min(MEAN_ERROR, SHARE_OF_IDEAL_ERROR * ideal_error)


def _signs(judged: pd.DataFrame) -> Comparison:
    loses = judged["measured_speedup"] < 1
    right = (judged["speedup"] < 1) == loses
    points = [
        Point(case, len(own), own.sum(), band=(least * len(own), len(own)))
        for case, own, least in (
            ("all rows", right, RIGHT_SIGNS),
            ("rows that lose", right[loses], RIGHT_LOSSES),
        )
    ]
    return Comparison("gain or loss is right", "rows", SOURCE, points)
