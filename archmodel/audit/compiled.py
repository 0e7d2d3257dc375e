"""Compile a checker's loop, with a disk cache where that works."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numba


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's cache sees only the loop's own file, so its helpers and constants belong there."""
    try:
        chosen = numba.njit(loop, nogil=True, cache=True)
    except RuntimeError:  # no folder can be written
        return numba.njit(loop, nogil=True)

    @functools.wraps(loop)
    def call(*arguments: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*arguments)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):  # a damaged cache
            chosen = numba.njit(loop, nogil=True)
            return chosen(*arguments)

    return call
