"""A `.traceg` file as a kernel: thread blocks become workgroups, and warps wavefronts.

A warp's instructions are cut into steps: loads, then whatever uses them, then stores. Step i of a
workgroup is step i of all its warps.
"""

import itertools
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io.paths import PathLike
from archmodel.io.text import read_lines
from archmodel.trace.accelsim.instructions import Dialect, Instruction, parse
from archmodel.trace.checks import MAX_ROWS, MAX_WAVEFRONTS
from archmodel.trace.model import ACCESS, LOAD, PAGE_BYTES, STEP, STORE, Kernel

SECTOR_BYTES = 32  # what a warp's accesses coalesce to

_WINDOW_BYTES = 16 << 20  # of generic addresses that mean shared memory, and likewise local
_STEP_WORDS, _ACCESS_WORDS = STEP.itemsize // 8, ACCESS.itemsize // 8
_NEWEST_VERSION = 6
_ATOMIC = (LOAD, STORE)
_GLOBAL = {"ldg": (LOAD,), "ldgsts": (LOAD,), "stg": (STORE,), "atomg": _ATOMIC, "redg": _ATOMIC}
_GENERIC = {"ld": (LOAD,), "st": (STORE,), "atom": _ATOMIC, "red": _ATOMIC}
_ON_CHIP = {"lds", "sts", "ldsm", "stsm", "atoms", "ldc", "uldc"}
_WAITS_FOR_ALL_LOADS = {"bar", "depbar"}


@dataclass
class _Step:
    flops: int = 0
    accesses: list[tuple[int, ...]] = field(default_factory=list)  # ACCESS rows without `step`


def read_traceg(path: PathLike, room: int = MAX_ROWS) -> tuple[Kernel, Counter[str]]:
    """The kernel, on its virtual addresses, and counts of what the file holds."""
    reader = _Reader(path, room)
    return reader.read(), reader.counts


class _Reader:
    def __init__(self, path: PathLike, room: int) -> None:
        self.path, self.room = path, room
        self.counts = Counter[str]()
        self._lines = self._content()
        self._number, self._line = 0, ""  # the line at hand; empty at the end of the file
        self._unsimulated = Counter[str]()
        self._advance()
        self._header = self._read_header()
        version = float(self._setting("accelsim tracer version", r"\d{1,3}(\.\d+)?", "0"))
        if version >= _NEWEST_VERSION + 1:
            warn(f"{path}: tracer version {version:g} is read as version {_NEWEST_VERSION}")
        self._dialect = Dialect.of(version, self._setting("enable lineinfo", "[01]", "0") == "1")
        self._windows = {
            name: base
            for name, key in (("lds", "shmem base_addr"), ("ldl", "local mem base_addr"))
            if (base := int(self._setting(key, "(0x)?[0-9a-f]{1,16}", "0"), 16))
        }

    def read(self) -> Kernel:
        steps, accesses = array("q"), array("q")
        while self._line:
            for step in self._read_block():
                index = len(steps) // _STEP_WORDS
                steps.extend((self.counts["blocks"], step.flops, 1))
                for access in step.accesses:
                    accesses.extend((index, *access))
            self.counts["blocks"] += 1
            self._check_room(max(len(accesses) // _ACCESS_WORDS, len(steps) // _STEP_WORDS))
        if not steps:
            raise InputError(f"{self.path}: there is no thread block after the header")
        self._report()
        name = self._header.get("kernel name", (0, "kernel"))[1]
        return Kernel(name, np.frombuffer(steps, STEP), np.frombuffer(accesses, ACCESS))

    def _read_header(self) -> dict[str, tuple[int, str]]:
        header: dict[str, tuple[int, str]] = {}
        while self._line and self._line.lower() != "#begin_tb":
            limits.HEADER_LINES.check(self._number, self.path)
            key, equals, value = self._line.partition("=")
            if key[:1] == "-" and equals:
                header[" ".join(key[1:].lower().split())] = self._number, value.strip()
            elif not header:
                warn(f"{self.path}, line {self._number}: skipped as a title")
            else:
                self._fail(
                    "expected `-key = value` or `#BEGIN_TB`; a raw .trace file must first go "
                    "through Accel-Sim's post-traces-processing"
                )
            self._advance()
        return header

    def _setting(self, key: str, pattern: str, default: str) -> str:
        number, value = self._header.get(key, (0, default))
        if not re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
            raise InputError(f"{self.path}, line {number}: {value[:40]!r} is not a valid {key}")
        return value

    def _read_block(self) -> list[_Step]:
        self._expect("#begin_tb", "#BEGIN_TB")
        self._expect(r"thread\s+block\s*=\s*\d+\s*,\s*\d+\s*,\s*\d+", "thread block = X,Y,Z")
        steps = [_Step()]
        while self._line.lower() != "#end_tb":
            number = self._number
            warp = int(self._expect(r"warp\s*=\s*(\d{1,9})", "warp = N` or `#END_TB")[1])
            if warp >= MAX_WAVEFRONTS:
                self._fail(f"a block has at most {MAX_WAVEFRONTS} warps", number)
            count = int(self._expect(r"insts\s*=\s*(\d{1,12})", "insts = N")[1])
            self._add_warp(steps, warp, self._instructions(count))
            self.counts.update(warps=1, instructions=count)
        self._advance()
        return steps

    def _instructions(self, count: int) -> Iterator[Instruction]:
        for index in range(count):
            if not self._line or "=" in self._line or self._line[0] == "#":
                self._fail(f"the warp ends after {index} of its {count} instructions")
            try:
                instruction = parse(self._line.lower(), self._dialect)
            except ValueError as error:
                self._fail(str(error))
            yield instruction
            self._advance()

    def _add_warp(self, steps: list[_Step], warp: int, instructions: Iterator[Instruction]) -> None:
        index, loading, waited = 0, set[str](), False
        for instruction in instructions:
            if instruction.name in _WAITS_FOR_ALL_LOADS or loading & instruction.sources:
                waited = True
            steps[index].flops += instruction.flops
            for op in self._ops(instruction):
                if op == LOAD and waited:
                    index, loading, waited = index + 1, set(), False
                    if index == len(steps):
                        steps.append(_Step())
                        self._check_room(len(steps))
                loading |= instruction.destinations
                waited |= op == STORE
                sectors = _sectors(instruction)
                steps[index].accesses += ((warp, op, *shape, 0) for shape in _shapes(sectors))
                self.counts["loads" if op == LOAD else "stores"] += 1
                self.counts["sectors read" if op == LOAD else "sectors written"] += len(sectors)

    def _ops(self, instruction: Instruction) -> tuple[int, ...]:
        """What the instruction does to global memory."""
        if not instruction.addresses:
            return ()
        name, address = instruction.name, instruction.addresses[0]
        if name in _GENERIC:
            inside = (n for n, base in self._windows.items() if 0 <= address - base < _WINDOW_BYTES)
            name = next(inside, name)
        ops = _GLOBAL.get(name) or _GENERIC.get(name, ())
        if not ops and name not in _ON_CHIP:
            self._unsimulated["local memory" if name in ("ldl", "stl") else name.upper()[:20]] += 1
        if ops == _ATOMIC:
            self.counts["atomics"] += 1
        return ops

    def _report(self) -> None:
        grid = self._setting("grid dim", r"\(?\s*\d{1,10}(\s*,\s*\d{1,10}){0,2}\s*\)?", "0")
        stated, found = math.prod(map(int, re.findall(r"\d+", grid))), self.counts["blocks"]
        if stated not in (0, found):
            warn(f"{self.path}: the grid has {stated} blocks, but the file holds {found}")
        if self._unsimulated:
            kinds = ", ".join(f"{name} ({count})" for name, count in self._unsimulated.items())
            warn(f"{self.path}: memory instructions that are not simulated: {kinds}")
        if self.counts["atomics"]:
            warn(f"{self.path}: {self.counts['atomics']} atomics run as a load and a store each")

    def _content(self) -> Iterator[tuple[int, str]]:
        for number, line in read_lines(self.path):
            line = line.strip()
            if "#" in line:
                marker = re.match(r"#(begin|end)_tb\b", line, re.IGNORECASE)
                line = marker[0] if marker else line.partition("#")[0].rstrip()
            if line:
                yield number, line

    def _advance(self) -> None:
        self._number, self._line = next(self._lines, (self._number, ""))

    def _expect(self, pattern: str, usage: str) -> re.Match[str]:
        match = re.fullmatch(pattern, self._line, re.ASCII | re.IGNORECASE)
        if not match:
            found = repr(self._line[:40]) if self._line else "the end of the file"
            self._fail(f"expected `{usage}`, and found {found}")
        self._advance()
        return match

    def _check_room(self, rows: int) -> None:
        if rows > self.room:
            self._fail(f"the limit for a trace is {MAX_ROWS:,} accesses; trace fewer kernels")

    def _fail(self, cause: str, number: int | None = None) -> NoReturn:
        raise InputError(f"{self.path}, line {number or self._number}: {cause}") from None


def _sectors(instruction: Instruction) -> list[int]:
    """The distinct sectors that the lanes touch. No lane is wider than a sector."""
    ends = (0, instruction.lane_bytes - 1)
    return sorted({(a + end) // SECTOR_BYTES for a in instruction.addresses for end in ends})


def _shapes(sectors: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """Few (address, row_bytes, rows, row_stride) that cover the sectors, each within a page."""
    for _, page in itertools.groupby(sectors, lambda sector: sector * SECTOR_BYTES // PAGE_BYTES):
        starts: list[int] = []
        sizes: list[int] = []
        for sector in page:
            if starts and starts[-1] + sizes[-1] == sector * SECTOR_BYTES:
                sizes[-1] += SECTOR_BYTES
            else:
                starts.append(sector * SECTOR_BYTES)
                sizes.append(SECTOR_BYTES)
        strides = {later - earlier for earlier, later in itertools.pairwise(starts)}
        if len(strides) == len(set(sizes)) == 1:
            yield starts[0], sizes[0], len(starts), strides.pop()
        else:
            yield from ((start, size, 1, 0) for start, size in zip(starts, sizes, strict=True))
