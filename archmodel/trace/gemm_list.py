"""Read a list of GEMMs from a CSV file, SCALE-Sim's topologies included."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from archmodel import limits
from archmodel.errors import InputError, did_you_mean, warn
from archmodel.io.csv_table import Header, Row, find_header, read_rows
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.trace.model import COLLECTIVES, DTYPE_SPELLINGS, NO_COLLECTIVE, collective_named

_GEMM = ("m", "n", "k")
_CONVOLUTION = (
    "ifmap_height",
    "ifmap_width",
    "filter_height",
    "filter_width",
    "channels",
    "filters",
    "stride",
)
_OPTIONAL = ("name", "batch", "dtype", "collective", "sparsity")
_ALIASES = {
    **dict.fromkeys(("layer", "layer_name", "l"), "name"),
    **dict.fromkeys(("num_filter", "num_filters"), "filters"),
    **dict.fromkeys(("data_type", "precision"), "dtype"),
    "strides": "stride",
    **dict.fromkeys(("b", "batch_size", "batch_count"), "batch"),
}
_NAME_LIKE = ("gemm", "op", "kernel", "id", "label")
_SPARSITY = re.compile(r"(\d+):(\d+)")


class ListedGemm(NamedTuple):
    place: str  # "FILE, line N"
    name: str
    shape: tuple[int, int, int]
    batch: int
    dtype: str | None
    collective: str | None  # None if the list has no such column


def is_gemm_list(head: Sequence[str]) -> bool:
    return _header(head) is not None


def read_gemm_list(path: PathLike) -> list[ListedGemm]:
    lines = read_text(path, limits.TABLE_BYTES).split("\n")
    header = _header(lines)
    if not header:
        raise InputError(f"{path}: no header line names the columns M, N and K")
    is_gemm = set(_GEMM) <= set(header.columns)
    known = {"", *_OPTIONAL, *(_GEMM if is_gemm else _CONVOLUTION)}
    if "name" not in header.columns and header.columns[0] not in known:
        if header.columns[0] not in _NAME_LIKE:  # it may be a count, which would be lost
            warn(f"{path}, line {header.line}: the column {header.columns[0]!r} is taken as names")
        header.columns[0] = "name"
    if unknown := [column for column in header.columns if column not in known]:
        warn(f"{path}, line {header.line}: ignored columns: {', '.join(unknown)}")
    # SCALE-Sim lets a row state its N:M sparsity without a heading for it.
    rows = read_rows(path, lines, header, is_spare=_SPARSITY.fullmatch)
    for number, line in enumerate(lines[header.line :], header.line + 1):
        if (ratio := re.search(r"[,;\t]\s*(\d+):(\d+)\W*$", line)) and ratio[1] != ratio[2]:
            warn(f"{path}, line {number}: sparsity is not modelled; all GEMMs run dense")
            break
    return [_listed(row, index, is_gemm) for index, row in enumerate(rows)]


def _header(lines: Sequence[str]) -> Header | None:
    return find_header(lines, _GEMM, _ALIASES) or find_header(lines, _CONVOLUTION, _ALIASES)


def _listed(row: Row, index: int, is_gemm: bool) -> ListedGemm:
    name = row.cells.get("name") or f"gemm {index}"
    if re.fullmatch(r"(grand |sub)?totals?:?|sum:", name.lower()):
        raise InputError(f"{row.place}: {name!r} looks like a row of totals; delete or rename it")
    batch = _size(row, "batch") if row.cells.get("batch") else 1
    stated = row.cells.get("dtype", "").lower().removeprefix("torch.")
    dtype = DTYPE_SPELLINGS.get(stated, stated) or None
    if is_gemm:
        m, n, k = (_size(row, column) for column in _GEMM)
        return ListedGemm(row.place, name, (m, n, k), batch, dtype, _collective(row))
    # A convolution, unrolled (im2col) with SCALE-Sim's rounding. Its batch shares the filters.
    height, width, filter_height, filter_width, channels, filters, stride = (
        _size(row, column) for column in _CONVOLUTION
    )
    if filter_height > height or filter_width > width:
        raise InputError(f"{row.place}: the filter is larger than the input")
    down = -((filter_height - height) // stride) + 1
    across = -((filter_width - width) // stride) + 1
    groups = channels if "DP" in name else 1  # SCALE-Sim's mark of a depthwise layer
    k = filter_height * filter_width * channels // groups
    shape = batch * down * across, filters, k
    return ListedGemm(row.place, name, shape, groups, dtype, _collective(row))


def _collective(row: Row) -> str | None:
    if (text := row.cells.get("collective")) is None:
        return None
    if name := collective_named(text or NO_COLLECTIVE):
        return name
    raise InputError(f"{row.place}: unknown collective {text!r}{did_you_mean(text, COLLECTIVES)}")


def _size(row: Row, column: str) -> int:
    if (size := row.integer(column)) < 1:
        raise InputError(f"{row.place}: {column} is {size}; it must be at least 1")
    return size
