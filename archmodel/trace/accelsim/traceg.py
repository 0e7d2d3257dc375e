"""A `.traceg` file as a kernel: thread blocks become workgroups, and warps wavefronts."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from archmodel import limits
from archmodel.errors import InputError, place, warn
from archmodel.io.paths import PathLike
from archmodel.io.text import read_lines
from archmodel.trace.accelsim.clusters import clustered
from archmodel.trace.accelsim.instructions import BULK_COPIES, Dialect, Instruction, parse
from archmodel.trace.accelsim.matrix import RATES
from archmodel.trace.accelsim.steps import Step, Warp, merged
from archmodel.trace.checks import MAX_ROWS, MAX_WAVEFRONTS
from archmodel.trace.model import ACCESS, LOAD, STEP, STORE, Kernel

_WINDOW_BYTES = 16 << 20  # of generic addresses that mean shared memory, and likewise local
_ACCESS_WORDS = ACCESS.itemsize // 8
_NO_FLOPS = Counter[str]()
_NEWEST_VERSION = 6
_FIRST_WITH_FP8 = 89  # a compute capability
_ATOMIC = (LOAD, STORE)
_GLOBAL = {
    **dict.fromkeys(("ldg", "ldgsts", "utmaldg", "ublkcp"), (LOAD,)),
    **dict.fromkeys(("stg", "utmastg"), (STORE,)),
    **dict.fromkeys(("atomg", "redg", "utmaredg", "ublkred"), _ATOMIC),
}
_GENERIC = {"ld": (LOAD,), "st": (STORE,), "atom": _ATOMIC, "red": _ATOMIC}
_SHARED = {"lds", "sts", "ldsm", "stsm", "atoms", "stas", "redas", "syncs", "arrives"}
_ON_CHIP = {*_SHARED, "ldc", "ldcu", "uldc", "ldtm", "sttm"}
_CLUSTER_LINE = re.compile(
    r"cluster\s+(id|cta|rank)\s*=\s*(\d{1,10}(\s*,\s*\d{1,10})*)", re.IGNORECASE | re.ASCII
)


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
        self._cluster_ids: list[object] = []
        self._has_clusters = False  # a plain launch has the lines too, with every rank 0
        self._tail_words: int | None = None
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
        steps, accesses, flops = array("q"), array("q"), list[Counter[str]]()
        while self._line:
            for step in self._read_block():
                steps.extend((self.counts["blocks"], 0, 1))
                for access in step.accesses:
                    accesses.extend((len(flops), *access))
                flops.append(step.flops or _NO_FLOPS)
            self.counts["blocks"] += 1
            self._check_room(max(len(accesses) // _ACCESS_WORDS, len(flops)))
        if not steps:
            raise InputError(f"{self.path}: there is no thread block after the header")
        self._report()
        name = self._header.get("kernel name", (0, "kernel"))[1]
        table = np.frombuffer(steps, STEP)
        dtype, table["flops"] = self._in_one_type(flops)
        kernel = Kernel(name, table, np.frombuffer(accesses, ACCESS), dtype)
        with place(self.path):
            return clustered(kernel, self._cluster_ids) if self._has_clusters else kernel

    def _in_one_type(self, flops: Sequence[Counter[str]]) -> tuple[str, list[int]]:
        """The kernel's type, and each step's FLOPs in it that would take as long as its own."""
        total = Counter[str]()
        for step in filter(None, flops):
            total.update(step)
        dtype = RATES[max(total, key=total.__getitem__, default="fp16")].dtype
        if (
            dtype == "fp8"
            and 0 < int(self._setting("binary version", r"\d{1,4}", "0")) < _FIRST_WITH_FP8
        ):
            dtype = "fp16"  # integers, on a GPU whose fp8 rate is that of a conversion
        weights = {type: RATES[dtype].of_fp16 / RATES[type].of_fp16 for type in +total}
        for type in sorted(weights.keys() - {dtype}):
            warn(
                f"{self.path}: each FLOP in {type} is counted and timed as {weights[type]:g} in "
                f"{dtype}"
            )
        return dtype, [round(sum(n * weights.get(t, 0) for t, n in s.items())) for s in flops]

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

    def _read_block(self) -> list[Step]:
        self._expect("#begin_tb", "#BEGIN_TB")
        self._expect(r"thread\s+block\s*=\s*\d+\s*,\s*\d+\s*,\s*\d+", "thread block = X,Y,Z")
        cluster: dict[str, tuple[int, ...]] = {}
        while found := _CLUSTER_LINE.fullmatch(self._line):
            cluster[found[1].lower()] = tuple(map(int, found[2].split(",")))
            self._advance()
        self._cluster_ids.append(cluster.get("id", self.counts["blocks"]))
        self._has_clusters |= any((*cluster.get("rank", ()), *cluster.get("cta", ())))
        warps = []
        while self._line.lower() != "#end_tb":
            number = self._number
            warp = int(self._expect(r"warp\s*=\s*(\d{1,9})", "warp = N` or `#END_TB")[1])
            if warp >= MAX_WAVEFRONTS:
                self._fail(f"a block has at most {MAX_WAVEFRONTS} warps", number)
            count = int(self._expect(r"insts\s*=\s*(\d{1,12})", "insts = N")[1])
            warps.append(Warp(warp))
            for instruction in self._instructions(count):
                warps[-1].add(instruction, self._ops(instruction))
                self._check_room(len(warps[-1].steps))
            self.counts.update(warps=1, instructions=count)
        self._advance()
        return merged(warps)

    def _instructions(self, count: int) -> Iterator[Instruction]:
        for index in range(count):
            if not self._line or "=" in self._line or self._line[0] == "#":
                self._fail(f"the warp ends after {index} of its {count} instructions")
            try:
                instruction = parse(self._line.lower(), self._dialect)
            except ValueError as error:
                self._fail(str(error))
            self._check_tail(instruction.tail_words)
            yield instruction
            self._advance()

    def _check_tail(self, words: int | None) -> None:
        """A line with an address too few or too many would otherwise pass."""
        if words is None or words == self._tail_words or not self._dialect.immediates:
            return
        allowed = self._dialect.immediates if self._tail_words is None else (self._tail_words,)
        if words not in allowed:
            self._fail(
                f"{words} words end the instruction, where this tracer writes "
                + " or ".join(map(str, allowed))
            )
        self._tail_words = words

    def _ops(self, instruction: Instruction) -> tuple[int, ...]:
        """What the instruction does to global memory. Each is counted."""
        name = instruction.name
        if instruction.matrix and not instruction.matrix.flops:
            self._unsimulated[f"{name.upper()[:20]} without a shape"] += 1
        spaces = "".join(word for word in instruction.modifiers if word in ("g", "s"))
        if name in BULK_COPIES and spaces == "ss":  # between the shared memories of a cluster
            return ()
        if not instruction.sectors:
            if name in BULK_COPIES and instruction.is_active:
                self._unsimulated[f"{name.upper()} without addresses"] += 1
            return ()
        if name in _GENERIC:
            offsets = {n: instruction.address - base for n, base in self._windows.items()}
            name = next((n for n, offset in offsets.items() if 0 <= offset < _WINDOW_BYTES), name)
        elif (name, spaces) == ("ublkcp", "gs"):  # the destination comes first
            name = "stg"
        ops = _GLOBAL.get(name) or _GENERIC.get(name, ())
        if not ops and name not in _ON_CHIP:
            self._unsimulated["local memory" if name in ("ldl", "stl") else name.upper()[:20]] += 1
        if ops == _ATOMIC:
            self.counts["atomics"] += 1
        for op in ops:
            self.counts["loads" if op == LOAD else "stores"] += 1
            verb = "read" if op == LOAD else "written"
            self.counts[f"sectors {verb}"] += len(instruction.sectors)
        return ops

    def _report(self) -> None:
        grid = self._setting("grid dim", r"\(?\s*\d{1,10}(\s*,\s*\d{1,10}){0,2}\s*\)?", "0")
        stated, found = math.prod(map(int, re.findall(r"\d+", grid))), self.counts["blocks"]
        if stated not in (0, found):
            warn(f"{self.path}: the grid has {stated} blocks, but the file holds {found}")
        if self._unsimulated:
            kinds = ", ".join(f"{name} ({count})" for name, count in self._unsimulated.items())
            warn(f"{self.path}: instructions that are not simulated: {kinds}")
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
