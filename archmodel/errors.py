"""The errors and warnings that users see, each as one line."""

import difflib
import importlib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

MAX_CHOICES_SHOWN = 16
_ENDLESS_WORD = re.compile(r"(\S{60})\S{180,}(\S{20})")  # longer than any real name or path


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause. Exit status 2."""

    def __str__(self) -> str:
        return _ENDLESS_WORD.sub(r"\1...\2", super().__str__())


class StallError(RuntimeError):
    """The simulated machine has work left and no way to go on. Exit status 1."""


class NotApplicableError(InputError):
    """A scheme cannot run on this machine or workload; `--scheme all` lists it as skipped."""


class WrongProgramError(InputError):
    """A collective program is well formed, but fails the verifier. Exit status 1."""


class ArchmodelWarning(UserWarning):
    """Something that the user should know, and that does not stop the run."""


def warn(message: str) -> None:
    warnings.warn(message, ArchmodelWarning, stacklevel=2)


@contextmanager
def place(name: object) -> Iterator[None]:
    """Put a file's or a part's name in front of any InputError of the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def check_version(kind: str, found: object, newest: int) -> None:
    """Every stored format carries a version, and all up to `newest` keep opening."""
    if type(found) is not int or found < 1:
        raise InputError(f"version must be a whole number from 1, not {repr(found)[:40]}")
    if found > newest:
        raise InputError(
            f"{kind} format version {found} is newer than this archmodel reads ({newest}); "
            "upgrade archmodel"
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else a short list."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"; did you mean {nearest[0]}?"
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= MAX_CHOICES_SHOWN else ""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{module} is not installed; in the clone, run: pip install '.[{extra}]'"
        ) from None
