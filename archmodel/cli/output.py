"""What commands print: results on standard output, everything else on standard error."""

from __future__ import annotations

import math
import numbers
import shlex
import sys
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from archmodel.cli import EXIT_FAILED, printable
from archmodel.units import format_size

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

Format = str | Callable[[Any], str]
MAX_FAILURES_SHOWN = 20
UNWRAPPED_COLUMNS = 10_000


def emit(
    result: Result,
    *,
    show: Callable[[Result], None],
    as_json: bool,
    out: Path | None = None,
    timeline: Path | None = None,
) -> None:
    """Print a result, save it, and exit 1 if it holds failures."""
    try:
        if as_json:
            click.echo(result.to_json())
        else:
            show(result)
            _say_tuned(result)
            if estimate := result.provenance.get("estimate"):
                say(f"\nThese are {estimate}.", "bold")
            _say_audit_passed(result)
    finally:  # a closed pipe must not cost the file, nor a full disk the screen
        if out:
            first, *others = result.save(out)
            note(f"saved {first}" + (f" and {len(others)} more beside it" if others else ""))
        if timeline:
            from archmodel.results.perfetto import write_timeline

            write_timeline(result, timeline)
            note(f"saved {timeline}")
    for failure in result.failures[:MAX_FAILURES_SHOWN]:
        note(f"failed: {failure}")
    if len(result.failures) > MAX_FAILURES_SHOWN:
        note(f"... and {len(result.failures) - MAX_FAILURES_SHOWN} more")
    if result.failures:
        raise click.exceptions.Exit(EXIT_FAILED)


def _say_tuned(result: Result) -> None:
    if "tuning" in result.tables and len(tried := result.tuning):
        finalists = tried["time_us"].notna().sum()
        say(
            f"\nTuned over {len(tried)} settings, {finalists} of them finalists. To repeat:", "bold"
        )
        for option in result.provenance["tuned"].values():
            say(f"  --scheme {shlex.quote(option)}")


def _say_audit_passed(result: Result) -> None:
    if "audit" in result.tables and not result.failures:
        commands, data_bytes = result.audit[["commands", "data_bytes"]].sum()
        data = f" and {format_size(data_bytes)} of output" if data_bytes else ""
        say(f"\naudit passed: {commands:,} DRAM commands{data}")


def say(text: str = "", style: Literal["bold"] | None = None) -> None:
    click.secho(printable(text), bold=True if style else None)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def costs_line(config: Mapping[str, Any]) -> str:
    """How far to trust a run: which of the machine's costs are fitted, inherited or assumed."""
    groups: dict[str, list[str]] = {}
    for group, origin in config["costs"].items():
        groups.setdefault(origin, []).append("GEMMs" if group == "gemms" else group)
    return "costs: " + "; ".join(f"{', '.join(own)} {origin}" for origin, own in groups.items())


def print_table(
    frame: pd.DataFrame,
    title: str | None = None,
    formats: Mapping[str, Format] | None = None,
    right: Container[str] = (),
) -> None:
    """Numbers to the right, sizes in binary units. `formats` gives a column its own.

    `right` names columns of numbers that are text already.
    """
    from pandas.api.types import is_numeric_dtype
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, column in frame.items():
        is_number = is_numeric_dtype(column) or name in right
        table.add_column(str(name), justify="right" if is_number else "left")
    styles = [(formats or {}).get(name) or default_format(str(name)) for name in frame.columns]
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
        table.add_row(*map(format_cell, row, styles))
    if title:
        say()
        say(title, "bold")
    # Users' text is never markup, and a number is never cut to fit.
    plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
    Console(file=sys.stdout, width=UNWRAPPED_COLUMNS, **plain).print(table)


def print_record(frame: pd.DataFrame) -> None:
    """A table of one row, with a line for each column."""
    width = max(len(str(name)) for name in frame.columns)
    for name, value in frame.to_dict("records")[0].items():
        say(f"{name!s:{width}}  {format_cell(value, default_format(str(name)))}")


def default_format(column: str) -> Format | None:
    if column == "bytes" or column.endswith("_bytes"):
        return format_size
    return ".2f" if column.endswith("speedup") else None


def format_cell(value: Any, style: Format | None = None) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, str) and not callable(style):
        return printable(value)
    if style:
        return style(value) if callable(style) else format(value, style)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    return f"{value:,.1f}" if abs(float(value)) >= 100 else f"{value:.3g}"
