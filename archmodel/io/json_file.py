"""Read a JSON object, with the comments and trailing commas that editors allow."""

import json
import re
from collections.abc import Callable
from typing import Any

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text

# Each matches a string too, which stays.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|(?<![\[{]),(?=\s*+[}\]])")


def read_json(
    path: PathLike,
    limit: limits.Limit = limits.TEXT_BYTES,
    spelling: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Every key passes through `spelling`. One that is given two values is an error."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if (first := values.setdefault(spelling(key), value)) is not value and first != value:
                raise InputError(f"{path}: {repr(key[:40])[1:-1]} is given twice")
        return values

    text = read_text(path, limit)
    try:
        try:
            document = json.loads(text, object_pairs_hook=as_object)
        except json.JSONDecodeError:  # a large file is a program's, and never gets here
            document = json.loads(_strict(text), object_pairs_hook=as_object)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON nests too deep, or has too long a number") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: must hold one JSON object")
    return document


def _strict(text: str) -> str:
    """Every line keeps its number."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return text
