"""Read a CSV table as spreadsheets and people save it."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io.paths import PathLike

_SNIFFER = csv.Sniffer()
_SNIFFER.preferred = ["\t", ";", "|", ",", " "]  # the later, the likelier within a heading
_NOT_BETWEEN_HEADINGS = re.compile(
    r""""[^"]*"|['"]|\([^()]*\)|(?<=[,;|])\s+|(?<!\s)\s++(?=[,;|])"""
)
_HEADER_CHARACTERS = 1 << 16
_HEADER_SEARCH_LINES = 100
_SPELLINGS = {  # of a number, by its decimal mark
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?(e[+-]?\d{{1,2}})?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Row:
    place: str  # "FILE, line N", to start an error with
    cells: dict[str, str]  # by column name; a cell that the line lacks is empty
    decimal_mark: str | None  # the file's, if anything in it tells
    spare: tuple[str, ...] = ()  # cells after those with a heading

    def number(self, column: str) -> float:
        return float(self._value(column, whole=False))

    def integer(self, column: str) -> int:
        return int(self._value(column, whole=True))

    def _value(self, column: str, whole: bool) -> Decimal:
        cell = self.cells[column]
        readings = _readings(cell)
        if len(readings) > 1 and self.decimal_mark:
            readings = {self.decimal_mark: readings[self.decimal_mark]}
        values = {value for value in readings.values() if not whole or value == int(value)}
        if len(values) > 1:
            raise InputError(
                f"{self.place}: {column} is {cell!r}, which may be {min(values)} or {max(values)}; "
                "write it without a thousands separator, and with other than three decimals"
            )
        if not values:
            found = repr(cell[:40]) if cell else "empty"
            raise InputError(f"{self.place}: {column} is {found}, not a {'whole ' * whole}number")
        return values.pop()


def column_name(heading: str) -> str:
    """`Time (µs)` becomes `time_us`."""
    text = unicodedata.normalize("NFKC", heading).casefold().replace("\u03bc", "u")
    return re.sub(r"[\W_]+", "_", text).strip("_")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    columns: list[str]


def find_header(
    lines: Sequence[str], required: Collection[str], aliases: Mapping[str, str] | None = None
) -> Header | None:
    """The first line that names all `required` columns, after `column_name` and `aliases`."""
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES], 1):
        if _is_comment(line):
            continue
        sample = _NOT_BETWEEN_HEADINGS.sub("", line[:_HEADER_CHARACTERS].strip())
        with suppress(csv.Error, InputError):  # a title, or no table at all
            separator = _SNIFFER.sniff(sample, "".join(_SNIFFER.preferred)).delimiter
            _, cells = next(_split([line], separator, "", 0))
            names = [(aliases or {}).get(name, name) for name in map(column_name, cells)]
            if set(required) <= set(names):
                return Header(number, separator, names)
    return None


def read_rows(
    path: PathLike,
    lines: Sequence[str],
    header: Header,
    is_spare: Callable[[str], object] = lambda cell: False,
    limit: limits.Limit = limits.TABLE_LINES,
) -> list[Row]:
    """The rows under `header`. A cell with no heading is an error, unless it `is_spare`."""
    _check_header(path, lines, header)
    limit.check(len(lines) - 1 - header.line, path)
    body = ["" if _is_comment(line) else line for line in lines[header.line :]]
    records = [row for row in _split(body, header.separator, path, header.line) if any(row[1])]
    if not records:
        raise InputError(f"{path}, line {header.line}: the header has no rows under it")
    mark = _decimal_mark({cell for _, cells in records for cell in cells}, header.separator)
    rows = []
    for number, cells in records:
        place, named = f"{path}, line {number}", dict.fromkeys(header.columns, "")
        spare = []
        for index, cell in enumerate(cells):
            if index < len(header.columns) and header.columns[index]:
                named[header.columns[index]] = cell
            elif cell and any(header.columns[:index]):
                if not is_spare(cell):
                    raise InputError(f"{place}: cell {index + 1}, {cell[:40]!r}, has no heading")
                spare.append(cell)
        rows.append(Row(place, named, mark, tuple(spare)))
    return rows


def _check_header(path: PathLike, lines: Sequence[str], header: Header) -> None:
    for name in filter(None, header.columns):
        if header.columns.count(name) > 1:
            raise InputError(f"{path}, line {header.line}: two columns mean {name!r}")
    titles = [
        str(number)
        for number, line in enumerate(lines[: header.line - 1], 1)
        if re.search(r"\w", line) and not _is_comment(line) and not line.startswith("sep=")
    ]
    if titles:
        warn(f"{path}, line {', '.join(titles)}: skipped as a title")


def _is_comment(line: str) -> bool:
    """A `#` and a space, or no separator: `#1,64,64` is a row, and `#,m,n` a header."""
    return re.match(r"\s*(#+(\s|[^,;\t]*$)|//)", line) is not None


def _split(
    lines: Sequence[str], separator: str, path: PathLike, lines_before: int
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, with the number of its last line."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.endswith("\n") for cell in cells[-1:]) and reader.line_num == len(lines):
                raise csv.Error("a quotation mark is never closed")
            cells = [cell.strip() for cell in cells]
            if cells and len(cells) > 1 and re.match(r"#\s", cells[-1]):
                cells.pop()
            yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {lines_before + reader.line_num}: {error}") from None


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark that makes it a number."""
    text = unicodedata.normalize("NFKC", cell) if re.search(r"[\xa0\u202f]", cell) else cell
    return {
        mark: Decimal(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
        for mark, spelling in _SPELLINGS.items()
        if len(text) <= 64 and spelling.fullmatch(text)
    }


def _decimal_mark(cells: Collection[str], separator: str) -> str | None:
    marks = {next(iter(found)) for cell in cells if len(found := _readings(cell)) == 1}
    if len(marks) == 1:
        return marks.pop()
    has_comma = any("," in cell and _readings(cell) for cell in cells)
    return "." if not marks and (separator == "," or (separator != ";" and not has_comma)) else None
