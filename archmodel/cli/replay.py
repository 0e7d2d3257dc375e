"""`archmodel replay`."""

from pathlib import Path
from typing import Any

import click

from archmodel.cli import options
from archmodel.cli.output import emit
from archmodel.cli.progress import progress_bar


@click.command()
@options.replay_job
@options.tune
@options.audit
@options.commands
@click.option("--export", type=options.FILE, help="Write one scheme's DRAM requests as a trace.")
@click.option(
    "--export-format",
    type=click.Choice(["dramsim3", "ramulator", "ramulator2"], case_sensitive=False),
    help="The simulator that is to read it.  [default: dramsim3]",
)
@options.timeline
@options.jobs
@options.output
def command(as_json: bool, out: Path | None, timeline: Path | None, **arguments: Any) -> None:
    """Simulate a trace or a GEMM, with schemes side by side.

    \b
      archmodel replay --trace fc2_8way.h5
      archmodel replay --gemm 4096x2048x1024 --gpus 8 --scheme all --config h100
    """
    from archmodel.cli.screen import show_replay
    from archmodel.studies.replay import replay

    with progress_bar() as progress:
        result = replay(progress=progress, over_time=bool(timeline), **arguments)
    emit(result, as_json=as_json, out=out, timeline=timeline, show=show_replay)
