"""`archmodel compare`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from archmodel.cli import options, printable
from archmodel.cli.output import Format, emit, print_table, say
from archmodel.units import format_size

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

MAX_INPUTS_SHOWN = 20
MAX_TOTALS_SHOWN = 20
MAX_DETAILS_SHOWN = 10
MAX_NAMES_SHOWN = 4
VALUE_CHARACTERS = 44


@click.command("compare")
@click.argument("old", metavar="A", type=options.FILE)
@click.argument("new", metavar="B", type=options.FILE)
@options.output
def command(old: Path, new: Path, as_json: bool, out: Path | None) -> None:
    """Say what changed between two saved results of one command, and what that moved.

    \b
      archmodel replay --trace fc2_8way.h5 --out a.h5
      archmodel replay --trace fc2_8way.h5 --set cache.size=32MiB --out b.h5
      archmodel compare a.h5 b.h5
    """
    from archmodel.studies.compare import compare

    emit(compare(old, new), as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    from archmodel.studies.compare import ONE_SIDED_KEY

    origin, inputs, metrics = result.provenance, result.changes, result.metrics
    say(f"{origin['old']} -> {origin['new']}: two results of `{origin['of']}`")
    one_sided = inputs["kind"] == ONE_SIDED_KEY
    formats: dict[str, Format] = dict.fromkeys(("old", "new"), _shortened)
    _show_first(inputs[~one_sided], MAX_INPUTS_SHOWN, "What changed", formats)
    if one_sided.any():
        say(f"\nconfig keys that only one version has: {_some(inputs['key'][one_sided])}")

    moved = metrics[metrics["change"].abs() > 0]
    is_total = moved["table"] == "summary"
    _show_moved(moved[is_total], MAX_TOTALS_SHOWN, "What it moved")
    _show_moved(moved[~is_total], MAX_DETAILS_SHOWN, "In detail")
    say(f"\n{len(moved):,} of {metrics['change'].count():,} numbers moved")
    if one_sided.all():
        say("no recorded input changed" + (", so the model itself did" if len(moved) else ""))
    for side, other in (("old", "new"), ("new", "old")):
        if names := _some(_only_in(metrics, other)):
            say(f"only in {origin[side]}: {names}")


def _show_moved(moved: pd.DataFrame, most: int, title: str) -> None:
    sizes = moved["metric"].str.endswith("bytes")
    table = moved[[name for name in ("scheme", "case", "metric") if moved[name].ne("").any()]]
    for side in ("old", "new"):
        table = table.assign(**{side: list(map(_number, moved[side], sizes))})
    table = table.assign(change=moved["change"])
    _show_first(table, most, title, {"change": _change}, right=("old", "new"))


def _show_first(
    table: pd.DataFrame,
    most: int,
    title: str,
    formats: dict[str, Format],
    right: Sequence[str] = (),
) -> None:
    if len(table):
        print_table(table.head(most), title, formats, right)
    if len(table) > most:
        say(f"... and {len(table) - most:,} more; --out FILE saves them all")


def _only_in(metrics: pd.DataFrame, other: str) -> pd.Series:
    """Whole rows of the summary, whole tables, or else single numbers."""
    missing = metrics[other].isna()
    rows = (metrics["scheme"] + " " + metrics["case"]).str.strip()
    names = metrics["metric"].mask(
        missing.groupby(metrics["table"]).transform("all"), metrics["table"]
    )
    return names.mask(missing.groupby(rows).transform("all"), rows)[missing]


def _some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    more = len(listed) - MAX_NAMES_SHOWN
    return "; ".join(listed[:MAX_NAMES_SHOWN]) + f"; and {more} more" * (more > 0)


def _shortened(text: str) -> str:
    """A hash is known by its start, and a path by its end."""
    if re.fullmatch("[0-9a-f]{64}", text):
        return text[:12]
    cut = len(text) > VALUE_CHARACTERS
    return printable(f"...{text[3 - VALUE_CHARACTERS :]}" if cut else text or "-")


def _number(value: float, is_size: bool) -> str:
    if is_size:
        return format_size(value)
    return (
        f"{value:,.0f}"
        if value.is_integer()
        else f"{value:,.1f}"
        if abs(value) >= 100
        else f"{value:.4g}"
    )


def _change(change: float) -> str:
    if math.isinf(change):
        return "from 0"
    return f"{change:+,.1%}" if abs(change) >= 0.001 else f"{100 * change:+.1g}%"
