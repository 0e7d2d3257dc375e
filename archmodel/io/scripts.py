"""Run a user's Python file, and say in one line what went wrong in it."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.io.user_code import fresh_imports

_ONE_AT_A_TIME = threading.RLock()  # a script borrows the process's path and arguments


def is_script(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and os.fspath(name).strip().lower().endswith(".py")


def run_script(
    path: PathLike,
    arguments: Sequence[str] | None = None,
    *,
    passing: type[Exception] | tuple[type[Exception], ...] = (),
) -> dict[str, Any]:
    """The names that the file defines. What it prints goes to standard error.

    With `arguments` it runs as `python FILE ARGUMENTS` would, and without them as an import would.
    Errors of the kinds in `passing` already name their place, and are left as they are.
    """
    name, text = os.fspath(path), read_text(path)
    names = {"__name__": "<plug-in>" if arguments is None else "__main__", "__file__": name}
    try:
        with _as_script(name, arguments or ()):
            exec(compile(text, name, "exec"), names)
    except passing:
        raise
    except SystemExit as stop:
        if stop.code:
            raise InputError(f"{name}: it exited with {stop.code!r}") from None
    except Exception as error:
        raise InputError(describe_error(error, name)) from error
    return names


def describe_error(error: BaseException, path: str) -> str:
    """The error, under the last line of this file that it passed through."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f", line {frame.lineno}" for frame in frames if frame.filename == path]
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{path}{''.join(lines[-1:])}: {cause}"


@contextmanager
def _as_script(name: str, arguments: Sequence[str]) -> Iterator[None]:
    with _ONE_AT_A_TIME, fresh_imports():
        saved = sys.argv, sys.path, sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # a cached module can miss a quick edit
        sys.argv, sys.path = [name, *arguments], [str(Path(name).resolve().parent), *sys.path]
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            sys.argv, sys.path, sys.dont_write_bytecode = saved
