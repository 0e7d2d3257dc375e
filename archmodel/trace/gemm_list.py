"""Read a list of GEMMs from a CSV file: your own, SCALE-Sim's or the CUTLASS profiler's."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from archmodel import limits
from archmodel.errors import InputError, did_you_mean, warn
from archmodel.io.csv_table import Header, Row, find_header, read_rows
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.trace import cutlass, topologies
from archmodel.trace.model import COLLECTIVES, DTYPE_SPELLINGS, NO_COLLECTIVE, collective_named

_GEMM = ("m", "n", "k")
_OPTIONAL = ("name", "batch", "dtype", "collective", "sparsity")
_ALIASES = {
    **topologies.ALIASES,
    **dict.fromkeys(("layer", "layer_name", "l"), "name"),
    **dict.fromkeys(("data_type", "precision"), "dtype"),
    **dict.fromkeys(("batch_size", "batch_count"), "batch"),
}
_NAME_LIKE = ("gemm", "op", "kernel", "id", "label")
# SCALE-Sim lets a row end in its N:M sparsity, or in a note, without a heading for either.
_SPARSITY = re.compile(r"(\d+):(\d+)")
_NOTE = re.compile(r"#.*|[^\w+-]*[^\W\d].*", re.DOTALL)


class ListedGemm(NamedTuple):
    place: str  # "FILE, line N"
    name: str
    shape: tuple[int, int, int]
    batch: int
    dtype: str | None
    collective: str | None  # None if the list has no such column
    kernel: dict[str, Any] | None = None  # what else the row states, as keywords of `make_trace`


def is_gemm_list(head: Sequence[str]) -> bool:
    return _header(head) is not None


def read_gemm_list(path: PathLike) -> list[ListedGemm]:
    lines = read_text(path, limits.TABLE_BYTES).split("\n")
    header = _header(lines)
    if not header:
        raise InputError(f"{path}: no header line names the columns M, N and K")
    if set(cutlass.COLUMNS) <= set(header.columns):
        return _profiled(path, read_rows(path, lines, header))
    is_gemm = set(_GEMM) <= set(header.columns)
    if not is_gemm:
        topologies.name_by_position(path, header)
    sizes = _GEMM if is_gemm else (*topologies.COLUMNS, topologies.STRIDE_ACROSS)
    _name_columns(path, header, {"", *_OPTIONAL, *sizes})

    def is_spare(cell: str) -> object:
        is_stride = cell.isdecimal() and not is_gemm
        return is_stride or _SPARSITY.fullmatch(cell) or _NOTE.fullmatch(cell)

    rows = _layers(read_rows(path, lines, header, is_spare), sizes)
    _warn_of_unread_cells(rows)
    return [_listed(row, index, is_gemm) for index, row in enumerate(rows)]


def _header(lines: Sequence[str]) -> Header | None:
    return find_header(lines, _GEMM, _ALIASES) or topologies.header_in(lines, _ALIASES)


def _name_columns(path: PathLike, header: Header, known: set[str]) -> None:
    columns = header.columns
    if "b" in columns and "a" not in columns and "batch" not in columns:  # else B is the matrix
        columns[columns.index("b")] = "batch"
    if "name" not in columns and columns[0] not in known:
        if columns[0] not in _NAME_LIKE:  # it may be a count, which would be lost
            warn(f"{path}, line {header.line}: the column {columns[0]!r} is taken as names")
        columns[0] = "name"
    if unknown := [column for column in columns if column not in known]:
        warn(f"{path}, line {header.line}: ignored columns: {', '.join(unknown)}")


def _layers(rows: list[Row], sizes: Sequence[str]) -> list[Row]:
    """Without the rows that only name the network below them."""
    layers, titles = list[Row](), list[Row]()
    for row in rows:
        is_title = row.cells.get("name") and not any(map(row.cells.get, sizes))
        (titles if is_title else layers).append(row)
    if not layers:
        raise InputError(f"{rows[0].place}: no row has sizes")
    if titles:
        names = ", ".join(repr(row.cells["name"][:40]) for row in titles[:10]) + ", ..." * (
            len(titles) > 10
        )
        warn(f"{titles[0].place}: rows with a name and no sizes are skipped: {names}")
    return layers


def _warn_of_unread_cells(rows: Sequence[Row]) -> None:
    sparse, noted = [], []
    for row in rows:
        for cell in (row.cells.get("sparsity", ""), *row.spare):
            if ratio := _SPARSITY.fullmatch(cell):
                sparse += [row] * (ratio[1] != ratio[2])
            elif _NOTE.fullmatch(cell):
                noted.append((row, cell))
        if numbers := [cell for cell in row.spare[1:] if cell.isdecimal() and cell != "1"]:
            noted.append((row, numbers[0]))
    if sparse:
        warn(f"{sparse[0].place}: sparsity is not modelled; all GEMMs run dense")
    if noted:
        row, cell = noted[0]
        warn(f"{row.place}: notes at the ends of rows, such as {cell[:40]!r}, are ignored")


def _listed(row: Row, index: int, is_gemm: bool) -> ListedGemm:
    name = row.cells.get("name") or f"gemm {index}"
    if re.fullmatch(r"(grand |sub)?totals?:?|sum:", name.lower()):
        raise InputError(f"{row.place}: {name!r} looks like a row of totals; delete or rename it")
    batch = _size(row, "batch") if row.cells.get("batch") else 1
    stated = row.cells.get("dtype", "").lower().removeprefix("torch.")
    dtype = DTYPE_SPELLINGS.get(stated, stated) or None
    if is_gemm:
        shape = _shape(row)
    else:
        shape, batch = topologies.unrolled(row, name, batch, partial(_size, row))
    return ListedGemm(row.place, name, shape, batch, dtype, _collective(row))


def _profiled(path: PathLike, rows: list[Row]) -> list[ListedGemm]:
    listed, remarks = [], set[str]()
    for row in cutlass.profiled(rows):
        kernel = cutlass.kernel_of(row, remarks)
        name, batch = row.cells["operation"], _size(row, "batch") if row.cells.get("batch") else 1
        dtype = kernel.pop("dtype", None)
        listed.append(ListedGemm(row.place, name, _shape(row), batch, dtype, None, kernel))
    for remark in sorted(remarks):
        warn(f"{path}: {remark}")
    return listed


def _shape(row: Row) -> tuple[int, int, int]:
    m, n, k = (_size(row, column) for column in _GEMM)
    return m, n, k


def _collective(row: Row) -> str | None:
    if (text := row.cells.get("collective")) is None:
        return None
    if name := collective_named(text or NO_COLLECTIVE):
        return name
    raise InputError(f"{row.place}: unknown collective {text!r}{did_you_mean(text, COLLECTIVES)}")


def _size(row: Row, column: str) -> int:
    if re.fullmatch(r"[A-Z]", cell := row.cells[column]):
        raise InputError(f"{row.place}: {column} is {cell!r}; put numbers in this template first")
    if (size := row.integer(column)) < 1:
        raise InputError(f"{row.place}: {column} is {size}; it must be at least 1")
    return size
