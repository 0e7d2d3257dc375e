"""`archmodel check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from archmodel.cli import model, options
from archmodel.cli.output import emit, print_table, say
from archmodel.cli.progress import progress_bar
from archmodel.errors import InputError

if TYPE_CHECKING:
    from archmodel.results import Result


def _parse_tolerances(ctx: click.Context, param: Any, texts: tuple[str, ...]) -> dict[str, float]:
    tolerances = {}
    for text in texts:
        kind, _, fraction = text.rpartition("=")
        try:
            tolerances[kind.strip() or "time"] = float(fraction)
        except ValueError:
            raise InputError(
                f"--tolerance {text}: write a fraction, like 0.01 or traffic=0.01"
            ) from None
    return tolerances


@click.command()
@click.argument("baselines", metavar="BASELINE.json...", nargs=-1, required=True, type=options.FILE)
@click.option("--update", is_flag=True, help="Record the run's options and numbers.")
@click.option(
    "--tolerance",
    metavar="[KIND=]FRACTION",
    multiple=True,
    callback=_parse_tolerances,
    help="How far a kind of metric may move: time (if none is named), traffic, energy or tracker; "
    "repeatable.  [default: as recorded, or 0.001 for time and energy and 0 for the others]",
)
@click.option("--allow-better", is_flag=True, help="Pass a metric that has improved.")
@click.option("--junit", type=options.FILE, help="Write the verdicts as JUnit XML.")
@click.option("--markdown", type=options.FILE, help="Write a summary in Markdown.")
@options.replay_job
@click.option(
    "--model", metavar="NAME|config.json", help="A whole transformer, as `model` runs it."
)
@options.jobs
@options.output
def command(baselines: tuple[Path, ...], as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Run baselines again and compare the numbers.

    Unless told otherwise, bytes must match exactly, and times within 0.1%. Options given here
    override the recorded ones.

    \b
      archmodel check base.json --trace fc2_8way.h5 --update
      archmodel check base.json --allow-better --junit check.xml
    """
    from archmodel.studies.check import check

    source = click.get_current_context().get_parameter_source
    given = {name: v for name, v in arguments.items() if source(name) != ParameterSource.DEFAULT}
    with progress_bar() as progress:
        result = check(baselines, progress=progress, **given)
    emit(result, as_json=as_json, out=out, show=_show)


# Whatever else shapes a model's run.
_TAKEN = {parameter.name for parameter in command.params} | {"audit", "plot"}
command.params += [parameter for parameter in model.command.params if parameter.name not in _TAKEN]


def _show(result: Result) -> None:
    from archmodel.results.baseline import DEFAULT_TOLERANCES
    from archmodel.results.verdicts import figure, moved_metrics

    for row in result.summary.to_dict("records"):
        kinds = set(result.metrics["kind"][result.metrics["baseline"] == row["baseline"]])
        limits = {kind: row[f"{kind}_tolerance"] for kind in DEFAULT_TOLERANCES if kind in kinds}
        allowed = (f"{k} within {100 * f:g}%" if f else f"{k} exact" for k, f in limits.items())
        say(f"{row['baseline']}: {row['status']}, {row['metrics']} metrics ({', '.join(allowed)})")
        if len(moved := moved_metrics(result, row["baseline"])):
            table = moved[["scheme", "metric", "old", "new", "change"]].copy()
            table[["old", "new"]] = table[["old", "new"]].map(figure)
            table[" "] = moved["better"].map({True: "better", False: ""})
            count = (
                f"{row['differing']} differ" if row["differing"] else f"{row['better']} improved"
            )
            print_table(table, f"{count}: {row['cause']}", {"change": "+.3%"}, ("old", "new"))
            say()
