"""Read measured times of collectives: logs of nccl-tests and rccl-tests, or a CSV table."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io import csv_table
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import parse_size

_NAMES = {
    name.replace("-", ""): name for name in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL)
}
_ALIASES = {
    **dict.fromkeys(("size", "size_bytes", "size_b", "message_size"), "bytes"),
    **dict.fromkeys(("time", "latency_us"), "time_us"),
    **dict.fromkeys(("ranks", "num_gpus", "ngpus"), "gpus"),
}
_TIME = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?)"  # a long one has no decimals, and so looks like a root
_RATE = r"(\d+\.\d+|inf|-?nan)"
_COLUMNS = rf"\s+{_TIME}\s+{_RATE}\s+{_RATE}\s+(\S+)"  # time, algbw, busbw, wrong
# A library message may break a row after its out-of-place half, or follow it.
_ROW = re.compile(
    rf"\s*(\d{{1,18}})\s+\d+\s+[a-z]\w*(?:\s+([a-z]\w*))?(?:\s+(-?\d+))?{_COLUMNS}(?:{_COLUMNS})?",
    re.IGNORECASE | re.ASCII,
)
_LIKE_A_ROW = re.compile(r"\d+(\s+\d+(\s|$)|$)|[^#].*\s\d+[.,]\d+\s+\d+[.,]\d+(\s|$)")
_RANK = re.compile(r"(?i)#\s*Rank\s+(\d+)\b.*?\bon\s+(\S+)\s+device\s+\d+\s*(?:\[[^\]]*\])?\s*(.*)")
_TEST = re.compile(r"(?i)#\s*Collective test starting:\s*(\w+)")
_MPI_PREFIX = re.compile(r"^\s*(\[\d+,\d+\]<\w+>:|\d+: )")


class Measurement(NamedTuple):
    collective: str
    gpus: int
    size_bytes: int  # the full buffer
    time_us: float
    nodes: int = 1
    device: str = ""  # the GPU's name, or a table's `machine`
    use: str = ""  # `fit` or `judge`, if the file says


def read_measurements(
    path: PathLike, collective: str | None = None, gpus: int | None = None
) -> list[Measurement]:
    """`collective` and `gpus` fill in what the file does not say."""
    text = read_text(path, limits.TABLE_BYTES)
    if collective and not (collective := _collective_in(named := collective)):
        raise InputError(f"unknown collective {named!r}; choose from {', '.join(_NAMES.values())}")
    if csv_table.find_header(text.split("\n"), ("bytes", "time_us"), _ALIASES):
        found = _read_table(path, text, collective, gpus)
    else:
        found = _read_log(path, text, collective, gpus)
    if not found:
        raise InputError(
            f"{path}: no times of {', '.join(_NAMES.values())}; expected the output of "
            "nccl-tests or rccl-tests, or a CSV file with the columns bytes and time_us"
        )
    return found


def _collective_in(text: str) -> str | None:
    letters = re.sub(r"[^a-z]", "", text.lower()).replace("alltoallv", "")
    return next((name for spelling, name in _NAMES.items() if spelling in letters), None)


def _checked_gpus(gpus: int | None, place: str) -> int:
    if gpus is None:
        raise InputError(f"{place}: the file does not say how many GPUs ran; give --gpus")
    if gpus < 2:
        raise InputError(f"{place}: a collective needs at least 2 GPUs, not {gpus}")
    limits.GPUS.check(gpus, place)
    return gpus


def _read_table(
    path: PathLike, text: str, collective: str | None, gpus: int | None
) -> list[Measurement]:
    found = []
    for row in csv_table.read_table(path, ("bytes", "time_us"), _ALIASES, text=text):
        cells = row.cells
        name = _collective_in(cells.get("collective") or collective or Path(path).name)
        if not name and cells.get("collective"):
            raise InputError(f"{row.place}: unknown collective {cells['collective'][:40]!r}")
        if not name:
            raise InputError(f"{row.place}: no collective is named; give --collective")
        count = _checked_gpus(row.integer("gpus") if cells.get("gpus") else gpus, row.place)
        use, time_us = cells.get("use", "").lower(), row.number("time_us")
        if use not in ("", "fit", "judge"):
            raise InputError(f"{row.place}: use is {use[:40]!r}, not fit or judge")
        if (size_bytes := _size(row)) < 0 or time_us <= 0:
            raise InputError(f"{row.place}: bytes and time_us must be positive")
        if size_bytes:
            found.append(
                Measurement(name, count, size_bytes, time_us, 1, cells.get("machine", ""), use)
            )
    return found


def _size(row: csv_table.Row) -> int:
    try:
        return (
            parse_size(cell)
            if (cell := row.cells["bytes"])[-1:].isalpha()
            else row.integer("bytes")
        )
    except InputError as error:
        raise InputError(f"{row.place}: {str(error).removeprefix(row.place + ': ')}") from None


class _LogRow(NamedTuple):
    size_bytes: int
    time_us: float
    algorithm_rate: float
    bus_rate: float
    operator: str | None
    checks_in_place: bool  # all-to-all cannot


@dataclass
class _Test:
    line: int
    name: str = ""
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    device: str = ""
    has_operator_column: bool = False
    rows: list[_LogRow] = field(default_factory=list)


def _read_log(
    path: PathLike, text: str, collective: str | None, gpus: int | None
) -> list[Measurement]:
    found = []
    for test in _tests(path, text):
        place = f"{path}, line {test.line}"
        if test.name and not _collective_in(test.name):
            warn(f"{place}: {test.name} is not modelled, and is left out")
            continue
        if not test.rows:
            warn(f"{place}: a test with no results is left out")
            continue
        count = _checked_gpus(len(test.hosts) or gpus, place)
        name = _collective_in(test.name) or collective or _infer(test, count, path, place)
        hosts = Counter(test.hosts.values())
        if len(set(hosts.values())) > 1:
            raise InputError(f"{place}: the nodes have different numbers of ranks")
        found += [
            Measurement(name, count, row.size_bytes, row.time_us, len(hosts) or 1, test.device)
            for row in test.rows
        ]
    return found


def _tests(path: PathLike, text: str) -> list[_Test]:
    tests: list[_Test] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = _MPI_PREFIX.sub("", line[:1000]).strip()
        title, rank, row = _TEST.match(line), _RANK.match(line), _ROW.match(line)
        is_heading = line.startswith("#") and "algbw" in line.lower()
        if not (title or rank or row or is_heading):
            if tests and _LIKE_A_ROW.match(line):
                warn(f"{path}, line {number}: a row that is cut short or damaged is left out")
            continue
        if title or not tests or (tests[-1].rows and not row):
            tests.append(_Test(number, title[1] if title else ""))
        test = tests[-1]
        if rank:
            test.hosts[int(rank[1][:9])], test.device = rank[2], rank[3]
        elif is_heading:
            test.has_operator_column = "redop" in line.lower()
        elif row and int(row[1]) and 0 < float(row[4]) < float("inf"):
            checks = str(row[11]).upper() != "N/A" or row[7].upper() == "N/A"
            figures = float(row[4]), float(row[5]), float(row[6])
            test.rows.append(_LogRow(int(row[1]), *figures, row[2] and row[2].lower(), checks))
    return tests


def _infer(test: _Test, gpus: int, path: PathLike, place: str) -> str:
    """Older logs do not name their collective, but each has its own columns and bus factor."""
    row = max(test.rows, key=lambda row: row.algorithm_rate)
    factor = row.bus_rate / row.algorithm_rate * gpus / (gpus - 1) if row.algorithm_rate else 0
    sums = row.operator not in (None, "none")
    if sums and abs(factor - 2) < 0.02:
        return ALL_REDUCE
    if sums and abs(factor - 1) < 0.01:
        return REDUCE_SCATTER
    if abs(factor - 1) < 0.01:
        if not test.has_operator_column:
            return ALL_GATHER
        if row.operator is None or not row.checks_in_place:
            return ALL_TO_ALL
    if name := _collective_in(Path(path).name):
        return name
    raise InputError(f"{place}: the log does not show which collective ran; give --collective")
