"""Run a user's Python file, and collect the chunk programs that it defines."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from archmodel.collectives.language import ChunkProgram, ProgramError, finished
from archmodel.errors import InputError
from archmodel.files import PathLike, read_text


def run_script(path: PathLike, arguments: Sequence[str] = ()) -> list[ChunkProgram]:
    """As `python FILE ARGUMENTS` would. What it prints goes to standard error."""
    name, text = os.fspath(path), read_text(path)
    try:
        with _as_script(name, arguments) as programs:
            code = compile(text, name, "exec")
            exec(code, {"__name__": "__main__", "__file__": name})
    except ProgramError:
        raise
    except SystemExit as stop:
        if stop.code:
            raise InputError(f"{name}: it exited with {stop.code!r}") from None
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == name]
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{name}{''.join(lines[-1:])}: {cause}") from error
    return programs


@contextmanager
def _as_script(name: str, arguments: Sequence[str]) -> Iterator[list[ChunkProgram]]:
    programs: list[ChunkProgram] = []
    saved, token = (sys.argv, sys.path), finished.set(programs)
    sys.argv, sys.path = [name, *arguments], [str(Path(name).resolve().parent), *sys.path]
    try:
        with redirect_stdout(sys.stderr):
            yield programs
    finally:
        sys.argv, sys.path = saved
        finished.reset(token)
