"""`archmodel calibrate`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options, output

if TYPE_CHECKING:
    from archmodel.results import Result


@click.command("calibrate")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=options.FILE)
@click.option("-o", "--output", "path", required=True, type=options.FILE, help="The new config.")
@click.option(
    "--config",
    metavar="PRESET|FILE",
    help="The machine to start from.  [default: the preset of the log's GPU]",
)
@options.overrides
@click.option("--keep", metavar="KEY", multiple=True, help="Do not fit this key; repeatable.")
@click.option("--collective", metavar="NAME", help="What was measured, if the file does not say.")
@click.option("--gpus", type=int, metavar="N", help="On how many GPUs, if the file does not say.")
@click.option(
    "--max-bytes",
    type=options.SIZE,
    default="256MiB",
    show_default=True,
    help="Leave out larger points, which take long to simulate.",
)
@options.scale
@options.jobs
@options.output
def command(
    logs: tuple[Path, ...], path: Path, as_json: bool, out: Path | None, **arguments: Any
) -> None:
    """Fit a machine's links and collectives to measurements.

    LOG is the output, JSON or CSV of nccl-tests or rccl-tests, or a CSV file with the columns
    collective, gpus, bytes and time_us. Half of the sizes are fitted, and the error is reported on
    the rest.
    """
    from archmodel.cli.progress import progress_bar
    from archmodel.studies.calibrate import calibrate

    with progress_bar() as progress:
        result = calibrate(logs, path, progress=progress, **arguments)
    output.emit(result, as_json=as_json, out=out, show=_show)
    output.note(f"wrote {path}")


def _show(result: Result) -> None:
    formats = {"error": "+.1%", "mean_error": ".1%", "max_error": ".1%"}
    titles = {
        "points": "Measured and simulated times",
        "parameters": f"Keys fitted, from {result.provenance['options']['base']}",
        "summary": "Errors; `judge` points were not fitted",
    }
    for name, title in titles.items():
        output.print_table(result.tables[name].drop(columns="scheme"), title, formats)
