"""Write a file whole or not at all, and never over an input."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from archmodel.errors import InputError
from archmodel.io.paths import COMPRESSIONS, PathLike


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block has ended without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "not a regular file"
        raise InputError(f"{path}: cannot write: it is {kind}")
    target = Path(os.path.realpath(target))  # write through a link, and keep the link
    temporary = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name[-64:]}")
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"{path}: cannot write: {cause}") from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


@contextmanager
def atomic_text(path: PathLike) -> Iterator[IO[str]]:
    """`atomic_output` as an open UTF-8 file, compressed if `path` ends in .gz, .xz or .bz2."""
    _, opener = COMPRESSIONS.get(Path(path).suffix.lower(), (b"", open))
    with (
        atomic_output(path) as temporary,
        opener(temporary, "wt", encoding="utf-8", newline="") as file,
    ):
        yield file


def check_writable(path: Path) -> None:
    """Refuse a file that cannot be written before the run, not after it."""
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise InputError(f"{path}: cannot write: it is a folder")
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"{path}: cannot write: there is no folder {path.parent}")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot write: its folder is read-only")


def check_distinct(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that would replace an input, or another output."""
    taken = {
        os.path.realpath(path): "an input" for path in inputs if path and os.path.lexists(path)
    }
    for path in filter(None, outputs):
        if owner := taken.get(os.path.realpath(path)):
            raise InputError(f"{path}: writing it would replace {owner}; choose another name")
        taken[os.path.realpath(path)] = "another output"
