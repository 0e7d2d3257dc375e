"""Read JSON, with the comments and trailing commas that editors allow."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rapidjson

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.text import Block, read_pieces, read_text

# Two things that RapidJSON has no option for: a comment that starts with `#`, and the escape that
# Python writes for a file name's undecodable byte.
_BEFORE_HASH = re.compile(
    r'^((?:[^"#/\n]++|/\*.*?(?:\*/|$)|/|"(?:[^"\\\n]++|\\.)*+")*+)#', re.MULTILINE
)
_UNDECODABLE = re.compile(r"\\udc[89a-f][0-9a-f](?<!\\ud[89ab]..\\udc..)(?<!\\\\udc..)")
_LENIENT = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS


class _Decoder(rapidjson.Decoder):
    spelling: Callable[[str], str]

    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            first = values.setdefault(self.spelling(key), value)
            if first is not value and first != value:
                raise InputError(f"{repr(key[:40])[1:-1]} is given twice")
        return values


def read_json(
    path: PathLike,
    limit: limits.Limit = limits.TEXT_BYTES,
    spelling: Callable[[str], str] = str,
) -> dict[str, Any]:
    """One object. Every key passes through `spelling`, and one with two values is an error."""
    document = parse_json(read_text(path, limit), path, spelling)
    if not isinstance(document, dict):
        raise InputError(f"{path}: must hold one JSON object")
    return document


def parse_json(text: str, path: PathLike, spelling: Callable[[str], str] = str) -> Any:
    """Any JSON value. `path` is for errors."""
    text = _UNDECODABLE.sub("\ufffd", _BEFORE_HASH.sub(r"\1//", text) if "#" in text else text)
    decoder = _Decoder(parse_mode=_LENIENT)
    decoder.spelling = spelling
    with _explained(path, lambda offset: text.encode().count(b"\n", 0, offset) + 1):
        try:
            return decoder(text)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def stream_json(path: PathLike, take: Callable[[dict[str, Any]], Any]) -> Any:
    """A file of any size. Each object is replaced, as it ends, by what `take` returns for it."""
    source = _Source(path)
    decoder = type("Decoder", (rapidjson.Decoder,), {"end_object": staticmethod(take)})
    with _explained(path, source.line_at):
        try:
            return decoder(parse_mode=_LENIENT)(source)
        finally:
            if source.error:  # RapidJSON takes a read that fails for the end of the file
                raise source.error


class _Source:
    """A text file, as the stream of UTF-8 that RapidJSON reads."""

    def __init__(self, path: PathLike) -> None:
        self.pieces = (piece for piece in read_pieces(path) if piece.text)
        self.first_line, self.offset, self.latest = 1, 0, b""
        self.error: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            piece = next(self.pieces, Block(0, ""))
        except BaseException as error:
            self.error = error
            return b""
        if piece.text:
            self.offset += len(self.latest)
            self.first_line, self.latest = piece.first_line, piece.text.encode()
        return self.latest if piece.text else b""

    def line_at(self, offset: int) -> int:
        return self.first_line + self.latest.count(b"\n", 0, max(offset - self.offset, 0))


@contextmanager
def _explained(path: PathLike, line_at: Callable[[int], int]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except rapidjson.JSONDecodeError as error:
        place, _, cause = str(error).partition(": ")  # "Parse error at offset N: cause"
        line = line_at(int(place.split()[-1]))
        raise InputError(f"{path}, line {line}: not valid JSON: {cause.rstrip('.')}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON nests too deep, or has too long a number") from None
