"""`archmodel report`."""

from pathlib import Path

import click

import archmodel
from archmodel.cli import options


@click.command("report")
@click.argument("result", type=options.FILE)
@click.option(
    "-o",
    "--out",
    type=options.FILE,
    help="A page (.html), or figures (.pdf, .svg, .png).  [default: RESULT's name, with .html]",
)
@click.option(
    "--figure",
    "figures",
    metavar="NAME",
    multiple=True,
    help="phases, bandwidth, traffic, queues, tracker, channels, stalls, energy, payoff or sweep; "
    "from `explain` also operands, waves, reads, capacity or orders.  Repeatable.  [default: all]",
)
@click.option(
    "--scheme", "schemes", metavar="NAME", multiple=True, help="Draw only these; repeatable."
)
@click.option("--gpu", default=0, metavar="RANK", show_default=True, help="The GPU to draw.")
def command(
    result: Path, out: Path | None, figures: tuple[str, ...], schemes: tuple[str, ...], gpu: int
) -> None:
    """Draw a result that `--out` has saved as .h5 or .json."""
    out = out or result.with_name(f"{result.stem}.html")
    for path in archmodel.report(result, out, figures=figures, schemes=schemes, gpu=gpu):
        click.echo(f"wrote {path}")
