"""`archmodel compile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit, say

if TYPE_CHECKING:
    from archmodel.results import Result


@click.command()
@click.argument("source", metavar="FILE.py|NAME|FILE.xml")
@click.argument("arguments", metavar="[-- ARGUMENTS]", nargs=-1)
@click.option("-o", "--output", type=options.FILE, required=True, help="The XML file to write.")
@click.option("--dialect", metavar="msccl|rccl", default="msccl", show_default=True)
@click.option(
    "--algorithm",
    metavar="NAME",
    help="One of the library's, or of the file's programs.  [default: ring or direct]",
)
@click.option("--gpus", type=int, metavar="N", help="Ranks.  [default: 8, or the file's]")
@click.option(
    "--gpus-per-node",
    type=click.IntRange(1),
    metavar="N",
    help="For the library's hierarchical, two-step and striped algorithms.",
)
@click.option("--protocol", metavar="NAME", help="LL, LL128 or Simple.  [default: the program's]")
@click.option(
    "--instances", type=int, metavar="N", help="Copies side by side.  [default: the program's]"
)
@click.option("--min-bytes", type=options.SIZE, help="The least size that a runtime uses it for.")
@click.option(
    "--max-bytes", type=options.SIZE, help="The greatest size, itself included; 0 for no limit."
)
@click.option(
    "--without",
    metavar="PASS",
    multiple=True,
    help="Leave out fusion, reordering, pruning or hoisting; repeatable.",
)
@options.output
def command(source: str, output: Path, as_json: bool, out: Path | None, **settings: Any) -> None:
    """Compile a collective program to MSCCL XML, and verify it.

    FILE.py is run as a script, with any ARGUMENTS. NAME is a collective of the library, such as
    all-reduce. FILE.xml is converted to the dialect.

    \b
      archmodel compile my_ring.py -o my_ring.xml
      archmodel compile all-reduce --algorithm all-pairs --protocol LL -o pairs.xml
    """
    from archmodel.studies.compile import compile

    emit(compile(source, output, **settings), as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    row, origin = result.summary.iloc[0], result.provenance
    say(f"{row['name']}: {row['collective']} on {row['gpus']} GPUs, {row['protocol']}", "bold")
    say(
        f"chunks: {row['chunks']}, channels: {row['channels']}, "
        f"blocks a rank: {row['blocks_per_rank']}"
    )
    counts = result.tables["steps"]
    say("steps: " + ", ".join(counts["steps"].astype(str) + " " + counts["type"]))
    if not result.failures:
        say(f"verified, and wrote {origin['path']} for {origin['dialect']}")
        most = origin["greatest_bytes"]
        sizes = f"from {row['min_bytes']:,}" + (f" to {most:,}" if most else "")
        say(f"it is chosen {sizes} bytes, where {row['chunks']} divides the count of elements")
