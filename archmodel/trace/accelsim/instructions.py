"""One line of a `.traceg` file: an instruction of one warp."""

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from archmodel.trace.accelsim.matrix import MatrixWork, matrix_work

WARP_LANES = 32
SECTOR_BYTES = 32  # what a warp's accesses coalesce to
BULK_COPIES = {"utmaldg", "utmastg", "utmaredg", "utmapf", "ublkcp", "ublkred", "ublkpf"}  # TMA
_MAX_ADDRESS = (1 << 63) - (1 << 21)
_MAX_ELEMENT_BYTES = 1 << 10
_CACHED_CHARACTERS = 1000
_BULK_LIST, _BULK_DELTAS = "3", "4"
_BULK_FIELDS = 6  # at most, between the width and the mode


class Dialect(NamedTuple):
    """What a tracer version writes around the part that all versions share."""

    prefix_words: int
    immediates: tuple[int, ...] | None  # how many may end a line; None if anything may

    @classmethod
    def of(cls, version: float, line_info: bool) -> "Dialect":
        # Versions 4 and 5 each gained an immediate without a new number.
        immediates = (0,) if version < 4 else (0, 1) if version < 5 else (1, 2)
        return cls(4 * (version < 3) + line_info, None if version >= 6 else immediates)


class Instruction(NamedTuple):
    name: str  # the opcode without its modifiers, in lower case
    modifiers: tuple[str, ...]
    destinations: frozenset[str]
    sources: frozenset[str]
    is_active: bool  # in any lane
    matrix: MatrixWork | None = None
    address: int = 0  # the first that it accesses
    sectors: tuple[int, ...] = ()  # all that it touches, in rising order
    tail_words: int | None = None  # None where they cannot be told from what comes before


def parse(line: str, dialect: Dialect) -> Instruction:
    """Raises ValueError with the cause."""
    return (_parse if len(line) > _CACHED_CHARACTERS else _parse_once)(line, dialect)


def _parse(line: str, dialect: Dialect) -> Instruction:
    words = _Words(line.split()[dialect.prefix_words :])
    words.number("a program counter", 16)
    lanes = words.number("a mask of 32 lanes", 16, (1 << WARP_LANES) - 1).bit_count()
    destinations = words.registers("destination")
    opcode = words.take("an opcode")
    if not opcode[0].isalpha():
        raise ValueError(f"{opcode[:40]!r} is not an opcode")
    name, *modifiers = opcode.split(".")
    head = name, tuple(modifiers), destinations, words.registers("source"), lanes > 0
    matrix = matrix_work(name, modifiers) if lanes else None
    width = words.number("a width in bytes", 10, 1 << 20)
    if name.endswith("gmma") or name.startswith("replay_"):
        # Newer tracers put a flag before a GMMA's width, which is always 0, and mark spin loops.
        return Instruction(*head, matrix)
    if name in BULK_COPIES:
        address, sectors = _bulk_copy(words.rest[::-1], width) if width and lanes else (0, ())
        return Instruction(*head, None, address, sectors)
    addresses = _addresses(words, lanes) if width else ()
    ends = (0, _lane_bytes(modifiers) - 1)  # no lane is wider than a sector
    touched = {(address + end) // SECTOR_BYTES for address in addresses for end in ends}
    first = addresses[0] if addresses else 0
    return Instruction(*head, matrix, first, tuple(sorted(touched)), len(words.rest))


_parse_once = lru_cache(maxsize=1 << 14)(_parse)  # warps repeat each other's lines


def _addresses(words: "_Words", lanes: int) -> tuple[int, ...]:
    mode = words.number("an address mode: 0, 1 or 2", 10, 2)
    if mode == 0:
        return tuple(words.address() for _ in range(lanes))
    base = words.address()
    if mode == 1:
        gaps = [words.offset("a stride")] * (lanes - 1)
    else:
        gaps = [words.offset(f"one of {lanes - 1} address deltas") for _ in range(lanes - 1)]
    return _accumulated(base, gaps)[:lanes]


def _accumulated(base: int, gaps: list[int]) -> tuple[int, ...]:
    addresses = tuple(itertools.accumulate(gaps, initial=base))
    if not 0 <= min(addresses) <= max(addresses) <= _MAX_ADDRESS:
        raise ValueError("an address is negative, or too large for 63 bits")
    return addresses


def _bulk_copy(rest: list[str], element_bytes: int) -> tuple[int, tuple[int, ...]]:
    """The first address and the sectors of a copy, which has an address for each element.

    Newer tracers write these before the mode: BARRIER MULTICAST [MASK] BYTES OUT_OF_BOUNDS_BYTES.
    """
    if rest[:1] in (["0"], ["1"], ["2"]):  # an older tracer's address of the descriptor
        return 0, ()
    if element_bytes > _MAX_ELEMENT_BYTES:
        raise ValueError(f"an element of a bulk copy has at most {_MAX_ELEMENT_BYTES} bytes")
    at = _bulk_mode_index(rest)
    words = _Words(rest[at + 1 :])
    base = words.address() if rest[at] == _BULK_DELTAS else 0
    count = words.number("a count of elements", 10, 1 << 24)
    # Elements past the tensor's edge are counted, but have no address.
    outside = _Words(rest[at - 1 :]).number("a count of bytes", 10) if at >= 4 else 0
    inside = max(count - outside // element_bytes, 0)
    if rest[at] == _BULK_LIST:
        listed = sum(word.startswith("0x") for word in words.rest)
        addresses = tuple(words.address() for _ in range(count if listed >= count else inside))
    else:
        tail = [word in ("val", "noval") for word in words.rest]
        numbers = len(tail) - (tail.index(True) + 1 if any(tail) else 0)
        count = count if numbers > count else inside  # two immediates follow the deltas
        what = f"one of {count - 1} address deltas"
        addresses = _accumulated(base, [words.offset(what) for _ in range(count - 1)])[:count]
    if not addresses or not addresses[0]:  # the tracer loses the address of a lone element
        return 0, ()
    starts = np.array(addresses)
    steps = (*range(0, element_bytes, SECTOR_BYTES), element_bytes - 1)
    sectors = np.unique(np.add.outer(starts, steps) // SECTOR_BYTES)
    return addresses[0], tuple(sectors.tolist())


def _bulk_mode_index(rest: list[str]) -> int:
    if rest[:1] in ([_BULK_LIST], [_BULK_DELTAS]):
        return 0
    start = rest[: _BULK_FIELDS + 2]
    for index, (word, after) in enumerate(itertools.pairwise(start)):
        if word == _BULK_DELTAS and after.startswith("0x"):
            return index
    modes = [index for index in (4, 5, 1, 2, 3) if start[index : index + 1] == [_BULK_LIST]]
    if not modes:
        raise ValueError("the bulk copy has no address mode 3 or 4")
    return modes[0]


def _lane_bytes(modifiers: list[str]) -> int:
    """From the opcode, as in Accel-Sim: some tracers get the width field wrong."""
    for modifier in modifiers:
        if bits := re.fullmatch(r"[usf]?(8|16|32|64|128|256)", modifier):
            return int(bits[1]) // 8
    return 4


class _Words:
    def __init__(self, words: list[str]) -> None:
        self.rest = words[::-1]

    def take(self, what: str) -> str:
        if not self.rest:
            raise ValueError(f"the line ends without {what}")
        return self.rest.pop()

    def number(self, what: str, base: int, high: int = _MAX_ADDRESS, low: int = 0) -> int:
        word = self.take(what)
        try:
            if low <= (value := int(word, base)) <= high:
                return value
        except ValueError:
            pass
        raise ValueError(f"{word[:40]!r} is not {what}")

    def address(self) -> int:
        return self.number("a hexadecimal address", 16)

    def offset(self, what: str) -> int:
        return self.number(what, 10, low=-_MAX_ADDRESS)

    def registers(self, role: str) -> frozenset[str]:
        count = self.number(f"a count of {role} registers", 10, 256)
        return frozenset(self.take(f"its {count} {role} registers") for _ in range(count))
