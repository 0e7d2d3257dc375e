"""`archmodel check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from archmodel.cli import options
from archmodel.cli.output import Format, emit, print_table, say
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    from archmodel.results import Result


@click.command()
@click.argument("baselines", metavar="BASELINE.json...", nargs=-1, required=True, type=options.FILE)
@click.option("--update", is_flag=True, help="Record the run's options and numbers.")
@click.option(
    "--tolerance",
    type=float,
    metavar="FRACTION",
    help="How far a time may move.  [default: as recorded, or 0.001]",
)
@options.replay_job
@options.jobs
@options.output
def command(baselines: tuple[Path, ...], as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Run baselines again and compare the numbers.

    Bytes must match exactly, and times within the tolerance. Options given here override the
    recorded ones.

    \b
      archmodel check base.json --trace fc2_8way.h5 --update
      archmodel check base.json
    """
    from archmodel.studies.check import check

    source = click.get_current_context().get_parameter_source
    given = {name: v for name, v in arguments.items() if source(name) != ParameterSource.DEFAULT}
    with progress_bar() as progress:
        result = check(baselines, progress=progress, **given)
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    for row in result.summary.itertuples():
        say(
            f"{row.baseline}: {row.status}, {row.metrics} metrics "
            f"(counts exact, times within {row.time_tolerance * 100:g}%)"
        )
        if row.differing:
            own = result.metrics[result.metrics["baseline"] == row.baseline]
            moved = own[~own["ok"]].drop(columns=["baseline", "ok"])
            figures = moved[["old", "new"]].fillna("missing")
            title = f"{row.differing} differ: {row.cause}"
            formats: dict[str, Format] = {"old": _figure, "new": _figure, "change": "+.3%"}
            print_table(moved.assign(**figures), title, formats)
            say()


def _figure(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.3f}".removesuffix(".000")
