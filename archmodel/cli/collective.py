"""`archmodel collective`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options, output

if TYPE_CHECKING:
    from archmodel.results import Result

COLUMNS = {
    "buffer_bytes": "size",
    "algorithm": "algorithm",
    "protocol": "protocol",
    "time_us": "time (us)",
    "algorithm_gb_per_s": "algbw (GB/s)",
    "bus_gb_per_s": "busbw (GB/s)",
    "energy_uj": "energy (uJ)",
}


@click.command("collective")
@click.argument("name", metavar="NAME|FILE.xml")
@click.option(
    "--bytes",
    "sizes",
    metavar="SIZE",
    required=True,
    multiple=True,
    help="The full buffer, as in nccl-tests; repeatable. 64KiB..512MiB doubles through a range.",
)
@click.option("--gpus", type=int, metavar="N", help="Ranks.  [default: 8, or the file's]")
@options.machine
@click.option(
    "--algorithm",
    metavar="NAME",
    help="ring, direct, rails, in-switch or another of the library's; `all` ranks every "
    "algorithm under every protocol.  [default: by the topology]",
)
@click.option("--protocol", metavar="NAME", help="LL, LL128, Simple or `all`.  [default: by size]")
@click.option(
    "--engine",
    metavar="sm|copy",
    default="sm",
    show_default=True,
    help="Move the data with compute units or with copy engines.",
)
@options.all_gpus
@options.audit
@options.commands
@options.timeline
@options.scale
@options.jobs
@options.output
def command(
    name: str, as_json: bool, out: Path | None, timeline: Path | None, **arguments: Any
) -> None:
    """Time a collective alone.

    NAME is all-reduce, reduce-scatter, all-gather, all-to-all or all-to-next.

    \b
      archmodel collective all-reduce --bytes 64KiB..64MiB --gpus 8 --config a100
    """
    from archmodel.cli.progress import progress_bar
    from archmodel.studies.collective import collective

    with progress_bar() as progress:
        result = collective(name, progress=progress, **arguments)
    ran = not result.summary.empty  # a program that fails its checks does not
    output.emit(result, as_json=as_json, out=out, timeline=timeline if ran else None, show=_show)


def _show(result: Result) -> None:
    from archmodel.results.energy import LEFT_OUT
    from archmodel.units import format_size

    summary, settings = result.summary, result.provenance["options"]
    if summary.empty:
        return
    engine = "compute units" if settings["engine"] == "sm" else "copy engines"
    machine = result.provenance["config"]["name"]
    output.say(f"{settings['collective']} on {settings['gpus']} GPUs of {machine}, by {engine}")
    output.say(output.costs_line(result.provenance["config"]))
    columns = COLUMNS | ({"place": "place"} if summary["place"].max() > 1 else {})
    formats: dict[str, output.Format] = dict.fromkeys(list(COLUMNS.values())[3:], ",.2f")
    output.print_table(
        summary[list(columns)].rename(columns=columns), formats=formats | {"size": format_size}
    )
    output.say(f"\n{LEFT_OUT}")
    if "skipped" in result.tables:
        for scheme, reason in result.tables["skipped"].itertuples(index=False):
            output.say(f"skipped {scheme}: {reason}")
