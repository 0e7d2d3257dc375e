"""The dotted keys of a config, and their values as people type them."""

import ast
import inspect
import os
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from archmodel.errors import InputError, did_you_mean
from archmodel.io.scripts import is_script
from archmodel.machine.model import Machine

# Each names a built-in policy, or a user's Python file.
POLICY_KEYS = ("arbiter.policy", "cache.policy", "dram.scheduler", "dram.page_policy")


@cache
def config_keys() -> dict[str, FieldInfo]:
    """Every key of the schema, such as `dram.timing.cl`."""
    return dict(_fields(Machine, ""))


def _fields(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


@cache
def meanings(section: type[BaseModel] = Machine) -> dict[str, str]:
    """Each key's docstring. Pydantic would read them at every start, which is slow."""
    found = {}
    for base in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        assert isinstance(definition, ast.ClassDef)
        for field, after in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    for name, info in section.model_fields.items():
        if isinstance(info.default, BaseModel):
            found |= {f"{name}.{key}": text for key, text in meanings(type(info.default)).items()}
    return found


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys in lower case. A key whose value is a table keeps it."""
    for name, value in values.items():
        key = prefix + str(name).strip().lower()
        if isinstance(value, Mapping) and key not in config_keys():
            yield from flatten(value, f"{key}.")
        else:
            yield key, value


def nested(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Dotted keys as nested tables. A later value wins."""
    tables: dict[str, Any] = {}
    for key, value in values:
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    return tables


def policies_of(machine: Machine) -> dict[str, str]:
    return {key: attrgetter(key)(machine) for key in POLICY_KEYS}


def with_policy_files(values: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """These dotted keys, with `change` applied to each policy file that they name."""
    return {
        key: change(os.fspath(value)) if key in POLICY_KEYS and is_script(value) else value
        for key, value in values.items()
    }


def field_of(key: str) -> FieldInfo:
    keys = config_keys()
    if key in keys:
        return keys[key]
    if inside := [known for known in keys if known.startswith(f"{key}.")]:
        raise InputError(f"{key} is a section; set one of its keys, such as {inside[0]}")
    elsewhere = [known for known in keys if known.endswith("." + key.rpartition(".")[2])]
    hint = f"; did you mean {elsewhere[0]}?" if len(elsewhere) == 1 else did_you_mean(key, keys)
    raise InputError(f"unknown key {key[:80]}{hint}")


def normalise(field: FieldInfo, value: Any, *, typed: bool) -> Any:
    """The value as the schema wants it. Text that is not `typed` by TOML is read as TOML first."""
    forms = set(_forms(field.annotation))
    if isinstance(value, str):
        word = value.strip().lower()
        if word in forms:
            return word
        if word == "none" and type(None) in forms:
            return None
        if not typed and str not in forms:
            value = typed_value(value)
    if isinstance(value, bool) and bool not in forms:
        raise InputError("should not be true or false")
    return value.item() if hasattr(value, "item") else value  # NumPy's scalars


def typed_value(value: Any) -> Any:
    """Text as TOML reads it, where it can."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {value.strip().lower()}")["value"]
    return value.item() if hasattr(value, "item") else value


def _forms(annotation: Any) -> Iterator[Any]:
    """The types and the literal words that an annotation allows."""
    if isinstance(annotation, str | type):
        yield annotation
    for argument in get_args(annotation):
        yield from _forms(argument)
