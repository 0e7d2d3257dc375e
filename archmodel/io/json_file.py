"""Read JSON, with the comments and trailing commas that editors allow."""

import re
from collections.abc import Callable
from typing import Any

import rapidjson

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text

# Two things that RapidJSON has no option for: a comment that starts with `#`, and the escape that
# Python writes for a file name's undecodable byte.
_BEFORE_HASH = re.compile(
    r'^((?:[^"#/\n]++|/\*.*?(?:\*/|$)|/|"(?:[^"\\\n]++|\\.)*+")*+)#', re.MULTILINE
)
_UNDECODABLE = re.compile(r"\\udc[89a-f][0-9a-f](?<!\\ud[89ab]..\\udc..)(?<!\\\\udc..)")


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
    decoder = _Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
    decoder.spelling = spelling
    try:
        return decoder(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except rapidjson.JSONDecodeError as error:
        place, _, cause = str(error).partition(": ")  # "Parse error at offset N: cause"
        line = text.encode().count(b"\n", 0, int(place.split()[-1])) + 1
        raise InputError(f"{path}, line {line}: not valid JSON: {cause.rstrip('.')}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON nests too deep, or has too long a number") from None
