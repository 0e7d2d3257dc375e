"""archmodel validate"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit, format_cell, note, print_table, say
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

POINT_COLUMNS = {
    "series": "series",
    "case": "case",
    "reference": "reference",
    "ours": "ours",
    "error_percent": "error",
    "low": "low",
    "high": "high",
    "baseline": "baseline",
    "baseline_error_percent": "its error",
    "fitted": "use",
}
SUMMARY_COLUMNS = {
    "suite": "suite",
    "comparison": "comparison",
    "points": "points",
    "mean_error_percent": "mean",
    "geomean_error_percent": "geomean",
    "max_error_percent": "max",
    "baseline_mean_error_percent": "baseline mean",
    "mean_limit_percent": "mean limit",
    "max_limit_percent": "max limit",
    "verdict": "verdict",
}


@click.command("validate")
@click.argument(
    "suites", nargs=-1, metavar="[dram|links|gemm|traffic|cache|overlap|serving|energy|paper]..."
)
@click.option("--quick", is_flag=True, help="Run a small subset of each suite.")
@click.option("--plot", type=options.FILE, help="Draw the comparisons: .png, .svg or .pdf.")
@options.scale
@options.output
def command(suites: tuple[str, ...], as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Compare the model with outside references; exit 1 out of tolerance.

    Without a name it runs every suite, which takes long unless --quick is given.
    """
    from archmodel.validation import validate

    with progress_bar() as progress:
        result = validate(suites, progress=progress, **arguments)
    for path in result.provenance.get("plots", ()):
        note(f"saved {path}")
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    for row in result.summary.itertuples():
        is_its = (result.points["suite"] == row.suite) & (
            result.points["comparison"] == row.comparison
        )
        _show_comparison(row, result.points[is_its])
    for name, frame in result.tables.items():
        if name not in ("summary", "points"):
            print_table(frame, name)
    summary = _labelled(result.summary, SUMMARY_COLUMNS)
    percents = [label for name, label in SUMMARY_COLUMNS.items() if name.endswith("_percent")]
    print_table(summary, "Errors", dict.fromkeys(percents, _percent))


def _show_comparison(row: Any, points: pd.DataFrame) -> None:
    if points.empty:
        return
    title = f"{row.suite}: {row.comparison} ({points['unit'].iloc[0]}), against {row.source}"
    shown = _labelled(points.assign(fitted=points["fitted"].map({True: "fitted"})), POINT_COLUMNS)
    formats = dict.fromkeys(("error", "its error"), lambda percent: f"{percent:+.1f}%")
    formats |= dict.fromkeys(("reference", "ours", "low", "high", "baseline"), _number)
    print_table(shown.fillna({"use": ""}), title, formats)
    for label, prefix in (("error", ""), (row.baseline, "baseline_")):
        if label and row.points:
            errors = (
                f"{name} {format_cell(getattr(row, f'{prefix}{name}_error_percent'), _percent)}"
                for name in ("mean", "geomean", "max")
            )
            say(f"{prefix.replace('_', ', ')}{label}: {', '.join(errors)}")


def _labelled(frame: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    """Those of these columns that hold anything, under their labels."""
    held = [name for name in labels if (frame[name].notna() & (frame[name] != "")).any()]
    return frame[held].rename(columns=labels)


def _percent(percent: float) -> str:
    return f"{percent:.1f}%"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
