"""Read text as people save it, write without risk, and find the shipped data."""

import bz2
import gzip
import io
import lzma
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import webencodings
from platformdirs import user_cache_path

from archmodel import limits
from archmodel.errors import InputError, warn

PathLike = str | os.PathLike[str]

_BLOCK_BYTES = 1 << 18
_CONTENT = re.compile(r"^[^\w#/;\n]*+\w", re.MULTILINE)  # a word that is not in a comment
_LFS_POINTER = "version https://git-lfs.github.com/spec/"
_COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".xz": (b"\xfd7zXZ\x00", lzma.open),
    ".bz2": (b"BZh", bz2.open),
}


class Block(NamedTuple):
    """Whole lines of a file, each ending in a newline."""

    first_line: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text[:-1].split("\n"), self.first_line)


def shipped(folder: str) -> Path:
    """`configs`, `traces` or `validation`: inside an installed wheel, or in the checkout."""
    package = Path(__file__).parent
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent / folder


def plain_suffix(path: PathLike) -> str:
    """The extension in lower case, under any that names a compression: `.stl` for `a.STL.gz`."""
    path = Path(path)
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def read_text(path: PathLike, limit: limits.Limit = limits.TEXT_BYTES) -> str:
    """A whole text file, which may be compressed: UTF-8, or UTF-16 with a byte-order mark."""
    return "".join(block.text for block in _decode(path, limit))


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Stream a text file's lines, numbered from 1 and without their ends."""
    for block in read_blocks(path):
        yield from block.lines()


def read_blocks(path: PathLike) -> Iterator[Block]:
    """Stream a text file in blocks of whole lines, for parsers that work on many at once."""
    line, rest, idle = 1, "", 0
    for piece in _decode(path, limits.STREAM_BYTES):
        text, newline, rest = (rest + piece.text).rpartition("\n")
        if newline:
            idle = 0 if _CONTENT.search(text) else idle + len(text) + 1
            limits.IDLE_CHARACTERS.check(idle, f"{path}, line {line}")
            if not text.isspace():
                yield Block(line, text + newline)
            line += text.count("\n") + 1
        limits.LINE_CHARACTERS.check(len(rest), f"{path}, line {line}")
    if rest:
        yield Block(line, rest + "\n")


def _decode(path: PathLike, limit: limits.Limit) -> Iterator[Block]:
    """The text in pieces that may end within a line. Every line end becomes a newline."""
    decoder = webencodings.IncrementalDecoder("utf-8")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, warned = 1, False
    for chunk in _chunks(path, limit):
        text = newlines.decode(decoder.decode(chunk, final=not chunk), final=not chunk)
        if line == 1 and text.startswith(_LFS_POINTER):
            raise InputError(f"{path}: a Git LFS pointer, not the file itself; run `git lfs pull`")
        if (at := text.find("\0")) >= 0:
            raise InputError(
                f"{path}, line {line + text.count(chr(10), 0, at)}: holds a NUL byte, so it is "
                "not text in UTF-8, or in UTF-16 with a byte-order mark"
            )
        # The replacement character is part of no number and no keyword, so such a value fails.
        if not warned and (at := text.find("\ufffd")) >= 0:
            warned = True
            warn(
                f"{path}, line {line + text.count(chr(10), 0, at)}: bytes that are not UTF-8 "
                "are read as \ufffd; save the file as UTF-8 to keep them"
            )
        yield Block(line, text)
        line += text.count("\n")


def _chunks(path: PathLike, limit: limits.Limit) -> Iterator[bytes]:
    """The bytes, decompressed if they start as a compressed file does. The last chunk is empty."""
    try:
        with Path(path).open("rb") as file:
            start = file.peek(8)
            openers = [
                opener for magic, opener in _COMPRESSIONS.values() if start.startswith(magic)
            ]
            stream = openers[0](file) if openers else file
            limit.check(os.fstat(file.fileno()).st_size, path)
            size_bytes = 0
            while chunk := stream.read(_BLOCK_BYTES):
                size_bytes += len(chunk)
                limit.check(size_bytes, path)
                yield chunk
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"damaged compressed file ({error})"
        raise InputError(f"{path}: {cause}") from None
    yield b""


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
    _, opener = _COMPRESSIONS.get(Path(path).suffix.lower(), (b"", open))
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


def cache_folder() -> Path:
    """Where the compiled engine and a sweep's finished points are kept."""
    return Path(os.environ.get("ARCHMODEL_CACHE_DIR") or user_cache_path("archmodel"))
