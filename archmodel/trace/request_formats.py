"""The line grammars of other simulators' request traces."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from archmodel.trace.requests import READ, UPDATE, WRITE

OPS = {
    **dict.fromkeys(("read", "r", "rd", "ld", "load", "p_mem_rd", "p_fetch", "ifetch"), READ),
    **dict.fromkeys(("write", "w", "wr", "st", "store", "p_mem_wr", "boff"), WRITE),
    **dict.fromkeys(("update", "upd"), UPDATE),
}
GAP = r'[ \t\xa0,;"]'  # a spreadsheet saves columns with commas, semicolons or quotes
_INDENT = r'[ \t\xa0"]*'


def _hex(text: str) -> int:
    return int(text, 16)


def _decimal_or_hex(text: str) -> int:
    return int(text, 16 if text.startswith("0x") else 10)


def _optional(read: Callable[[str], int], default: int) -> Callable[[str], int]:
    return lambda text: read(text) if text else default


class Field(NamedTuple):
    """One word of a line, in lower case. `pattern` has one group, which `read` makes a number."""

    name: str
    pattern: str
    expected: str
    read: Callable[[str], int] = int
    optional: bool = False


_OP = Field("op", f"({'|'.join(OPS)})", "READ or WRITE", OPS.__getitem__)
HEX_ADDRESS = Field(
    "address", r"((?:0x)?[0-9a-f]{1,16})", "a hexadecimal address of up to 64 bits", _hex
)
# Ramulator 1 reads a leading zero as octal and Ramulator 2 as decimal, so we take neither.
ADDRESS = Field(
    "address",
    r"(0x[0-9a-f]{1,16}|[1-9]\d{0,18}|0)",
    "an address: decimal without a leading zero, or hexadecimal after 0x",
    _decimal_or_hex,
)
CYCLE = Field("cycle", r"(\d{1,19})", "a cycle: a decimal whole number, from 0")


@dataclass(frozen=True)
class Format:
    name: str
    usage: str
    fields: Sequence[Field]

    @cached_property
    def line(self) -> re.Pattern[str]:
        """Matches each request in a block of lines, with a group for each field."""
        pattern = self.fields[0].pattern
        for before, field in zip(self.fields, self.fields[1:], strict=False):
            gap = f"{GAP}*" if before.pattern.endswith(":") else f"{GAP}+"
            pattern += f"(?:{gap}{field.pattern}){'?' * field.optional}"
        return re.compile(rf"^{_INDENT}{pattern}{GAP}*(?:(?:#|//).*)?$", re.MULTILINE | re.ASCII)

    def fault(self, line: str) -> tuple[int, str]:
        """Why `line` is no request, and how many of its characters were right."""
        rest = line.strip().lstrip('"')
        for index, field in enumerate(self.fields):
            end = "" if field.pattern.endswith(":") else f"(?:{GAP}+|$)"
            if match := re.match(f"{field.pattern}{end}{GAP}*", rest, re.ASCII | re.IGNORECASE):
                rest = rest[match.end() :]
            elif not field.optional or (rest and index == len(self.fields) - 1):
                word = re.split(GAP, rest)[0][:40]
                found = f"{word!r} is not" if rest else "the line ends without"
                return len(line) - len(rest), f"{found} {field.expected}"
        return len(line) - len(rest), f"{rest[:40]!r} follows the request"


DRAMSIM3 = Format("dramsim3", "ADDRESS READ|WRITE CYCLE", (HEX_ADDRESS, _OP, CYCLE))
RAMULATOR = Format(
    "ramulator",
    "ADDRESS R|W",
    (
        HEX_ADDRESS,
        _OP._replace(expected="R or W", read=_optional(OPS.__getitem__, READ), optional=True),
    ),
)
RAMULATOR_CPU = Format(
    "ramulator-cpu",
    "INSTRUCTIONS READ_ADDRESS [WRITE_BACK_ADDRESS]",
    (
        Field("instructions", r"(\d{1,18})", "a count of instructions"),
        ADDRESS,
        ADDRESS._replace(name="write_back", read=_optional(_decimal_or_hex, -1), optional=True),
    ),
)
RAMULATOR2 = Format("ramulator2", "LD|ST ADDRESS", (_OP._replace(expected="LD or ST"), ADDRESS))

LEVELS = {  # of HBM1, HBM2 and HBM3
    5: ("channel", "group", "bank", "row", "column"),
    6: ("channel", "pseudo_channel", "group", "bank", "row", "column"),
    7: ("channel", "pseudo_channel", "stack", "group", "bank", "row", "column"),
}
RAMULATOR2_COORDINATES = [
    Format(
        "ramulator2-coordinates",
        f"R|W {','.join(levels).upper()}",
        (_OP, *(Field(level, r"(\d{1,10})", f"a {level}: a whole number") for level in levels)),
    )
    for levels in LEVELS.values()
]
DRAMSYS = Format(
    "dramsys",
    "CYCLE: [(BYTES)] read|write ADDRESS [DATA]",
    (
        CYCLE._replace(pattern=r"(\d{1,19})[ \t]*:", expected="a cycle and a colon"),
        Field("size_bytes", r"\( *([1-9]\d{0,9}) *\)", "a length", _optional(int, 0), True),
        _OP,
        HEX_ADDRESS,
        Field("data_bytes", "0x([0-9a-f]+)", "data after 0x", lambda data: len(data) // 2, True),
    ),
)

FORMATS = (DRAMSIM3, RAMULATOR, RAMULATOR_CPU, RAMULATOR2, *RAMULATOR2_COORDINATES, DRAMSYS)
