"""How a GEMM is cut into tiles, and the order in which they are launched."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError
from archmodel.trace.model import Gemm
from archmodel.workloads.tables import ceil_div

GROUP_ROWS = 8  # tile rows that are walked together, so that a wave shares its operands
PARTIAL_SUM_BYTES = 4  # split-K keeps its partial sums in fp32
Indices = NDArray[np.int64]


def with_tile(gemm: Gemm, tile: Sequence[int], split_k: int = 1) -> Gemm:
    """The GEMM with this workgroup tile, shared by two by two wavefronts."""
    if len(tile) != 3:
        raise InputError(f"a tile is MxNxK, not {'x'.join(map(str, tile))}")
    m, n, k = tile
    quarter = (ceil_div(m, 2), ceil_div(n, 2))
    return replace(gemm, tile=(m, n, k), wavefront_tile=quarter, split_k=split_k)


def tile_count(gemm: Gemm) -> int:
    return gemm.batch * ceil_div(gemm.m, gemm.tile[0]) * ceil_div(gemm.n, gemm.tile[1])


def tile_order(gemm: Gemm, chunks: int = 1) -> tuple[Indices, Indices]:
    """The row and the column of each tile of one product, in launch order, chunk by chunk."""
    row_in_chunk, _ = _rows_in_chunks(gemm, chunks)
    rows, columns = len(row_in_chunk), ceil_div(gemm.n, gemm.tile[1])
    group_rows = {"grouped": GROUP_ROWS, "row-major": 1, "column-major": rows}[gemm.order]
    group = np.cumsum(row_in_chunk % group_rows == 0)
    row, column = np.divmod(np.arange(rows * columns), columns)
    order = np.lexsort((row, column, group[row]))
    return row[order], column[order]


def clusters(gemm: Gemm, chunks: int = 1) -> tuple[Indices, Indices]:
    """For each tile row, its place in its cluster and that cluster's size. None spans chunks."""
    row_in_chunk, chunk_rows = _rows_in_chunks(gemm, chunks)
    member = row_in_chunk % gemm.cluster
    return member, np.minimum(chunk_rows - (row_in_chunk - member), gemm.cluster)


def _rows_in_chunks(gemm: Gemm, chunks: int) -> tuple[Indices, Indices]:
    """For each tile row, its place in the chunk of its first row, and that chunk's tile rows."""
    row = np.arange(ceil_div(gemm.m, gemm.tile[0]))
    chunk = row * gemm.tile[0] * chunks // gemm.m
    first = np.searchsorted(chunk, chunk)
    return row - first, np.searchsorted(chunk, chunk, side="right") - first
