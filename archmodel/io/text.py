"""Read text as people save it."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io import foreign, guard
from archmodel.io.paths import COMPRESSIONS, PathLike

_BLOCK_BYTES = 1 << 18
_CONTENT = re.compile(r"^[^\w#/;\n]*+\w", re.MULTILINE)  # a word that is not in a comment
_LFS_POINTER = "version https://git-lfs.github.com/spec/"


class Block(NamedTuple):
    """Whole lines of a file, each ending in a newline."""

    first_line: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text[:-1].split("\n"), self.first_line)


def read_text(path: PathLike, limit: limits.Limit = limits.TEXT_BYTES) -> str:
    """A whole text file, which may be compressed: UTF-8, or UTF-16 with a byte-order mark."""
    return "".join(block.text for block in _decode(path, limit))


def read_pieces(path: PathLike) -> Iterator[Block]:
    """Stream a text file in pieces that may end within a line, however long its lines are."""
    return _decode(path, limits.STREAM_BYTES)


def read_start(path: PathLike) -> str:
    """Enough of a text file to tell its format."""
    return next(read_pieces(path)).text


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
        if len(rest) > limits.LINE_CHARACTERS.most:  # a program's JSON may be one line
            foreign.refuse_text(path, rest)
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
            guard.note_input(path)
            start = file.peek(8)
            openers = [opener for magic, opener in COMPRESSIONS.values() if start.startswith(magic)]
            stream = openers[0](file) if openers else file
            limit.check(os.fstat(file.fileno()).st_size, path)
            size_bytes = 0
            while chunk := stream.read(_BLOCK_BYTES):
                if not size_bytes:
                    foreign.refuse_binary(path, chunk)
                size_bytes += len(chunk)
                limit.check(size_bytes, path)
                yield chunk
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"damaged compressed file ({error})"
        raise InputError(f"{path}: {cause}") from None
    yield b""
