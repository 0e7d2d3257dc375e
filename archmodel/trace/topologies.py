"""SCALE-Sim's lists of convolutions, each unrolled (im2col) to a GEMM."""

import re
from collections.abc import Callable, Sequence

from archmodel.errors import InputError, warn
from archmodel.io.csv_table import Header, Row, find_header
from archmodel.io.paths import PathLike

COLUMNS = (  # in SCALE-Sim's order, after the name
    "ifmap_height",
    "ifmap_width",
    "filter_height",
    "filter_width",
    "channels",
    "filters",
    "stride",
)
STRIDE_ACROSS = "stride_width"
ALIASES = {
    **dict.fromkeys(("num_filter", "num_filters"), "filters"),
    **dict.fromkeys(("strides", "stride_height"), "stride"),
    **dict.fromkeys(("channel", "num_channels"), "channels"),
}


def header_in(lines: Sequence[str], aliases: dict[str, str]) -> Header | None:
    """One that names every column, or that has one of them in SCALE-Sim's place for it."""
    if header := find_header(lines, COLUMNS, aliases):
        return header
    for place in (len(COLUMNS), 1, 2, 3):
        header = find_header(lines, [COLUMNS[place - 1]], aliases)
        if (
            header
            and len(header.columns) > len(COLUMNS)
            and header.columns[place] == COLUMNS[place - 1]
        ):
            return header
    return None


def name_by_position(path: PathLike, header: Header) -> None:
    """SCALE-Sim never reads its header, and some of its own files have slips there."""
    if not set(COLUMNS) <= set(header.columns):
        header.columns[: len(COLUMNS) + 1] = ["name", *COLUMNS]
        warn(
            f"{path}, line {header.line}: the headings are not SCALE-Sim's, so the columns are "
            f"taken in its order: name, {', '.join(COLUMNS)}"
        )


def unrolled(
    row: Row, name: str, batch: int, size: Callable[[str], int]
) -> tuple[tuple[int, int, int], int]:
    """M, N and K with SCALE-Sim's rounding, and the number of products. A batch shares filters."""
    height, width, filter_height, filter_width, channels, filters, stride = map(size, COLUMNS)
    if filter_height > height or filter_width > width:
        raise InputError(f"{row.place}: the filter is larger than the input")
    stride_across = stride
    if row.cells.get(STRIDE_ACROSS):
        stride_across = size(STRIDE_ACROSS)
    elif row.spare and re.fullmatch(r"[1-9]\d{0,8}", row.spare[0]):
        stride_across = int(row.spare[0])
        warn(f"{row.place}: the {stride_across} without a heading is taken as the stride across")
    down = -((filter_height - height) // stride) + 1
    across = -((filter_width - width) // stride_across) + 1
    groups = channels if "DP" in name else 1  # SCALE-Sim's mark of a depthwise layer
    k = filter_height * filter_width * channels // groups
    return (batch * down * across, filters, k), groups
