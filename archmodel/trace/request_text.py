"""Read request traces in text: DRAMsim3's, Ramulator's and DRAMSys's."""

import itertools
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io import foreign
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.io.text import Block, read_blocks, read_lines
from archmodel.trace import request_formats as formats
from archmodel.trace.request_coordinates import Columns, Coordinates
from archmodel.trace.request_formats import GAP, Format
from archmodel.trace.request_scan import scan
from archmodel.trace.requests import MAX_ADDRESS, MAX_MHZ, READ, RECORD, WRITE, Memory, RequestTrace
from archmodel.units import format_size

_MAX_TITLE_LINES = 10
_HEAD_LINES = 100
_SLOW_BYTES = 4 << 30  # of text, which compression shrinks about eightfold
_NO_REQUEST = re.compile(rf"^(?:{GAP}*(?:(?:#|//).*)?|[ \t]*;.*)$", re.MULTILINE)
_HEADINGS = {"addr": "address", "cycle": "cycle", "time": "cycle"}


def read_requests(
    path: PathLike,
    dram: Memory,
    *,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
) -> RequestTrace:
    """The first request tells the format. The rest is read, and checked, as it streams.

    `player_mhz` and `request_bytes` are what DRAMSys keeps in its player's config.
    """
    try:
        format, first_line = _recognise(path)
    except InputError:
        _refuse_foreign(path)
        raise
    if first_line > 1:  # another tool's heading may pass for a title
        _refuse_foreign(path, first_line - 1)
    if format is not formats.DRAMSYS and (player_mhz, request_bytes) != (None, None):
        raise InputError(
            f"{path}: --player-mhz and --request-bytes are for DRAMSys traces, "
            f"and this is a {format.name} trace"
        )
    if player_mhz is not None and not 1e-3 <= player_mhz <= MAX_MHZ:
        raise InputError(f"--player-mhz is {player_mhz}; it must be from 0.001 to {MAX_MHZ}")
    if request_bytes is not None and request_bytes < 1:
        raise InputError(f"--request-bytes is {request_bytes}; it must be at least 1")
    limits.REQUEST_BYTES.check(request_bytes or 0, "--request-bytes")
    parser = _Parser(path, format, first_line, dram, request_bytes or 0)
    if format is formats.DRAMSYS and not player_mhz:
        warn(f"{path}: cycles are taken as DRAM cycles; give --player-mhz if they are not")
    is_compressed = plain_suffix(path) != Path(path).suffix.lower()
    if (size_bytes := Path(path).stat().st_size) > _SLOW_BYTES // (8 if is_compressed else 1):
        warn(f"{path}: a trace of {format_size(size_bytes)} takes minutes to read")
    if format is formats.RAMULATOR_CPU:
        warn(
            f"{path}: read as a Ramulator CPU trace (a list of GEMMs needs the header `M,N,K`); "
            "no processor is modelled, so the requests follow each other without a gap"
        )
    return RequestTrace(Path(path).name, format.name, parser.records, player_mhz or None)


def _refuse_foreign(path: PathLike, lines: int = _HEAD_LINES) -> None:
    with warnings.catch_warnings(action="ignore"):  # they have been given
        head = [line for _, line in itertools.islice(read_lines(path), lines)]
    foreign.refuse_text(path, "\n".join(head))


def _recognise(path: PathLike) -> tuple[Format, int]:
    """The format and the line of the first request. Lines of words above it are a title."""
    content = ((n, line) for n, line in read_lines(path) if not _NO_REQUEST.fullmatch(line))
    titles: list[tuple[int, str]] = []
    for number, line in itertools.islice(content, _MAX_TITLE_LINES + 1):
        if _is_title(line):
            titles.append((number, line))
            continue
        format = next((f for f in formats.FORMATS if f.line.fullmatch(line.lower())), None)
        if not format:
            # The next request shows what this one was meant to be; else the nearest grammar does.
            _, after = next(content, (0, ""))
            meant = [f for f in formats.FORMATS if f.line.fullmatch(after.lower())]
            nearest = max(meant or formats.FORMATS, key=lambda f: f.fault(line)[0])
            raise _bad_line(path, number, line, nearest)
        if format is formats.RAMULATOR_CPU and re.search(r"\d\W*[,;]\W*\d", line.split("#")[0]):
            raise InputError(
                f"{path}, line {number}: bare numbers may be GEMMs, which need the header `M,N,K`, "
                "or a Ramulator CPU trace, which needs spaces between them"
            )
        if titles:
            _check_headings(path, *titles[-1], format)
            warn(f"{path}, line {', '.join(str(n) for n, _ in titles)}: skipped as a title")
        return format, number
    if not titles:
        raise InputError(f"{path}: the file is empty, or holds only comments")
    raise InputError(
        f"{path}, line {titles[0][0]}: {titles[0][1].strip()[:40]!r} starts no known trace; "
        f"a request is `{formats.DRAMSIM3.usage}`, and a list of GEMMs has the header `M,N,K`"
    )


def _is_title(line: str) -> bool:
    """Words, and not a request with a slip in it."""
    first, *rest = words = re.findall(r"[^\s,;]+", line.lower()) or [""]
    if re.match(r"[-+\"']?(\d|[0-9a-f]{5,}$)", first):
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d.*", first))  # a date
    has_op = any(word in formats.OPS for word in words[:2])
    return not (has_op and any(re.match(r"[-+]?\d", word) for word in rest))


def _check_headings(path: PathLike, number: int, line: str, format: Format) -> None:
    found = [_HEADINGS[word] for word in re.findall("|".join(_HEADINGS), line.lower())]
    expected = [field.name for field in format.fields if field.name in found]
    if len(found) == len(expected) and found != expected:
        raise InputError(f"{path}, line {number}: the columns must be `{format.usage}`")


def _bad_line(path: PathLike, number: int, line: str, format: Format) -> InputError:
    return InputError(f"{path}, line {number}: {format.fault(line)[1]}; expected `{format.usage}`")


class _Parser:
    """Turns a block of lines at a time into records."""

    def __init__(
        self, path: PathLike, format: Format, first_line: int, dram: Memory, request_bytes: int
    ) -> None:
        self.path, self.format, self.first_line = path, format, first_line
        self.dram, self.request_bytes = dram, request_bytes
        self._block = Block(1, "\n")
        self._warned: set[str] = set()

    def records(self) -> Iterator[NDArray[np.void]]:
        cycle = 0
        coordinates = self._coordinates if self.format in formats.RAMULATOR2_COORDINATES else None
        for columns in self._blocks():
            if self.format is formats.DRAMSYS:
                self._add_lengths(columns)
                if plain_suffix(self.path) == ".rstl":  # each time is a gap after the last
                    columns["cycle"] = cycle + np.cumsum(columns["cycle"])
                    self._limit(columns["cycle"], limits.REQUEST_CYCLES)
                    cycle = int(columns["cycle"][-1])
            elif self.format is formats.RAMULATOR_CPU:
                columns = _with_write_backs(columns)
            elif coordinates:
                usage = f"`{self.format.usage}`{coordinates.remarks()}"
                self._note("levels", 0, f"read as HBM coordinates, {usage}")
                columns["address"] = coordinates.addresses(columns, self._refuse)
            records = np.zeros(len(columns["op"]), RECORD)
            for name in columns.keys() & set(RECORD.names or ()):
                records[name] = columns[name]
            yield records

    def _blocks(self) -> Iterator[Columns]:
        for block in read_blocks(self.path):
            title_lines = max(self.first_line - block.first_line, 0)
            *titles, text = block.text.split("\n", title_lines)
            self._block = Block(block.first_line + len(titles), text)
            if text and (columns := self._columns()):
                yield columns

    def _columns(self) -> Columns:
        columns = scan(self._block.text.lower(), self.format) or self._match_lines()
        if "cycle" in columns:
            self._limit(columns["cycle"], limits.REQUEST_CYCLES)
        return columns

    def _match_lines(self) -> Columns:
        text = self._block.text[:-1].lower()
        rows, lines = self.format.line.findall(text), text.count("\n") + 1
        if len(rows) < lines and len(rows) + len(_NO_REQUEST.findall(text)) != lines:
            for number, line in self._block.lines():
                if not (self.format.line.fullmatch(line.lower()) or _NO_REQUEST.fullmatch(line)):
                    raise _bad_line(self.path, number, line, self.format)
        columns = {}
        for field, words in zip(self.format.fields, zip(*rows, strict=True), strict=False):
            values = list(map(field.read, words))
            if (largest := max(values)) > MAX_ADDRESS:
                place = self._place(values.index(largest))
                raise InputError(f"{place}: the {field.name} is too large for 63 bits")
            columns[field.name] = np.array(values, np.int64)
            if field is formats.HEX_ADDRESS and largest > 9 and "".join(words).isdecimal():
                self._note("hex", 0, f"addresses are hexadecimal in a {self.format.name} trace")
        return columns

    def _add_lengths(self, columns: Columns) -> None:
        size, data = columns["size_bytes"], columns["data_bytes"]
        self._limit(size, limits.REQUEST_BYTES)
        size[size == 0] = self.request_bytes
        if (unstated := size == 0).any():
            advice = "a request without a length is one burst; give --request-bytes if it is not"
            self._note("length", int(unstated.argmax()), advice)
        if (differs := (size > 0) & (data > 0) & (data != size)).any():
            row = int(differs.argmax())
            fact = f"{data[row]} bytes of data, but a length of {size[row]}; the length counts"
            self._note("data", row, fact)

    @cached_property
    def _coordinates(self) -> Coordinates:
        if self.dram.address_hash != "none":
            raise InputError(
                f"{self.path}, line {self.first_line}: these are DRAM coordinates, not addresses, "
                "and the machine's hash would move them; add --set dram.address_hash=none"
            )
        largest = {field.name: 0 for field in self.format.fields[1:]}
        for columns in self._blocks():
            largest = {name: max(most, int(columns[name].max())) for name, most in largest.items()}
        return Coordinates(self.dram, largest)

    def _limit(self, values: NDArray[np.int64], limit: limits.Limit) -> None:
        if (over := values > limit.most).any():
            limit.check(int(values[over][0]), self._place(int(over.argmax())))

    def _refuse(self, bad: NDArray[np.bool_], cause: str) -> None:
        if bad.any():
            raise InputError(f"{self._place(int(bad.argmax()))}: {cause}")

    def _note(self, topic: str, row: int, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(f"{self._place(row)}: {message}")

    def _place(self, row: int) -> str:
        """Where the block's request number `row` stands."""
        lines = (n for n, line in self._block.lines() if not _NO_REQUEST.fullmatch(line))
        return f"{self.path}, line {next(itertools.islice(lines, row, None))}"


def _with_write_backs(columns: Columns) -> Columns:
    """A read for each line, and after it the write-back that the line may name."""
    address = np.column_stack([columns["address"], columns["write_back"]]).ravel()
    op = np.tile([READ, WRITE], len(address) // 2)
    return {"address": address[address >= 0], "op": op[address >= 0]}
