"""`archmodel matmul`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit, print_table, say
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    from archmodel.results import Result

LAYOUT_HELP = """\b
A LAYOUT is one of
  row, column, replicated
  block or block:2x4               2-D blocks, on a grid of GPUs
  cyclic:256x512 or ...:2x4        block-cyclic, with that tile and grid
  any of them, then :r=2           two copies, each on half of the GPUs
  'Shard(0),Replicate()'           DTensor's placements, with --mesh 2x4

Offset, prefetch, limits and the pool are config keys, as in --set matmul.prefetch=1.
"""
PRUNED_SHOWN = 3


@click.command("matmul", epilog=LAYOUT_HELP)
@click.option("--gemm", type=options.SHAPE, required=True, help="The whole product's shape.")
@click.option("--gpus", type=int, required=True, metavar="N", help="GPUs that share it.")
@click.option("--a", metavar="LAYOUT", help="How A[M, K] is laid out.")
@click.option("--b", metavar="LAYOUT", help="How B[K, N] is laid out.")
@click.option("--c", metavar="LAYOUT", help="How C[M, N] is laid out.")
@click.option("--mesh", metavar="SIZES", help="The device mesh of placements, like 2x4.")
@click.option(
    "--stationary",
    type=click.Choice(["a", "b", "c", "auto"], case_sensitive=False),
    default="auto",
    help="The matrix that does not move.  [default: auto, for the least traffic]",
)
@click.option(
    "--scheme",
    "schemes",
    metavar="NAME",
    multiple=True,
    help="sliced, or the baseline dtensor; repeatable.  [default: both]",
)
@click.option("--search", is_flag=True, help="Find the best of the layouts that are not given.")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="With --search, rank at least the N fastest.  [default: 1]",
)
@click.option("--memory", type=options.SIZE, help="Cap on a GPU's memory.  [default: its DRAM]")
@click.option("--verify", is_flag=True, help="Run the operations in NumPy too; compare with A @ B.")
@options.tile
@options.dtype
@options.machine
@click.option("--all-gpus", is_flag=True, hidden=True, expose_value=False)  # always so
@options.audit
@options.commands
@options.timeline
@options.scale
@options.jobs
@options.output
def command(as_json: bool, out: Path | None, timeline: Path | None, **arguments: Any) -> None:
    """Simulate C = A x B over several GPUs, by slicing and as DTensor would."""
    from archmodel.studies.matmul import matmul

    with progress_bar() as progress:
        result = matmul(**arguments, progress=progress)
    emit(result, as_json=as_json, out=out, timeline=timeline, show=_show)


def _show(result: Result) -> None:
    from archmodel.results.energy import LEFT_OUT

    given = result.provenance["options"]
    say(
        f"{'x'.join(map(str, given['gemm']))} {given['dtype']} on {given['gpus']} x "
        f"{result.provenance['config']['name']}: A {given['a']}, B {given['b']}, C {given['c']}"
    )
    formats = {"peak_share": ".1%"}
    columns = ["scheme", "time_us", "speedup", "peak_share", "link_bytes", "memory_bytes"]
    columns += ["energy_uj", "method"]
    print_table(result.summary[columns].dropna(axis=1, how="all"), "summary", formats)
    say(LEFT_OUT)
    print_table(result.gpus.drop(columns=["flops", "matrix_bytes"]), "each GPU", formats)
    if "search" in result.tables:
        simulated = int((result.search["status"] == "simulated").sum())
        shown = result.search.head(simulated + PRUNED_SHOWN).drop(columns="scheme")
        print_table(shown, "search")
        say(
            f"{len(result.search)} candidates fit in memory; {simulated} were simulated, and "
            "bound_us, a lower bound from peak rates, rules out the rest."
        )
    if "verify" in result.tables and not result.verify["wrong_elements"].any():
        say(f"\nverified: all {result.verify['elements'].sum():,} elements equal A @ B")
