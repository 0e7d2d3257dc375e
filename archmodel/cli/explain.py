"""`archmodel explain`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import replay
from archmodel.cli.output import Format, emit, print_table, say
from archmodel.cli.progress import progress_bar
from archmodel.units import format_size

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

MAX_OPERANDS_SHOWN = 10
MAX_WAVES_SHOWN = 12
SENTENCE_COLUMNS = 96
_MOVED = ["read_bytes", "reread_bytes", "write_bytes", "update_bytes"]


@click.command(params=list(replay.command.params))
def command(as_json: bool, out: Path | None, timeline: Path | None, **arguments: Any) -> None:
    """Say where a run's DRAM traffic comes from, and what would lessen it.

    It runs `serial` alone unless --scheme is given. `archmodel report` draws a saved result.

    \b
      archmodel explain --trace fc2_8way.h5 --out why.h5
      archmodel explain --gemm 8192x8192x2048 --gpus 8 --scheme t3 --config h100
    """
    from archmodel.studies.explain import explain

    with progress_bar() as progress:
        result = explain(progress=progress, over_time=bool(timeline), **arguments)
    emit(result, as_json=as_json, out=out, timeline=timeline, show=_show)


def _show(result: Result) -> None:
    from archmodel.cli.screen import show_heading

    show_heading(result)
    for run in result.summary.to_dict("records"):
        own = {
            name: table[table["scheme"] == run["scheme"]]
            for name, table in result.tables.items()
            if "scheme" in table
        }
        gpus, planned = own["reads"]["gpu"].nunique(), "tasks" in own
        say(f"\n{run['scheme']}: one GPU reads {format_size(run['dram_read_bytes'])}", "bold")
        if planned:
            _show_operands(own["operands"], gpus)
            _show_waves(own["waves"], gpus)
        _show_reads(own["reads"], gpus)
        _show_capacity(own["capacity"], result.provenance["cache_bytes"].get(run["scheme"]))
        _show_orders(own["orders"])
        say()
        for sentence in own["findings"]["sentence"]:
            for line in textwrap.wrap(sentence, SENTENCE_COLUMNS, break_on_hyphens=False):
                say(line)


def _show_bytes(table: pd.DataFrame, title: str, **formats: Format) -> None:
    """Without the columns of bytes that hold nothing."""
    empty = [name for name in _MOVED[1:] if name in table and not table[name].any()]
    print_table(table.drop(columns=empty), title, formats)


def _show_operands(operands: pd.DataFrame, gpus: int) -> None:
    many = len(operands) > MAX_OPERANDS_SHOWN * gpus or operands["kernel"].max() < 1
    keys = ["operand"] if many else ["kernel", "operand"]
    table = operands.groupby(keys, sort=False)[["size_bytes", *_MOVED]].sum() / gpus
    sizes = table["size_bytes"].where(table["size_bytes"] > 0)
    table.insert(2, "times_read", table["read_bytes"] / sizes)
    shown = table[table.index.isin(table[_MOVED].sum(axis=1).nlargest(MAX_OPERANDS_SHOWN).index)]
    formats: dict[str, Format] = {"times_read": ".1f", "kernel": _number}
    _show_bytes(shown.reset_index(), "By operand (counted)", **formats)
    if len(shown) < len(table):
        say(f"... and {len(table) - len(shown):,} more; --out FILE saves them all")


def _number(value: int) -> str:
    return "-" if value < 0 else str(value)


def _show_waves(waves: pd.DataFrame, gpus: int) -> None:
    """Many waves are shown in runs."""
    waves = waves.assign(place=waves.groupby(["kernel", "wave"], sort=False).ngroup())
    is_wave = waves["wave"] >= 0
    number = waves["place"].where(is_wave).rank(method="dense") - 1
    run = number // max(-(-(number.max() + 1) // MAX_WAVES_SHOWN), 1) if is_wave.any() else number
    first, last = (number.groupby(run).transform(end) for end in ("min", "max"))
    label = [
        phase if not own else f"wave {a:.0f}" if a == b else f"waves {a:.0f}-{b:.0f}"
        for phase, own, a, b in zip(waves["phase"], is_wave, first, last, strict=True)
    ]
    table = waves.assign(part=label).groupby("part", sort=False)[_MOVED].sum() / gpus
    _show_bytes(table.reset_index(), "By the wave or phase that set it off (counted)")


def _show_reads(reads: pd.DataFrame, gpus: int) -> None:
    table = reads.groupby(["reader", "kind", "cause"], sort=False)[["read_bytes"]].sum() / gpus
    table = table[table["read_bytes"] > 0].reset_index()
    table["share"] = table["read_bytes"] / table["read_bytes"].sum()
    if len(table):
        _show_bytes(table, "Reads (counted; the causes of a kernel's are untimed)", share=".0%")


def _show_capacity(capacity: pd.DataFrame, own_bytes: int | None) -> None:
    table = capacity.drop(columns="scheme")
    table[" "] = ["this machine" if size == own_bytes else "" for size in table["cache_bytes"]]
    title = "Reads against cache size" if own_bytes else "Reads behind a cache of each size"
    print_table(table, f"{title} (untimed)")


def _show_orders(orders: pd.DataFrame) -> None:
    if len(orders) > 1:
        table = orders[["order", "read_bytes", "time_us", "basis"]].copy()
        table[" "] = ["as run" if is_current else "" for is_current in orders["is_current"]]
        print_table(table, "Tile orders that read least")
