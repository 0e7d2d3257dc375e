"""`archmodel model`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import COMMANDS, options
from archmodel.cli.output import emit, print_table, say
from archmodel.cli.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

_TITLES = {"training": "A training step", "prompt": "A prompt"}


@click.command("model", help=COMMANDS["model"])
@click.argument("model", metavar="NAME|config.json")
@click.option("--gpus", type=int, required=True, help="GPUs that every layer is sliced over.")
@click.option("--tokens", type=int, help="Tokens in the batch.  [default: by the model]")
@click.option("--sequence", type=int, help="Tokens in one sequence.  [default: by the model]")
@options.dtype
@click.option(
    "--attention",
    type=click.Choice(["fused", "unfused"], case_sensitive=False),
    default="fused",
    show_default=True,
    help="Whether the scores stay on chip.",
)
@click.option(
    "--workload",
    "workloads",
    type=click.Choice(list(_TITLES), case_sensitive=False),
    multiple=True,
    help="What to simulate; repeatable.  [default: both]",
)
@options.schemes
@options.machine
@options.all_gpus
@options.audit
@options.scale
@options.jobs
@options.output
def command(as_json: bool, out: Path | None, **arguments: Any) -> None:
    from archmodel.studies.model import model

    with progress_bar() as progress:
        result = model(**arguments, progress=progress)
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    facts, given = result.provenance, result.provenance["options"]
    say(facts["model"])
    say(
        f"{given['batch']} x {given['sequence']} tokens in {given['dtype']}, {given['attention']} "
        f"attention, on {given['gpus']} x {facts['config']['name']}"
    )
    for workload, summary in result.summary.groupby("workload", sort=False):
        own = result.shares[result.shares["workload"] == workload]
        parts = list(own["part"].unique())
        shares = own.pivot(index="scheme", columns="part", values="share")[parts].fillna(0)
        table = summary[["scheme", "time_us", "speedup"]].join(shares, on="scheme")
        _show_chains(result.chains[result.chains["workload"] == workload], _TITLES[workload])
        print_table(table, f"{_TITLES[workload]}: the totals", dict.fromkeys(parts, ".1%"))
    for scheme, reason in facts["skipped"].items():
        say(f"skipped {scheme}: {reason}")


def _show_chains(chains: pd.DataFrame, title: str) -> None:
    counts = chains.drop_duplicates("chain")[["chain", "kernels", "collectives", "repeats"]]
    times = chains.pivot(index="chain", columns="scheme", values="time_us")
    times = times[chains["scheme"].unique()].add_suffix(" (us)")
    print_table(
        counts.join(times, on="chain"),
        f"{title}: each chain is simulated once, and multiplied by its repeats",
    )
