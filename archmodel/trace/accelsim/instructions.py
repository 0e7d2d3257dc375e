"""One line of a `.traceg` file: an instruction of one warp."""

import itertools
import math
import re
from functools import lru_cache
from typing import NamedTuple

WARP_LANES = 32
_MAX_ADDRESS = (1 << 63) - 1024
_WARPS_PER_WARPGROUP = 4
_VOLTA_STEP_FLOPS = 2 * 8 * 8 * 4  # one step of the four that make an fp32 HMMA.884


class Dialect(NamedTuple):
    """What a tracer version writes around the part that all versions share."""

    prefix_words: int
    tail_words: int | None  # None if it varies

    @classmethod
    def of(cls, version: float, line_info: bool) -> "Dialect":
        return cls(4 * (version < 3) + line_info, None if version >= 6 else int(version >= 5))


class Instruction(NamedTuple):
    name: str  # the opcode without its modifiers, in lower case
    destinations: frozenset[str]
    sources: frozenset[str]
    flops: int  # on the matrix units
    lane_bytes: int
    addresses: tuple[int, ...]  # one for each active lane, if it accesses memory


@lru_cache(maxsize=1 << 14)  # warps repeat each other's lines
def parse(line: str, dialect: Dialect) -> Instruction:
    """Raises ValueError with the cause."""
    words = _Words(line.split()[dialect.prefix_words :])
    words.number("a program counter", 16)
    lanes = words.number("a mask of 32 lanes", 16, (1 << WARP_LANES) - 1).bit_count()
    destinations = words.registers("destination")
    opcode = words.take("an opcode")
    if not opcode[0].isalpha():
        raise ValueError(f"{opcode[:40]!r} is not an opcode")
    sources = words.registers("source")
    addresses = _addresses(words, lanes) if words.number("a width in bytes", 10, 1 << 20) else ()
    if dialect.tail_words not in (None, len(words.rest)):
        raise ValueError(
            f"{len(words.rest)} words end the instruction, where this tracer version "
            f"writes {dialect.tail_words}"
        )
    name, *modifiers = opcode.split(".")
    flops = _matrix_flops(name, modifiers) if lanes else 0
    return Instruction(name, destinations, sources, flops, _lane_bytes(modifiers), addresses)


def _addresses(words: "_Words", lanes: int) -> tuple[int, ...]:
    mode = words.number("an address mode: 0, 1 or 2", 10, 2)
    if mode == 0:
        return tuple(words.address() for _ in range(lanes))
    base = words.address()
    if mode == 1:
        gaps = [words.offset("a stride")] * (lanes - 1)
    else:
        gaps = [words.offset(f"one of {lanes - 1} address deltas") for _ in range(lanes - 1)]
    addresses = tuple(itertools.accumulate(gaps, initial=base))[:lanes]
    if addresses and not 0 <= min(addresses) <= max(addresses) <= _MAX_ADDRESS:
        raise ValueError("a lane's address is negative, or too large for 63 bits")
    return addresses


def _lane_bytes(modifiers: list[str]) -> int:
    """From the opcode, as in Accel-Sim: some tracers get the width field wrong."""
    for modifier in modifiers:
        if bits := re.fullmatch(r"[usf]?(8|16|32|64|128|256)", modifier):
            return int(bits[1]) // 8
    return 4


def _matrix_flops(name: str, modifiers: list[str]) -> int:
    if not name.endswith("mma"):
        return 0
    if name == "hmma" and "884" in modifiers:
        return _VOLTA_STEP_FLOPS * (1 if "f32" in modifiers else 2)
    for modifier in modifiers:
        if shape := re.fullmatch(r"(\d{1,3})x(\d{1,3})x(\d{1,3})|(16|8)(8)(\d{1,3})", modifier):
            flops = 2 * math.prod(int(side) for side in shape.groups() if side)
            return flops // _WARPS_PER_WARPGROUP if name.endswith("gmma") else flops
    return 0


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
