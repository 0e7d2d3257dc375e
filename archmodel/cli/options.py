"""Options that mean the same in every command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from archmodel.cli.kernel import kernel_options
from archmodel.errors import InputError, warn
from archmodel.io.guard import claim
from archmodel.io.output import check_writable
from archmodel.units import parse_shape, parse_size

Function = TypeVar("Function", bound=Callable[..., Any])


class _Shape(click.ParamType):
    name = "MxNxK"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> tuple[int, int, int]:
        return parse_shape(value, param.opts[0] if param else "shape")


class _Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: Any) -> int:
        try:
            return parse_size(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


SHAPE = _Shape()
SIZE = _Size()
FILE = click.Path(dir_okay=False, path_type=Path)


def _parse_overrides(ctx: click.Context, param: Any, texts: tuple[str, ...]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"--set {text}: write KEY=VALUE, like cache.size=32MiB")
        if overrides.get(key, value) != value:
            warn(f"--set {key} is given twice; the later value, {value}, holds")
        overrides[key] = value
    return overrides


def check_out(ctx: click.Context, param: Any, path: Path | None) -> Path | None:
    """Refuse a result file that cannot be written before the run, not after it."""
    if path is not None:
        from archmodel.results.storage import check_destination, claim_destination

        check_destination(path)
        claim_destination(path)
    return path


def _check_writable(ctx: click.Context, param: Any, path: Path | None) -> Path | None:
    if path is not None:
        check_writable(path)
        claim(path, param.name)
    return path


overrides = click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_overrides,
    help="Override a config key; repeatable.",
)


def machine(function: Function) -> Function:
    """Adds `config` and `overrides`."""
    config = click.option(
        "--config",
        metavar="PRESET|FILE",
        default="t3-paper",
        show_default=True,
        help="The machine: a preset, a TOML file or a DRAMsim3 INI file.",
    )
    return config(overrides(function))


def output(function: Function) -> Function:
    """Adds `as_json` and `out`."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    out = click.option(
        "--out",
        type=FILE,
        callback=check_out,
        help="Save the result: .h5, .json, or .csv or .parquet (a file for each table).",
    )
    return as_json(out(function))


schemes = click.option(
    "--scheme",
    "schemes",
    metavar="NAME|FILE.py",
    multiple=True,
    help="How to overlap; repeatable, or `all`. 'NAME[KEY=VALUE;KEY=VALUE]' changes keys for that "
    "column alone.  [default: serial, t3, t3-mca]",
)
all_gpus = click.option("--all-gpus", is_flag=True, help="Simulate every GPU, not a mirrored one.")
audit = click.option(
    "--audit", is_flag=True, help="Check DRAM timing and the data; exit 1 on a violation."
)
commands = click.option("--commands", type=FILE, help="Log one scheme's DRAM commands as CSV.")
timeline = click.option(
    "--timeline", type=FILE, callback=_check_writable, help="Save a timeline for Perfetto, as JSON."
)
player_mhz = click.option(
    "--player-mhz",
    type=click.FloatRange(0, min_open=True),
    metavar="MHZ",
    help="Clock of a DRAMSys trace's player.  [default: the DRAM's]",
)
request_bytes = click.option(
    "--request-bytes",
    type=SIZE,
    help="Length of a DRAMSys request that states none.  [default: one burst]",
)
jobs = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Cores to use.  [default: all]"
)
tune = click.option(
    "--tune",
    is_flag=True,
    help="Search each scheme's kernel and knobs on a scale model, and run the best few exactly.",
)
scale = click.option(
    "--scale",
    metavar="S|auto",
    help="Estimate, on a model with 1/S of the bytes and of the memory system: 2, 4, 8, ..., or "
    "`auto` for the largest that is safe.  [default: 1, exact]",
)
tile = click.option("--tile", type=SHAPE, help="The workgroup tile.  [default: by the shape]")
dtype = click.option(
    "--dtype",
    type=click.Choice(["fp32", "fp16", "bf16", "fp8"], case_sensitive=False),
    help="The matrices' data type.  [default: fp16]",
)


def replay_job(function: Function) -> Function:
    """What `replay` simulates, and so what `check` records."""
    decorators = [
        click.option(
            "--trace",
            metavar="FILE",
            help="A trace: ours, another tool's, or a shipped one such as fc2_8way.h5.",
        ),
        click.option("--gemm", type=SHAPE, help="One GPU's GEMM, with K already sliced."),
        click.option("--gpus", type=int, metavar="N", help="[default: the trace's, or 1]"),
        kernel_options,
        machine,
        schemes,
        click.option(
            "--collective",
            metavar="NAME|FILE.xml",
            help="all-reduce, reduce-scatter, all-gather (before the GEMM), all-to-all, none, "
            "or an MSCCL program.  [default: all-reduce, above one GPU]",
        ),
        click.option(
            "--independent", is_flag=True, help="Run the collective beside an unrelated GEMM."
        ),
        click.option(
            "--collective-bytes",
            type=SIZE,
            help="With --independent, the collective's buffer.  [default: the GEMM's operand]",
        ),
        all_gpus,
        scale,
        player_mhz,
        request_bytes,
    ]
    for decorator in reversed(decorators):
        function = decorator(function)
    return function
