"""`archmodel trace`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archmodel.cli import COMMANDS, options
from archmodel.cli.kernel import kernel_options
from archmodel.cli.output import emit, note, print_record, print_table, say

if TYPE_CHECKING:
    from archmodel.results import Result


@click.command("trace", help=COMMANDS["trace"])
@click.option("-o", "--output", "path", type=options.FILE, required=True, help="The .h5 to write.")
@click.option("--gemm", type=options.SHAPE, help="One GPU's GEMM, with K already sliced.")
@click.option(
    "--model",
    metavar="NAME|config.json",
    help="mega-gpt-2, t-nlg, gpt-3, palm, mt-nlg, or a Hugging Face config.",
)
@click.option("--from", "source", metavar="FILE", help="Another tool's trace, or a list of GEMMs.")
@click.option("--gpus", type=int, metavar="N", help="GPUs that each run the trace.  [default: 1]")
@click.option("--layer", metavar="op|fc2|fc1|ip|qkv|up", help="The model's sub-layer.")
@click.option("--tokens", type=int, help="The sub-layer's M.  [default: by the model]")
@kernel_options
@options.player_mhz
@options.request_bytes
@options.machine
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(path: Path, as_json: bool, **arguments: Any) -> None:
    from archmodel.studies.trace import make_trace

    emit(make_trace(path, **arguments), as_json=as_json, show=_show)
    note(f"saved {path}")


def _show(result: Result) -> None:
    print_record(result.summary)
    gemms = result.tables.get("gemms")
    if gemms is not None and len(gemms) == 1:
        say(f"\none GPU's GEMM: {gemms['description'][0]}")
    elif gemms is not None:
        print_table(gemms[["kernel", "description"]], "gemms")
    if "kernels" in result.tables:
        print_table(result.kernels, "kernels")
