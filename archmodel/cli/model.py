"""`archmodel model`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import COMMANDS, options
from archmodel.cli.output import emit, note, print_table, say
from archmodel.cli.progress import progress_bar
from archmodel.units import format_size

if TYPE_CHECKING:
    import pandas as pd

    from archmodel.results import Result

_TITLES = {"training": "A training step", "prompt": "A prompt", "decode": "A decode step"}


@click.command("model", help=COMMANDS["model"])
@click.argument("model", metavar="NAME|config.json")
@click.option("--gpus", type=int, required=True, help="GPUs that every layer is sliced over.")
@click.option(
    "--tokens",
    metavar="N|A..B",
    help="Tokens in the batch: a number, a list, or a range that doubles.  [default: by the model]",
)
@click.option("--sequence", type=int, help="Tokens in one sequence.  [default: by the model]")
@click.option(
    "--batch",
    metavar="N|A..B",
    help="Sequences in a decode step: a number, a list or a range.  [default: by the model]",
)
@click.option(
    "--context", type=int, help="Cached tokens of each of those.  [default: the model's sequence]"
)
@click.option(
    "--sequence-parallel",
    is_flag=True,
    help="A reduce-scatter and an all-gather in place of each all-reduce.",
)
@click.option(
    "--expert-parallel",
    is_flag=True,
    help="Divide the experts among the GPUs. Each has its own tokens, and all other weights.",
)
@click.option(
    "--routing",
    metavar="uniform|zipf:S|FILE.csv",
    help="Which experts each token visits.  [default: uniform]",
)
@click.option("--seed", type=int, help="From which the routing is drawn.  [default: 0]")
@click.option(
    "--dtype",
    type=click.Choice(["fp32", "fp16", "bf16", "fp8", "fp4"], case_sensitive=False),
    help="The weights' data type.  [default: by the model]",
)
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
    help="What to simulate; repeatable.  [default: training and prompt]",
)
@options.schemes
@options.machine
@options.all_gpus
@options.audit
@options.tune
@options.scale
@click.option("--plot", type=options.FILE, help="Draw a range's speed-ups: .png, .svg or .pdf.")
@options.jobs
@options.output
def command(as_json: bool, out: Path | None, **arguments: Any) -> None:
    from archmodel.studies.model import model

    with progress_bar() as progress:
        result = model(**arguments, progress=progress)
    if arguments["plot"]:
        note(f"saved {arguments['plot']}")
    emit(result, as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    facts, given = result.provenance, result.provenance["options"]
    say(facts["model"])
    parallel = " with sequence parallelism" * given["sequence_parallel"]
    if given["expert_parallel"]:
        parallel = f" with expert parallelism and the routing {given['routing']}"
    say(
        f"in {given['dtype']}, {given['attention']} attention, "
        f"on {given['gpus']} x {facts['config']['name']}{parallel}"
    )
    for workload in result.summary["workload"].unique():
        steps = [step for step in given["steps"] if step["workload"] == workload]
        own = {
            name: table[table["workload"] == workload]
            for name, table in result.tables.items()
            if "workload" in table
        }
        say(f"\n{_TITLES[workload]} of {_sizes(steps)}", "bold")
        if "experts" in own:
            _show_loads(own["experts"])
        _show_chains(own["chains"])
        _show_totals(own["summary"], own["shares"])
        if len(own.get("payoff", ())):
            title = "From where each scheme is at least 1% faster than serial"
            print_table(own["payoff"].drop(columns="workload"), title)
    for scheme, reason in facts["skipped"].items():
        say(f"skipped {scheme}: {reason}")


def _sizes(steps: list[dict[str, Any]]) -> str:
    if "context" not in steps[0]:
        return ", ".join(f"{step['batch']} x {step['sequence']}" for step in steps) + " tokens"
    batches, last = ", ".join(str(step["batch"]) for step in steps), steps[-1]
    size = f"{'up to ' * (len(steps) > 1)}{format_size(last['cache_bytes'])}"
    return f"{batches} sequences with {last['context']} cached tokens ({size} on each GPU)"


def _show_loads(experts: pd.DataFrame) -> None:
    """Of a range, those of its largest size."""
    if "tokens" in experts:
        experts = experts[experts["tokens"] == experts["tokens"].max()]
    by_expert, by_gpu = experts["visits"], experts.groupby("gpu")["visits"].sum()
    say(
        "Each GPU has such a batch. The busiest expert has "
        f"{by_expert.max() / by_expert.mean():.2f} times the mean load, and the busiest GPU "
        f"{by_gpu.max() / by_gpu.mean():.2f} times."
    )


def _show_totals(summary: pd.DataFrame, shares: pd.DataFrame) -> None:
    keys, parts = [key for key in ("tokens", "scheme") if key in summary], shares["part"].unique()
    by_part = shares.pivot(index=keys, columns="part", values="share")[parts].fillna(0)
    table = summary[[*keys, "time_us", "speedup"]].join(by_part, on=keys)
    print_table(table, "The totals", dict.fromkeys(parts, ".1%"))


def _show_chains(chains: pd.DataFrame) -> None:
    keys = [key for key in ("tokens", "chain") if key in chains]
    counts = chains.drop_duplicates(keys)[[*keys, "kernels", "collectives", "repeats"]]
    times = chains.pivot(index=keys, columns="scheme", values="time_us")
    times = times[chains["scheme"].unique()].add_suffix(" (us)")
    title = "Each chain is simulated once, and multiplied by its repeats"
    print_table(counts.join(times, on=keys), title)
