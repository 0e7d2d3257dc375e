"""`archmodel sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import default_format, emit, format_cell, note, print_table, say
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    from archmodel.results import Result

MAX_ROWS_SHOWN = 100
_SHOWN_IF_THEY_VARY = (
    "gemm_us",
    *("dram_read_bytes", "dram_write_bytes", "dram_update_bytes", "link_bytes"),
    "energy_uj",
)


@click.command("sweep")
@click.argument("study", type=options.FILE, metavar="STUDY.toml")
@click.option(
    "-o",
    "--out",
    type=options.FILE,
    callback=options.check_out,
    help="Save the result: .csv, .parquet, .h5 or .json.",
)
@click.option(
    "--table",
    "tables",
    metavar="NAME",
    multiple=True,
    help="Keep this table of every point too, such as traffic; repeatable.  [default: the study's]",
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
def command(
    study: Path, as_json: bool, out: Path | None, tables: tuple[str, ...], **arguments: Any
) -> None:
    """Run a grid of configs, shapes and schemes. A rerun resumes.

    \b
    A study file:
      trace = "fc2_8way.h5"
      schemes = ["serial", "t3-mca"]
      [grid]
      "link.gb_per_s" = [75, 150]
    """
    from archmodel.studies.sweep import sweep

    if tables:
        arguments["tables"] = list(tables)
    with progress_bar() as progress:
        result = sweep(study, progress=progress, **arguments)
    points = result.provenance["points"]
    noun = "point" if points["total"] == 1 else "points"
    note(f"{points['total']} {noun}: {points['run']} run, {points['resumed']} resumed")
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    """With several placements, a row shows the first, and the range over all."""
    table, grid = result.summary, result.provenance["grid"]
    formats: dict[str, Any] = dict.fromkeys(grid, str)
    numbers = ["time_us", "speedup"] if table["speedup"].notna().any() else ["time_us"]
    if "placement" in table:
        table = table.drop_duplicates([*grid, "scheme", "error"])
        ranges = ["time_min_us", "time_max_us", "speedup_min", "speedup_max"]
        numbers += ranges[: 2 * len(numbers)]
        formats |= dict.fromkeys(("speedup", "speedup_min", "speedup_max"), ".3f")
    optional = [name for name in (*grid, *_SHOWN_IF_THEY_VARY) if name in table]
    alike = [name for name in optional if len(table) > 1 and table[name].nunique() == 1]
    columns = [*grid, "scheme", *numbers, *optional[len(grid) :]]
    columns = [name for name in columns if name not in alike]
    if table["error"].ne("").any():
        columns.append("error")
    print_table(table[columns].head(MAX_ROWS_SHOWN), formats=formats)
    if alike:
        values = {name: table[name].dropna().iloc[0] for name in alike}
        listed = (
            f"{n} {format_cell(v, formats.get(n) or default_format(n))}" for n, v in values.items()
        )
        say(f"\nthe same in every row: {', '.join(listed)}")
    if len(table) > MAX_ROWS_SHOWN:
        note(f"... and {len(table) - MAX_ROWS_SHOWN} more rows; -o FILE saves them all")
