"""A study file, checked before anything runs."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from archmodel import limits
from archmodel.errors import InputError, check_version, did_you_mean
from archmodel.machine.keys import config_keys, field_of, flatten
from archmodel.plan.scale import parse_scale
from archmodel.results.tables import TABLES as OF_A_RUN
from archmodel.schemes import Variant, select_schemes
from archmodel.schemes.variants import listed_choices, take_options
from archmodel.trace.options import KERNEL_OPTIONS

STUDY_VERSION = 1
TABLES = (*OF_A_RUN, "tuning")
WORKLOADS = ("trace", "gemm", "model")

# What a study may state once, or list in its grid, and the types of its values.
_TEXT, _SHAPE = (str, Path), (str, list, tuple)
OPTIONS: dict[str, tuple[type, ...]] = {
    "trace": _TEXT,
    "gemm": _SHAPE,
    "model": _TEXT,
    "layer": (str,),
    "tokens": (int,),
    "gpus": (int,),
    **{name: _SHAPE if kind is tuple else (kind,) for name, kind in KERNEL_OPTIONS.items()},
    "config": _TEXT,
    "collective": _TEXT,
    "all_gpus": (bool,),
    "independent": (bool,),
    "scale": (int, str),
    "tune": (bool,),
    "collective_bytes": (int, str),
}
_OTHER_KEYS = ("version", "schemes", "placements", "tables", "set", "grid")
_POLICY_HINT = 'a sweep takes a policy as a file, like "arbiter.policy" = "mine.py" under [set]'
_TYPE_WORDS = {str: "text", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class Study:
    options: dict[str, Any]
    overrides: dict[str, Any]
    grid: dict[str, list[Any]]
    schemes: tuple[Variant, ...]  # empty for replay's defaults
    placements: int
    folder: Path  # that relative paths start from
    tables: tuple[str, ...] = ()  # that are kept beside `summary`

    def cells(self) -> Iterator[dict[str, Any]]:
        """Every combination of the grid's values; the last key changes fastest."""
        for values in product(*self.grid.values()):
            yield dict(zip(self.grid, values, strict=True))


def parse_study(
    document: Mapping[str, Any], folder: Path, more: Mapping[str, Any] | None = None
) -> Study:
    """`more` config keys go on top of the document's `[set]`."""
    values = dict(document)
    check_version("study", values.get("version", STUDY_VERSION), STUDY_VERSION)
    for key in values:
        if key not in (*OPTIONS, *_OTHER_KEYS):
            hint = did_you_mean(str(key), (*OPTIONS, *_OTHER_KEYS))
            if any(str(key) in (known, known.partition(".")[0]) for known in config_keys()):
                hint = "; config keys go under [set] or [grid]"
            elif key == "policy":
                hint = f"; {_POLICY_HINT}"
            raise InputError(f"unknown key {key}{hint}")
    options = {key: _option(key, values[key]) for key in OPTIONS if key in values}
    overrides, grid = _table(values, "set") | dict(flatten(more or {})), _table(values, "grid")
    # Schemes are compared within each point, so they are no dimension of the grid.
    lists = [values.get("schemes"), grid.pop("scheme", None), grid.pop("schemes", None)]
    schemes = select_schemes([each for names in lists for each in _schemes(names)], folder=folder)
    overrides = {key: _setting(key, value, schemes) for key, value in overrides.items()}
    grid = {key: _dimension(key, each, schemes) for key, each in grid.items()}
    _check_workload({*options, *grid})
    placements = values.get("placements", 1)
    if type(placements) is not int or placements < 1:
        raise InputError(f"placements must be a whole number from 1, not {placements!r}")
    limits.SWEEP_POINTS.check(math.prod(map(len, grid.values())) * placements)
    return Study(options, overrides, grid, tuple(schemes), placements, folder, _kept(values))


def _kept(values: Mapping[str, Any]) -> tuple[str, ...]:
    names = values.get("tables", ())
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError('tables must be a list of names, like ["traffic", "energy"]')
    for name in names:
        if name not in TABLES:
            raise InputError(f"tables: unknown table {name!r}{did_you_mean(name, TABLES)}")
    return tuple(name for name in TABLES[1:] if name in names)


def _table(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = values.get(name, {})
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table: write [{name}], and its keys below")
    flat: dict[str, Any] = {}
    for key, value in flatten(table):
        if key in flat:
            raise InputError(f"[{name}] has {key} twice")
        flat[key] = value
    return flat


def _option(key: str, value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value  # NumPy's scalars
    types = OPTIONS[key]
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        hint = "; a list of values goes under [grid]" if isinstance(value, list) else ""
        raise InputError(f"{key} must be {_TYPE_WORDS[types[0]]}, not {reprlib.repr(value)}{hint}")
    return parse_scale(value) if key == "scale" else value


def _setting(key: str, value: Any, schemes: Sequence[Variant]) -> Any:
    if take_options(schemes, {key: value})[1]:  # it is no option of a user's scheme
        field_of(key)
    if callable(value):
        raise InputError(f"{key}: {_POLICY_HINT}")
    return str(value) if isinstance(value, Path) else value


def _dimension(key: str, values: Any, schemes: Sequence[Variant]) -> list[Any]:
    if key not in OPTIONS and "." not in key and (hint := did_you_mean(key, OPTIONS))[-1:] == "?":
        raise InputError(f"unknown key {key}{hint}")
    if hasattr(values, "tolist"):
        values = values.tolist()
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    values = list(values) if is_many else [values]
    if not values:
        raise InputError(f"[grid] lists no value for {key}")
    return [_option(key, v) if key in OPTIONS else _setting(key, v, schemes) for v in values]


def _schemes(names: Any) -> list[Any]:
    listed = listed_choices(names)
    if isinstance(names, Mapping) or not all(isinstance(n, str) or callable(n) for n in listed):
        raise InputError('schemes must be a list of names or files, like ["serial", "mine.py"]')
    return listed


def _check_workload(keys: set[str]) -> None:
    if len(keys.intersection(WORKLOADS)) != 1:
        raise InputError('give one of trace, gemm and model, like trace = "fc2_8way.h5"')
    if "model" in keys and not keys >= {"layer", "gpus"}:
        raise InputError("a model needs layer and gpus")
    if "batch" in keys and "gemm" not in keys:
        raise InputError("batch goes only with gemm")
    if "model" not in keys and (stray := sorted(keys & {"layer", "tokens"})):
        raise InputError(f"{stray[0]} goes only with model")
