"""The errors and warnings that users see, each as one line."""

import difflib
import importlib
import warnings
from collections.abc import Iterable
from types import ModuleType

MAX_CHOICES_SHOWN = 16


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause. Exit status 2."""


class StallError(RuntimeError):
    """The simulated machine has work left and no way to go on. Exit status 1."""


class NotApplicableError(InputError):
    """A scheme cannot run on this machine or workload; `--scheme all` lists it as skipped."""


class ArchmodelWarning(UserWarning):
    """Something that the user should know, and that does not stop the run."""


def warn(message: str) -> None:
    warnings.warn(message, ArchmodelWarning, stacklevel=2)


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
            f"this needs {module}, which is not installed; in the checkout: pip install '.[{extra}]'"
        ) from None
