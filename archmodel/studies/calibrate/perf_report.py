"""The files that the tests write on request: nccl-tests' JSON, and rccl-tests' JSON and CSV."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io import csv_table
from archmodel.io.json_file import parse_json
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.studies.calibrate.perf_test import PerfTest, Rank, Timing, fits_bus_rate, program_in

_RCCL_COLUMNS = ("size", "inplace", "time", "algbw", "busbw")
_RCCL_ALIASES = {"in_place": "inplace", "name": "collective"}
_IN_PLACE_ONLY = "only its in-place runs were timed, and they stand in for the out-of-place ones"

_Count = Annotated[int, Field(ge=1, le=1 << 20)]
_Size = Annotated[int, Field(ge=0, lt=1 << 63)]
_Wrong = Annotated[
    float | None, BeforeValidator(lambda value: None if str(value).upper() == "N/A" else value)
]


# Keys are in lower case, and without underscores.
class _Figures(BaseModel):
    time: float = Field(ge=0, allow_inf_nan=False, validation_alias=AliasChoices("time", "cputime"))
    cputime: float | None = None
    algbw: float
    busbw: float
    wrong: _Wrong = Field(None, validation_alias=AliasChoices("wrong", "nwrong"))


class _NcclResult(BaseModel):
    size: _Size
    redop: str = ""
    root: int | None = None
    outofplace: _Figures | None = None
    inplace: _Figures | None = None


class _NcclProcess(BaseModel):
    group: int = 0
    hostname: str
    deviceinfo: str = ""


class _NcclConfig(BaseModel):
    nthreads: _Count
    ngpus: _Count
    devices: list[_NcclProcess]  # only the first rank of each process
    aggregatediterations: int = 1
    blockingcollectives: bool = False


class _NcclReport(BaseModel):
    args: list[str] = []
    config: _NcclConfig
    results: list[_NcclResult]
    outofbounds: dict[str, Any] | None = None


class _RcclRecord(_Figures):
    collective: str = Field("", validation_alias=AliasChoices("collective", "name"))
    size: _Size
    inplace: bool
    redop: str = ""
    gpus: _Count | None = None  # a build without MPI has only this
    ranks: _Count | None = None  # processes
    nodes: _Count | None = None
    rankspernode: _Count | None = None
    gpusperrank: _Count = 1


def is_json(path: PathLike, text: str) -> bool:
    return plain_suffix(path) == ".json" or bool(re.match(r'\s*+\[?\s*+\{\s*+"', text))


def read_json_report(path: PathLike, text: str) -> list[PerfTest]:
    """One object, a list of them, or one on each line."""
    listed = re.sub(r"\}([ \t]*+\n\s*+)(?=\{)", r"},\1", text)
    document = parse_json(f"[{listed}\n]", path, _key)
    items = [item for value in document for item in (value if isinstance(value, list) else [value])]
    places = [f"{path}, record {number}" for number in range(1, len(items) + 1)]
    if all(isinstance(item, dict) and "results" in item for item in items):
        return [_nccl_test(_parsed(_NcclReport, item, path), str(path)) for item in items]
    if not any(isinstance(item, dict) and "busbw" in item for item in items):
        return []
    return _rccl_tests(
        (at, _parsed(_RcclRecord, item, at)) for at, item in zip(places, items, strict=True)
    )


def read_csv_report(path: PathLike, lines: Sequence[str]) -> list[PerfTest]:
    """Nothing, if the table is not one of rccl-tests'."""
    if not (header := csv_table.find_header(lines, _RCCL_COLUMNS, _RCCL_ALIASES)):
        return []
    names = header.columns
    first_row = next((line for line in lines[header.line :] if '"' in line or "." in line), "")
    cells = first_row.strip().rstrip(header.separator).count(header.separator) + 1
    if "ranks" in names and "nodes" not in names and cells == len(list(filter(None, names))) + 1:
        at = names.index("ranks")  # rccl-tests writes the count of nodes, but no heading for it
        header = replace(header, columns=[*names[:at], "nodes", *names[at:]])
    records = []
    for row in csv_table.read_rows(path, lines, header):
        values: dict[str, Any] = {_key(name): cell for name, cell in row.cells.items() if cell}
        if size_bytes := row.integer("size"):
            values |= {name: row.number(name) for name in ("time", "algbw", "busbw")}
            record = _parsed(_RcclRecord, values | {"size": size_bytes}, row.place)
            records.append((row.place, record))
    return _rccl_tests(records)


def _key(name: str) -> str:
    return name.lower().replace("_", "")


_Model = TypeVar("_Model", bound=BaseModel)


def _parsed(model: type[_Model], values: Any, place: object) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "it"
        cause = "should be an object" if fault["type"] == "model_type" else fault["msg"].lower()
        raise InputError(f"{place}: {key}: {cause}") from None


def _timing(size_bytes: int, figures: _Figures, operator: str) -> list[Timing]:
    """Nothing, for a size that is too small to be divided among the ranks."""
    if not (size_bytes and figures.time and math.isfinite(figures.algbw + figures.busbw)):
        return []
    rates = figures.algbw, figures.busbw
    return [Timing(size_bytes, figures.time, *rates, operator.lower(), wrong=figures.wrong)]


def _nccl_test(report: _NcclReport, place: str) -> PerfTest:
    config = report.config
    test = PerfTest(place, PurePath(report.args[0]).name if report.args else "")
    limits.TABLE_LINES.check(len(config.devices) * config.nthreads * config.ngpus, place)
    for process in config.devices:
        for _ in range(config.nthreads * config.ngpus):
            test.ranks[len(test.ranks)] = Rank(process.group, process.hostname)
        test.device = process.deviceinfo
    test.note_settings(aggregated=config.aggregatediterations, blocking=config.blockingcollectives)
    for result in report.results:
        if not (figures := result.outofplace or result.inplace):
            continue
        if not result.outofplace:
            test.caveats.append(_IN_PLACE_ONLY)
        test.note_settings(host_times=figures.cputime is not None)
        in_place = result.inplace or figures
        skips = figures.wrong is not None and in_place.wrong is None
        test.timings += (
            timing._replace(root=result.root, skips_in_place_check=skips)
            for timing in _timing(result.size, figures, result.redop)
        )
    if report.outofbounds is None:
        test.caveats.append("the run broke off before its end")
    elif report.outofbounds.get("count"):
        test.note_failure()
    return test


def _rccl_tests(records: Iterable[tuple[str, _RcclRecord]]) -> list[PerfTest]:
    series: dict[tuple[object, ...], list[tuple[str, _RcclRecord]]] = {}
    for place, r in records:
        key = r.collective, r.gpus, r.ranks, r.nodes, r.rankspernode, r.gpusperrank
        series.setdefault(key, []).append((place, r))
    return [_rccl_test(rows[0][0], [record for _, record in rows]) for rows in series.values()]


def _rccl_test(place: str, records: Sequence[_RcclRecord]) -> PerfTest:
    first = records[0]
    test = PerfTest(place, first.collective)
    if any(record.wrong for record in records):
        test.note_failure()
    if not (chosen := [record for record in records if not record.inplace]):
        test.caveats.append(_IN_PLACE_ONLY)
    for record in chosen or records:
        test.timings += _timing(record.size, record, record.redop)
    if not first.ranks:
        test.gpus, test.nodes = first.gpus, first.nodes or 1
        return test
    # Some versions write the size of the communicator as ranksPerNode, and so the count of split
    # groups as nodes. One node then tells nothing, and the bus factor tells groups from nodes.
    nodes = first.nodes or 1
    test.gpus, test.nodes = first.ranks * first.gpusperrank, nodes if nodes > 1 else None
    name, group_gpus = program_in(test.program) or "", test.gpus // nodes
    if (
        nodes > 1 < group_gpus
        and not fits_bus_rate(test, name, test.gpus)
        and fits_bus_rate(test, name, group_gpus)
    ):
        test.gpus, test.nodes = group_gpus, None
        test.caveats.append(f"by its busbw, {nodes} groups of {group_gpus} GPUs ran side by side")
    return test
