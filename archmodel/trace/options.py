"""What a user may state about a GEMM's kernel. Every command and function takes it from here."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

from archmodel.errors import InputError
from archmodel.trace.checks import (
    MAX_CLUSTER,
    MAX_DIMENSION,
    MAX_RESIDENT,
    MAX_STAGES,
    check_choice,
    check_range,
)
from archmodel.trace.gemm import (
    DEFAULT_GROUP_ROWS,
    DTYPE_BITS,
    GROUPED,
    LAYOUTS,
    ORDERS,
    SCHEDULES,
    SERPENTINE,
    Gemm,
    Operands,
    shape_text,
)
from archmodel.units import parse_shape

Returned = TypeVar("Returned")


class Order(NamedTuple):
    name: str
    group_rows: int = DEFAULT_GROUP_ROWS

    def __str__(self) -> str:
        return self.name + f":{self.group_rows}" * (self.group_rows != DEFAULT_GROUP_ROWS)


def _word(choices: Sequence[str], name: str, value: Any) -> str:
    word = value.strip().lower() if isinstance(value, str) else value
    check_choice(name, word, tuple(choices))
    return word


def _count(most: int, name: str, value: Any) -> int:
    check_range(name, value, 1, most)
    return int(value)


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}; it must be true or false")
    return bool(value)


def _shape_as_text(value: Any) -> str:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return shape_text(tuple(value)) if is_list else str(value)


def _tile(name: str, value: Any) -> tuple[int, int, int]:
    return parse_shape(_shape_as_text(value), name)


def _pair(example: str, name: str, value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,8})\s*[xX,]\s*(\d{1,8})\s*", _shape_as_text(value))
    if not match or not int(match[1]) * int(match[2]):
        raise InputError(f"{name} {value!r} is not a shape; write it like {example}")
    return int(match[1]), int(match[2])


def _cluster(name: str, value: Any) -> tuple[int, int]:
    rows, columns = _pair("2x1", name, value)
    check_range("the number of workgroups in a cluster", rows * columns, 1, MAX_CLUSTER)
    return rows, columns


def _order(name: str, value: Any) -> Order:
    word, colon, rows = (part.strip() for part in str(value).partition(":"))
    word = _word(ORDERS, name, word)
    if not colon:
        return Order(word)
    if word not in (GROUPED, SERPENTINE):
        raise InputError(f"{name} {value!r}: only {GROUPED} and {SERPENTINE} take a group size")
    if not re.fullmatch(r"\d{1,8}", rows) or not int(rows):
        raise InputError(f"{name} {value!r}: a group has 1 or more tile rows, like {word}:16")
    return Order(word, int(rows))


def _option(kind: type, parse: Callable[[str, Any], Any]) -> Any:
    """`kind` is its type in a study or a baseline; a shape is text there."""
    return field(default=None, metadata={"kind": kind, "parse": parse})


@dataclass(frozen=True)
class KernelOptions:
    """Each is given as it is typed, or as it is held. None leaves it to the library."""

    dtype: str | None = _option(str, partial(_word, tuple(DTYPE_BITS)))
    out_dtype: str | None = _option(str, partial(_word, tuple(DTYPE_BITS)))
    a_layout: str | None = _option(str, partial(_word, LAYOUTS))
    b_layout: str | None = _option(str, partial(_word, LAYOUTS))
    batch: int | None = _option(int, partial(_count, MAX_DIMENSION))
    reads_c: bool | None = _option(bool, _flag)
    tile: tuple[int, int, int] | None = _option(tuple, _tile)
    wavefront_tile: tuple[int, int] | None = _option(tuple, partial(_pair, "64x64"))
    order: Order | None = _option(str, _order)  # noqa: RUF009 (it makes a field)
    stages: int | None = _option(int, partial(_count, MAX_STAGES))
    cluster: tuple[int, int] | None = _option(tuple, _cluster)
    resident: int | None = _option(int, partial(_count, MAX_RESIDENT))
    schedule: str | None = _option(str, partial(_word, SCHEDULES))
    split_k: int | None = _option(int, partial(_count, MAX_DIMENSION))

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None:
                object.__setattr__(self, each.name, each.metadata["parse"](each.name, value))

    def stated(self) -> dict[str, Any]:
        """Those that are given, as a user types them."""
        values = {name: getattr(self, name) for name in KERNEL_OPTIONS}
        return {name: _as_typed(value) for name, value in values.items() if value is not None}


KERNEL_OPTIONS: dict[str, type] = {f.name: f.metadata["kind"] for f in fields(KernelOptions)}
UNSTATED = KernelOptions()


class Problem(NamedTuple):
    """What was asked of the library. With it, a kernel can be tiled again."""

    gemm: Gemm  # only its shape, types and layouts count
    options: KernelOptions
    at: Operands


def _as_typed(value: Any) -> Any:
    if isinstance(value, Order):
        return str(value)
    return shape_text(value) if isinstance(value, tuple) else value


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def takes_kernel_options(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """Give a function a keyword for each option. It receives them together, as `kernel`."""

    @wraps(function)
    def gathering(*arguments: Any, kernel: KernelOptions = UNSTATED, **keywords: Any) -> Returned:
        given = {name: keywords.pop(name, None) for name in KERNEL_OPTIONS}
        stated = kernel.stated() | {name: each for name, each in given.items() if each is not None}
        return function(*arguments, kernel=KernelOptions(**stated), **keywords)

    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    at = list(signature.parameters).index("kernel")
    parameters[at : at + 1] = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in KERNEL_OPTIONS
    ]
    gathering.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return gathering
