"""`archmodel profile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options, printable
from archmodel.cli.output import Format, costs_line, emit, print_table, say
from archmodel.cli.progress import progress_bar
from archmodel.units import format_size

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

CALLS_SHOWN = 15
KERNELS_SHOWN = 5
NAME_CHARACTERS = 64
_FORMATS: dict[str, Format] = {
    "error": "+.0%",
    "share": ".1%",
    "kernel": lambda name: printable(name[:NAME_CHARACTERS]),
}


@click.command("profile")
@click.argument("file", type=options.FILE)
@click.option(
    "--config",
    metavar="PRESET|FILE",
    help="The machine to simulate.  [default: the profile's own GPU]",
)
@options.overrides
@click.option(
    "--scheme",
    "schemes",
    metavar="NAME|FILE.py",
    multiple=True,
    help="Overlap each GEMM with the collective on its matrix; repeatable, or `all`.",
)
@click.option(
    "--gpus",
    type=int,
    metavar="N",
    help="The size of each group that the profile does not state.  [default: its world size]",
)
@options.audit
@options.scale
@options.jobs
@options.output
def command(as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Simulate the GEMMs and collectives of a PyTorch profile, beside their measured times.

    FILE is one rank's trace, recorded with record_shapes=True. It may be compressed.

    \b
      archmodel profile rank0.json.gz
      archmodel profile rank0.json.gz --config h200 --scheme t3
    """
    from archmodel.studies.profile import profile

    with progress_bar() as progress:
        result = profile(progress=progress, **arguments)
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    origin, serial = result.provenance, result.summary.iloc[0]
    source = origin["profile"]
    world = f", one of {source['world_size']}" * (source["world_size"] > 1)
    say(f"{source['path']}: measured on {source['gpu'] or 'a GPU'}{world}")
    say(f"simulated on {origin['config']['name']}; {costs_line(origin['config'])}")
    calls = result.calls.assign(size=list(map(_size, result.calls.itertuples())))
    shown = ["kind", "size", "dtype", "tile", "launches", "measured_us", "time_us", "error", "note"]
    _print_first(calls[shown], CALLS_SHOWN, "One launch of each call")
    kinds = result.kinds.drop(columns="total_measured_us")
    print_table(kinds, "All launches, each at its call's median", _FORMATS)
    _print_first(result.not_modelled, KERNELS_SHOWN, "Not modelled")
    if len(result.pairs):
        _print_first(result.pairs, len(result.pairs), "One launch of a GEMM with its collective")
    print_table(
        result.summary[["scheme", "measured_us", "time_us", "speedup"]], "The GPU's busy time"
    )
    say(
        f"\n{serial['not_modelled_share']:.1%} of the busy time is not modelled, and is carried "
        f"over as measured.\nThe GPU was also idle for {serial['idle_us']:,.0f} us, which no "
        "figure above includes."
    )
    for scheme, reason in origin["skipped"].items():
        say(f"skipped {scheme}: {reason}")


def _size(call: Any) -> str:
    if call.m:
        return f"{call.batch} of " * (call.batch > 1) + f"{call.m}x{call.n}x{call.k}"
    return format_size(call.bytes) + f" on {call.gpus}" * (call.gpus > 0) if call.bytes else "-"


def _print_first(table: pd.DataFrame, most: int, title: str) -> None:
    """Without the columns of text that are empty."""
    head = table.head(most)
    if len(head):
        print_table(head.loc[:, head.ne("").any()], title, _FORMATS)
    if len(table) > most:
        say(f"... and {len(table) - most:,} more; --out FILE saves them all")
