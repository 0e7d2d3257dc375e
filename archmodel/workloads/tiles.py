"""How a GEMM is cut into tiles, and the order in which they are launched."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError
from archmodel.trace.model import Gemm
from archmodel.workloads.tables import ceil_div

if TYPE_CHECKING:
    from archmodel.machine import Machine

GROUP_ROWS = 8  # tile rows that are walked together, so that a wave shares its operands
DEFAULT_TILE = (128, 128, 64)
MMA_ROWS = 16  # the height of one matrix instruction


def with_tile(gemm: Gemm, tile: Sequence[int], split_k: int = 1) -> Gemm:
    """The GEMM with this workgroup tile, shared by two by two wavefronts."""
    if len(tile) != 3:
        raise InputError(f"a tile is MxNxK, not {'x'.join(map(str, tile))}")
    m, n, k = tile
    quarter = (ceil_div(m, 2), ceil_div(n, 2))
    return replace(gemm, tile=(m, n, k), wavefront_tile=quarter, split_k=split_k)


def choose_tile(
    gemm: Gemm, machine: "Machine | None" = None, *, chunks: int = 1, may_split: bool = False
) -> Gemm:
    """The GEMM as the machine's library would tile it, its output being `chunks` chunks."""
    height, width, depth = DEFAULT_TILE
    return with_tile(gemm, (_dividing_height(height, gemm.m, chunks), width, depth))


def _dividing_height(height: int, m: int, chunks: int) -> int:
    """The nearest height below that divides a chunk, so that every rank has the same work."""
    rows, uneven = divmod(m, chunks)
    if chunks == 1 or uneven:
        return height
    lowest = min(2 * MMA_ROWS, rows)  # lower still would cost more than symmetry saves
    return next((h for h in range(height, lowest - 1, -MMA_ROWS) if rows % h == 0), height)


def tile_order(gemm: Gemm, chunks: int = 1) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The row and the column of each tile, in launch order.

    Chunks come one after another, and a tile row belongs to the chunk of its first row.
    """
    rows, columns = ceil_div(gemm.m, gemm.tile[0]), ceil_div(gemm.n, gemm.tile[1])
    chunk = np.arange(rows) * gemm.tile[0] * chunks // gemm.m
    row_in_chunk = np.arange(rows) - np.searchsorted(chunk, chunk)
    group_rows = {"grouped": GROUP_ROWS, "row-major": 1, "column-major": rows}[gemm.order]
    group = np.cumsum(row_in_chunk % group_rows == 0)
    row, column = np.divmod(np.arange(rows * columns), columns)
    order = np.lexsort((row, column, group[row]))
    return row[order], column[order]
