"""No command or call writes over a file that it reads.

Every reader notes what it opens, and every writer asks first. An output that is known in advance
is claimed, so that the clash shows when the input is opened, and not after a long run.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

from archmodel.errors import InputError
from archmodel.io.keywords import check_keywords
from archmodel.io.paths import PathLike

Function = TypeVar("Function", bound=Callable[..., Any])

_LOGS = ("commands", "export")  # outputs that every simulation takes as keywords


@dataclass
class _Ledger:
    """Each file is held by its real path, so that no link and no change of folder hides it."""

    inputs: set[str] = field(default_factory=set)
    claims: dict[str, tuple[str, PathLike]] = field(default_factory=dict)  # its role, and its name
    written: set[str] = field(default_factory=set)


_ledger: ContextVar[_Ledger | None] = ContextVar("files of this call", default=None)


@contextmanager
def _keeping(ledger: _Ledger | None) -> Iterator[None]:
    token = _ledger.set(ledger)
    try:
        yield
    finally:
        _ledger.reset(token)


@contextmanager
def guarding(inputs: Iterable[str] = ()) -> Iterator[set[str]]:
    """One command or call; gives its inputs. A call within another is a part of it."""
    ledger = _ledger.get() or _Ledger()
    ledger.inputs.update(inputs)
    with _keeping(ledger):
        yield ledger.inputs


@contextmanager
def unguarded() -> Iterator[None]:
    """For files that are there to be written again, such as a baseline or a scratch copy."""
    with _keeping(None):
        yield


def guarded(*outputs: str) -> Callable[[Function], Function]:
    """Guard a public function. `outputs` are its parameters that name a file to write.

    A result that it returns remembers the inputs, so that `save` spares them too. A keyword that
    it does not know is refused.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            check_keywords(function, keywords)
            named = dict(zip(inspect.signature(function).parameters, arguments, strict=False))
            with guarding() as inputs:
                for role in (*outputs, *_LOGS):
                    if path := (named | keywords).get(role):
                        claim(path, role)
                result = function(*arguments, **keywords)
                if hasattr(result, "inputs"):
                    result.inputs = frozenset(inputs)
                return result

        return cast(Function, call)

    return decorate


def note_input(path: PathLike) -> None:
    if ledger := _ledger.get():
        ledger.inputs.add(real := os.path.realpath(path))
        for claimed, (_, name) in list(ledger.claims.items()):
            if _is_same(claimed, real):
                raise _clash(name, "an input")


def claim(path: PathLike, role: str) -> None:
    """Say that `path` will be written. Two claims with one role are one output."""
    if ledger := _ledger.get():
        check_spared(path)
        if ledger.claims.setdefault(os.path.realpath(path), (role, path))[0] != role:
            raise _clash(path, "another output")


def is_input(path: PathLike) -> bool:
    ledger = _ledger.get()
    if not (ledger and os.path.exists(path)):  # noqa: PTH110 (it never raises)
        return False
    return any(_is_same(os.path.realpath(path), each) for each in list(ledger.inputs))


def is_written(path: PathLike) -> bool:
    ledger = _ledger.get()
    return bool(ledger and os.path.realpath(path) in ledger.written)


def check_spared(path: PathLike) -> None:
    """Refuse to write a file that this call has read, or has written already."""
    if is_input(path):
        raise _clash(path, "an input")
    if is_written(path):
        raise _clash(path, "another output")


def note_output(path: PathLike) -> None:
    """From now on the call may read it."""
    if ledger := _ledger.get():
        ledger.written.add(real := os.path.realpath(path))
        ledger.claims.pop(real, None)


def _is_same(one: str, other: str) -> bool:
    """Also under a hard link, or where the file system ignores case."""
    with suppress(OSError):
        return os.path.samefile(one, other)  # noqa: PTH121
    return one == other


def _clash(path: PathLike, victim: str) -> InputError:
    return InputError(f"{path}: writing it would replace {victim}; choose another name")
