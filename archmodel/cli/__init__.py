"""The `archmodel` command. Each subcommand is a module here, imported when it is called."""

import importlib
import warnings
from typing import Any, NoReturn

import click

from archmodel import __version__
from archmodel.errors import (
    ArchmodelWarning,
    InputError,
    StallError,
    WrongProgramError,
    did_you_mean,
)

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

COMMANDS = {
    "replay": "Simulate a trace or a GEMM, with schemes side by side.",
    "explain": "Say where a run's DRAM traffic comes from, and what would lessen it.",
    "trace": "Make a trace from a GEMM, a transformer or another tool's file.",
    "info": "Describe a trace, result, machine, model or program.",
    "check": "Run baselines again and compare the numbers.",
    "compare": "Say what changed between two saved results, and what that moved.",
    "collective": "Time a collective alone.",
    "compile": "Compile a collective program to MSCCL XML.",
    "matmul": "Simulate a distributed matmul.",
    "model": "Simulate a whole transformer.",
    "profile": "Simulate a PyTorch profile, on its own GPU or on another.",
    "sweep": "Run a grid of configs, shapes and schemes.",
    "validate": "Compare the model with outside references.",
    "calibrate": "Fit a machine to measurements.",
    "report": "Draw a saved result as one HTML page.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return importlib.import_module(f"{__name__}.{cmd_name}").command
        if ctx.resilient_parsing:  # shell completion
            return None
        raise InputError(f"unknown command {cmd_name!r}{did_you_mean(cmd_name, COMMANDS)}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from archmodel.io.guard import guarding
        from archmodel.io.output import kill_as_interrupt

        with warnings.catch_warnings(), kill_as_interrupt(), guarding():
            warnings.simplefilter("default", ArchmodelWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except click.exceptions.NoArgsIsHelpError:
                raise
            except click.UsageError as error:
                _fail(" ".join(error.format_message().split()), EXIT_BAD_INPUT)
            except (StallError, WrongProgramError) as error:
                _fail(error, EXIT_FAILED)
            except InputError as error:
                _fail(error, EXIT_BAD_INPUT)
            except MemoryError:
                _fail("this computer has run out of memory; try --jobs 1", EXIT_FAILED)
            except BrokenPipeError:  # `| head`; click ends quietly
                raise
            except OSError as error:
                place = f"{error.filename}: " if error.filename else ""
                _fail(f"{place}{error.strerror or error}", EXIT_BAD_INPUT)
            except KeyboardInterrupt:
                _fail("interrupted", EXIT_INTERRUPTED)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(printable(f"warning: {message}"), err=True)


def printable(text: str) -> str:
    """Names from users' files must not steer the terminal, nor fail to encode."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _fail(message: object, status: int) -> NoReturn:
    click.echo(printable(f"error: {message}"), err=True)
    raise click.exceptions.Exit(status)


@click.group(
    "archmodel",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with: archmodel replay --trace fc2_8way.h5",
)
@click.version_option(__version__, prog_name="archmodel")
def main() -> None:
    """A cycle-level model of a GPU's memory system, for overlapping GEMMs and collectives."""
