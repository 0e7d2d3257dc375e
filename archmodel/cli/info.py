"""`archmodel info`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit, print_record, print_table, say

if TYPE_CHECKING:
    from archmodel.results import Result


@click.command()
@click.argument("subject", metavar="FILE|PRESET", required=False)
@click.option("--config", metavar="PRESET|FILE", help="Another way to name a machine.")
@options.overrides
@click.option(
    "--bytes", "size_bytes", type=options.SIZE, help="Verify a collective program at this size."
)
@options.output
def command(
    subject: str | None, config: str | None, as_json: bool, out: Path | None, **arguments: Any
) -> None:
    """Describe a trace, result, baseline, machine, model, profile or collective program.

    \b
      archmodel info fc2_8way.h5
      archmodel info config.json
      archmodel info h100 --set dram.channels=64
    """
    from archmodel.machine import preset_names
    from archmodel.studies.info import info

    if bool(subject) == bool(config):
        raise click.UsageError(f"name one file, or one of the presets {', '.join(preset_names())}")
    emit(info(subject or str(config), **arguments), as_json=as_json, out=out, show=_show)


def _show(result: Result) -> None:
    origin = result.provenance
    if "kind" in origin:
        say(f"{origin['path']}: a {origin['kind']}" if "path" in origin else origin["kind"], "bold")
    if saved := origin.get("saved"):
        command, version, created = (saved.get(key) for key in ("command", "version", "created"))
        say(f"of `archmodel {command}`, version {version}, at {created}")
    for name, frame in result.tables.items():
        if name == "summary" and len(frame) == 1:
            print_record(frame)
        elif name == "gemms":  # its other columns repeat the description
            print_table(frame[["kernel", "description"]], name)
        else:
            print_table(frame, name)
