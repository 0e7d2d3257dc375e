"""Refuse a misspelt keyword, which `**options` would take and ignore."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, get_args, is_typeddict

from archmodel.errors import InputError, did_you_mean


class KeywordError(InputError, TypeError):
    """It is also what Python raises for a function without `**options`."""


def keywords_of(function: Callable[..., Any]) -> list[str] | None:
    """With those of `**options: Unpack[...]`. None if it takes any, and checks them itself."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind != parameter.VAR_KEYWORD:
            names.append(name)
        elif options := [each for each in get_args(parameter.annotation) if is_typeddict(each)]:
            names += options[0].__annotations__
        else:
            return None
    return names


def check_keywords(function: Callable[..., Any], given: Iterable[str]) -> None:
    if (known := keywords_of(function)) is not None:
        # A decorator may gather several keywords into one, which callers may give directly.
        inner = keywords_of(inspect.unwrap(function)) or ()
        refuse_unknown(function.__name__, [name for name in given if name not in inner], known)


def refuse_unknown(function: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise KeywordError(f"{function}() has no keyword {name!r}{did_you_mean(name, known)}")
