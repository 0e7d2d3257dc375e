"""What a study has used of its machine, so that a key which could have no effect is reported.

Code that acts on a part of the config notes a word for it. `studies/needs.py` says which word each
key needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Usage:
    words: set[str] = field(default_factory=set)
    by_variant: dict[str, set[str]] = field(default_factory=dict)
    from_files: dict[str, tuple[Any, Path]] = field(default_factory=dict)  # by the user's own


_usage: ContextVar[Usage | None] = ContextVar("usage of the machine", default=None)


def current() -> Usage | None:
    return _usage.get()


def note(*words: str) -> None:
    if usage := _usage.get():
        usage.words.update(words)


@contextmanager
def recording(variant: str | None = None) -> Iterator[Usage]:
    """What is noted within also counts for the study around it, and there for `variant`."""
    outer, usage = _usage.get(), Usage()
    token = _usage.set(usage)
    try:
        yield usage
    finally:
        _usage.reset(token)
        if outer:
            outer.words |= usage.words
            if variant:
                outer.by_variant.setdefault(variant, set()).update(usage.words)
