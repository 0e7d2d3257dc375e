"""Read text as people save it, write without risk, and find the shipped data."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from archmodel.errors import InputError

PathLike = str | os.PathLike[str]


def shipped(folder: str) -> Path:
    """`configs`, `traces` or `validation`: inside an installed wheel, or in the checkout."""
    package = Path(__file__).parent
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent / folder


def read_text(path: PathLike) -> str:
    """A small text file: UTF-8, or UTF-16 with a byte-order mark. Lines end in a newline."""
    try:
        text, _ = webencodings.decode(Path(path).read_bytes(), "utf-8")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block has ended without an error."""
    target = Path(path)
    temporary = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"{path}: cannot write: {cause}") from None
    finally:
        temporary.unlink(missing_ok=True)
