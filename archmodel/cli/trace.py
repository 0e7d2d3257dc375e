"""`archmodel trace`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import COMMANDS, options
from archmodel.cli.output import emit, note, print_record, print_table, say

if TYPE_CHECKING:
    from archmodel.results import Result

_LAYOUT = click.Choice(["row", "column"], case_sensitive=False)


def _parse_wavefront_tile(ctx: click.Context, param: Any, text: str | None) -> list[int] | None:
    if text is None:
        return None
    sides = text.lower().split("x")
    if len(sides) != 2 or not all(side.strip().isdecimal() and len(side) < 9 for side in sides):
        raise click.BadParameter(f"{text!r} is not a shape; write it like 64x64")
    return [int(side) for side in sides]


@click.command("trace", help=COMMANDS["trace"])
@click.option("-o", "--output", "path", type=options.FILE, required=True, help="The .h5 to write.")
@click.option("--gemm", type=options.SHAPE, help="One GPU's GEMM, with K already sliced.")
@click.option(
    "--model",
    metavar="NAME|config.json",
    help="mega-gpt-2, t-nlg, gpt-3, palm, mt-nlg, or a Hugging Face config.",
)
@click.option("--from", "source", metavar="FILE", help="Another tool's trace, or a list of GEMMs.")
@click.option("--gpus", type=int, metavar="N", help="GPUs that each run the trace.  [default: 1]")
@click.option("--layer", metavar="op|fc2|fc1|ip", help="The model's sub-layer.")
@click.option("--tokens", type=int, help="The sub-layer's M.  [default: by the model]")
@options.dtype
@options.tile
@click.option(
    "--wavefront-tile",
    metavar="MxN",
    callback=_parse_wavefront_tile,
    help="The part that one wavefront stores.  [default: a quarter of the tile]",
)
@click.option("--a-layout", type=_LAYOUT, help="A's contiguous lines.  [default: row]")
@click.option("--b-layout", type=_LAYOUT, help="B's.  [default: column; row in a backward pass]")
@click.option(
    "--order",
    type=click.Choice(["grouped", "row-major", "column-major"], case_sensitive=False),
    help="The order of the tiles.  [default: grouped]",
)
@click.option("--split-k", type=int, help="Workgroups that share a tile.  [default: by the shape]")
@click.option("--batch", type=int, help="Independent products of the GEMM's shape.  [default: 1]")
@options.player_mhz
@options.request_bytes
@options.machine
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(path: Path, as_json: bool, **arguments: Any) -> None:
    from archmodel.studies.trace import make_trace

    emit(make_trace(path, **arguments), as_json=as_json, show=_show)
    note(f"saved {path}")


def _show(result: Result) -> None:
    print_record(result.summary)
    gemms = result.tables.get("gemms")
    if gemms is not None and len(gemms) == 1:
        gemm = gemms.to_dict("records")[0]
        parts = f", K split {gemm['split_k']} ways" if gemm["split_k"] > 1 else ""
        say("\none GPU's GEMM: {m}x{n}x{k} {dtype}, tile {tile}".format(**gemm) + parts)
    elif gemms is not None:
        print_table(gemms, "gemms")
    if "kernels" in result.tables:
        print_table(result.kernels, "kernels")
