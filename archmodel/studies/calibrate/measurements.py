"""Read measured times of collectives: what nccl-tests and rccl-tests write, or a CSV table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io import csv_table, foreign
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.machine.collective import MULTIMEM
from archmodel.studies.calibrate import perf_report, perf_test
from archmodel.studies.calibrate.perf_log import read_log
from archmodel.studies.calibrate.perf_test import PerfTest, UnusableError, program_in
from archmodel.studies.collective import STANDARD
from archmodel.units import parse_size

_COLUMNS = ("bytes", "time_us")
_ALIASES = {
    **dict.fromkeys(("size", "size_bytes", "size_b", "message_size"), "bytes"),
    **dict.fromkeys(("time", "latency_us"), "time_us"),
    **dict.fromkeys(("ranks", "num_gpus", "ngpus"), "gpus"),
    **dict.fromkeys(("num_nodes", "nnodes"), "nodes"),
}


class Measurement(NamedTuple):
    collective: str
    gpus: int
    size_bytes: int  # the full buffer
    time_us: float
    nodes: int = 1
    device: str = ""  # the GPU's name, or a table's `machine`
    use: str = ""  # `fit`, `judge` or `report`, if the file says
    states_nodes: bool = False
    settings: tuple[tuple[str, Any], ...] = ()  # config keys that describe this one test


def read_measurements(
    path: PathLike, collective: str | None = None, gpus: int | None = None
) -> list[Measurement]:
    """`collective` and `gpus` fill in what the file does not say."""
    if collective and (program_in(collective) or "") not in STANDARD:
        raise InputError(f"unknown collective {collective!r}; choose from {', '.join(STANDARD)}")
    collective = program_in(collective or "")
    text = read_text(path, limits.TABLE_BYTES)
    lines = text.split("\n")
    if perf_report.is_json(path, text):
        tests = perf_report.read_json_report(path, text)
    else:
        tests = perf_report.read_csv_report(path, lines) or read_log(path, text)
    if tests:
        found = _from_tests(tests, Path(path).name, collective, gpus)
    elif header := csv_table.find_header(lines, _COLUMNS, _ALIASES):
        rows = csv_table.read_rows(path, lines, header)
        points = (_from_row(row, Path(path).name, collective, gpus) for row in rows)
        found = [point for point in points if point.size_bytes]
    else:
        foreign.refuse_text(path, text)
        found = []
    if not found:
        raise InputError(
            f"{path}: no times of {', '.join(STANDARD)}; expected the output of "
            "nccl-tests or rccl-tests, or a CSV file with the columns bytes and time_us"
        )
    for name, given in (("collective", collective), ("gpus", gpus)):
        if given and all(getattr(point, name) != given for point in found):
            warn(f"{path}: --{name} {given} is not used, because the file says otherwise")
    return found


def _from_tests(
    tests: Sequence[PerfTest], file_name: str, collective: str | None, gpus: int | None
) -> list[Measurement]:
    found, left_out = [], []
    for test in tests:
        try:
            found += _from_test(test, file_name, collective, gpus)
        except UnusableError as error:
            left_out.append(error)
    if not found:
        raise InputError(str(left_out[0]))
    for cause in left_out:
        warn(f"left out: {cause}")
    return found


def _from_test(
    test: PerfTest, file_name: str, collective: str | None, gpus: int | None
) -> list[Measurement]:
    if program_in(test.program) not in (None, *STANDARD):
        raise UnusableError(f"{test.place}: {test.program[:40]} is not modelled")
    if test.unusable or not test.timings:
        raise UnusableError(f"{test.place}: {test.unusable or 'the test has no results'}")
    count, nodes = perf_test.communicator(test)
    if count == 1:
        raise UnusableError(f"{test.place}: a collective needs at least 2 GPUs, not 1")
    count = _checked_gpus(count or gpus, nodes, test.place)
    name = perf_test.collective_of(test, count, collective, file_name)
    perf_test.warn_of_caveats(test)
    return [
        Measurement(name, count, *timing[:2], nodes or 1, test.device, "", nodes is not None)
        for timing in test.timings
    ]


def _checked_gpus(gpus: int | None, nodes: int | None, place: str) -> int:
    if gpus is None:
        raise InputError(f"{place}: the file does not say how many GPUs ran; give --gpus")
    if gpus < 2:
        raise InputError(f"{place}: a collective needs at least 2 GPUs, not {gpus}")
    limits.GPUS.check(gpus, place)
    if nodes is not None and (nodes < 1 or gpus % nodes):
        raise InputError(f"{place}: {gpus} GPUs do not make {nodes} equal nodes")
    return gpus


def _from_row(
    row: csv_table.Row, file_name: str, collective: str | None, gpus: int | None
) -> Measurement:
    cells = row.cells
    name = program_in(cells.get("collective") or collective or file_name) or ""
    if name not in STANDARD and cells.get("collective"):
        raise InputError(f"{row.place}: unknown collective {cells['collective'][:40]!r}")
    if name not in STANDARD:
        raise InputError(f"{row.place}: no collective is named; give --collective")
    nodes = row.integer("nodes") if cells.get("nodes") else None
    count = _checked_gpus(row.integer("gpus") if cells.get("gpus") else gpus, nodes, row.place)
    use, time_us = cells.get("use", "").lower(), row.number("time_us")
    if use not in ("", "fit", "judge", "report"):
        raise InputError(f"{row.place}: use is {use[:40]!r}, not fit, judge or report")
    if (size_bytes := _size(row)) < 0 or time_us <= 0:
        raise InputError(f"{row.place}: bytes and time_us must be positive")
    device = cells.get("machine", "")
    point = Measurement(name, count, size_bytes, time_us, nodes or 1, device, use, bool(nodes))
    return point._replace(settings=tuple(_settings(row)))


def _settings(row: csv_table.Row) -> Iterator[tuple[str, Any]]:
    if library := row.cells.get("library", "").lower():
        if library not in ("nccl", "rccl", MULTIMEM):
            raise InputError(f"{row.place}: library is {library[:40]!r}, not nccl or multimem")
        yield "collective.library", MULTIMEM if library == MULTIMEM else "nccl"
    for column, key, read in (
        ("channels", "collective.channels", row.integer),
        ("card_gb_per_s", "nodes.gb_per_s", row.number),
    ):
        if row.cells.get(column):
            if (value := read(column)) <= 0:
                raise InputError(f"{row.place}: {column} must be positive")
            yield key, value


def _size(row: csv_table.Row) -> int:
    try:
        return (
            parse_size(cell)
            if (cell := row.cells["bytes"])[-1:].isalpha()
            else row.integer("bytes")
        )
    except InputError as error:
        raise InputError(f"{row.place}: {str(error).removeprefix(row.place + ': ')}") from None
