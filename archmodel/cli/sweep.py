"""`archmodel sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit, note, print_table
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    from archmodel.results import Result

MAX_ROWS_SHOWN = 100


@click.command("sweep")
@click.argument("study", type=options.FILE, metavar="STUDY.toml")
@click.option(
    "-o",
    "--out",
    type=options.FILE,
    callback=options.check_out,
    help="Save the table: .csv, .parquet, .h5 or .json.",
)
@options.scale
@options.jobs
@click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster: its address, or its .json file."
)
@click.option(
    "--store",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep finished points here.  [default: in the user's cache]",
)
@click.option("--fresh", is_flag=True, help="Run every point again, even those that are kept.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(study: Path, as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Run a grid of configs, shapes and schemes. A rerun resumes.

    \b
    A study file:
      trace = "fc2_8way.h5"
      schemes = ["serial", "t3-mca"]
      [grid]
      "link.gb_per_s" = [75, 150]
    """
    from archmodel.studies.sweep import sweep

    with progress_bar() as progress:
        result = sweep(study, progress=progress, **arguments)
    points = result.provenance["points"]
    note(f"{points['total']} points: {points['run']} run, {points['resumed']} resumed")
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    """With several placements, a row shows the first, and the range over all."""
    table, columns = result.summary, [*result.provenance["grid"], "scheme", "time_us", "speedup"]
    formats: dict[str, Any] = dict.fromkeys(result.provenance["grid"], str)
    if "placement" in table:
        table = table.drop_duplicates([*result.provenance["grid"], "scheme", "error"])
        columns += ["time_min_us", "time_max_us", "speedup_min", "speedup_max"]
        formats |= dict.fromkeys(("speedup", "speedup_min", "speedup_max"), ".3f")
    if table["error"].ne("").any():
        columns.append("error")
    print_table(table[columns].head(MAX_ROWS_SHOWN), formats=formats)
    if len(table) > MAX_ROWS_SHOWN:
        note(f"... and {len(table) - MAX_ROWS_SHOWN} more rows; -o FILE saves them all")
