"""State with named fields, laid out as in C, that Python and compiled code share.

A field is an `int`, `float`, `bool`, `I32`, `U16`, `U8`, another `Struct` (held in place),
`Rows[...]` (an array in an `Arena`), `Annotated[Rows[...], n]` (n items held in place) or
`Ref[...]` (a struct that lies elsewhere: a wire to another unit). All start at zero.
"""

import ctypes
import functools
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike, NDArray

Item = TypeVar("Item")
HOST_LINE_BYTES = 64

I32 = Annotated[int, ctypes.c_int32]
U16 = Annotated[int, ctypes.c_uint16]
U8 = Annotated[int, ctypes.c_uint8]
_SCALARS = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}


def ctype_of(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        base, detail = get_args(annotation)
        return base.item * detail if isinstance(detail, int) else detail
    return _SCALARS.get(annotation, annotation)


class ArrayHeader(ctypes.Structure):
    """`Rows` as Python sees it. Unlike a list, it refuses a negative index."""

    _fields_ = (("address", ctypes.c_int64), ("length", ctypes.c_int64))
    item: Any

    def __len__(self) -> int:
        return int(self.length)

    def _at(self, index: int) -> Any:
        if not 0 <= index < self.length:
            raise IndexError(f"row {index} of {self.length}")
        return self.item.from_address(self.address + int(index) * ctypes.sizeof(self.item))

    def __getitem__(self, index: int) -> Any:
        found = self._at(index)
        return found if isinstance(found, ctypes.Structure) else found.value

    def __setitem__(self, index: int, value: Any) -> None:
        self._at(index).value = value

    def part(self, first: int, length: int) -> Any:
        return type(self)(self.address + first * ctypes.sizeof(self.item), length)

    @property
    def array(self) -> NDArray[Any]:
        memory = ctypes.c_char * (self.length * ctypes.sizeof(self.item))
        return np.frombuffer(memory.from_address(self.address), _dtype(self.item))


@functools.cache
def _dtype(item: Any) -> np.dtype[Any]:
    return np.dtype(item)


@functools.cache
def _header_of(item: Any) -> Any:
    return type(f"Rows[{item.__name__}]", (ArrayHeader,), {"item": item})


class Reference(ctypes.Structure):
    """`Ref` as it is stored."""

    _fields_ = (("address", ctypes.c_int64),)
    target: Any


class _Followed:
    """Makes a `Ref` field read as the struct that it names, as it does in compiled code."""

    def __init__(self, field: Any, kind: Any) -> None:
        self.field, self.kind, self.offset = field, kind, field.offset

    def __get__(self, owner: Any, _type: Any = None) -> Any:
        if owner is None:
            return self
        if not (address := self.field.__get__(owner).address):
            raise AttributeError(f"{type(owner).__name__} has no {self.kind.target.__name__} yet")
        return self.kind.target.from_address(address)

    def __set__(self, owner: Any, target: Any) -> None:
        if not isinstance(target, self.kind.target) or target._b_needsfree_:
            raise TypeError(f"a Ref needs a {self.kind.target.__name__} that lies in an Arena")
        self.field.__set__(owner, self.kind(ctypes.addressof(target)))


if TYPE_CHECKING:
    Ref = Annotated[Item, "elsewhere"]

    class Struct:
        def __init__(self, **fields: Any) -> None: ...

    class Rows(Generic[Item]):
        address: int
        length: int
        array: NDArray[Any]  # a view; outside kernels only

        def part(self, first: int, length: int) -> "Rows[Item]": ...
        def __len__(self) -> int: ...
        def __getitem__(self, index: int) -> Item: ...
        def __setitem__(self, index: int, value: Item) -> None: ...

else:

    class _StructClass(type(ctypes.Structure)):
        def __init__(cls, *args: Any) -> None:
            super().__init__(*args)
            if fields := inspect.get_annotations(cls):
                cls._fields_ = [(name, ctype_of(kind)) for name, kind in fields.items()]
                for name, kind in cls._fields_:
                    if issubclass(kind, Reference):
                        setattr(cls, name, _Followed(getattr(cls, name), kind))

    class Struct(ctypes.Structure, metaclass=_StructClass):
        def __init__(self, **fields: Any) -> None:
            for name, value in fields.items():
                getattr(type(self), name)  # ctypes would accept a misspelt name
                setattr(self, name, value)

    class Rows:
        def __class_getitem__(cls, item: Any) -> Any:
            return _header_of(ctype_of(item))

    class Ref:
        def __class_getitem__(cls, target: Any) -> Any:
            return type(f"Ref[{target.__name__}]", (Reference,), {"target": target})


def _fill(target: NDArray[Any], values: NDArray[Any], place: str) -> None:
    if values.size and values.dtype.kind == "f" and target.dtype.kind != "f":
        raise TypeError(f"{place} must be int, not float")
    target[:] = values


class Arena:
    """Owns the memory behind `Rows`. Pages cost nothing until they are touched."""

    def __init__(self) -> None:
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    def rows(self, item: Any, length: int) -> Rows[Any]:
        return self._allocate(_header_of(ctype_of(item)), length)

    def holding(self, item: Any, values: ArrayLike) -> Rows[Any]:
        values = np.asarray(values)
        rows = self.rows(item, len(values))
        _fill(rows.array, values, "these rows")
        return rows

    def records(self, item: Any, values: Sequence[Any]) -> Rows[Any]:
        """Copies of these structs, or of tuples of their first fields."""
        rows = self.rows(item, len(values))
        (item * len(values)).from_address(rows.address)[:] = [
            item(**dict(zip(dict(item._fields_), value, strict=False)))
            if isinstance(value, tuple)
            else value
            for value in values
        ]
        return rows

    def table(self, item: Any, **columns: NDArray[Any]) -> Rows[Any]:
        rows = self.rows(item, len(next(iter(columns.values()))))
        array = rows.array
        for name, column in columns.items():
            _fill(array[name], column, f"{item.__name__}.{name}")
        return rows

    def grow(self, rows: Any, length: int) -> None:
        """Move `rows` to a longer array. Indices stay valid."""
        longer = self._allocate(type(rows), length)
        ctypes.memmove(longer.address, rows.address, rows.length * ctypes.sizeof(rows.item))
        del self._blocks[rows.address]
        rows.address, rows.length = longer.address, length

    def _allocate(self, header: Any, length: int) -> Any:
        block = np.zeros(length * ctypes.sizeof(header.item) + HOST_LINE_BYTES, np.uint8)
        address = -(-block.ctypes.data // HOST_LINE_BYTES) * HOST_LINE_BYTES
        self._blocks[address] = block
        return header(address, length)
