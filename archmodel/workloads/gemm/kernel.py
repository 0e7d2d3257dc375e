"""The wavefront trace of a tiled GEMM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from archmodel.trace.checks import MAX_GPUS, check_gemm, check_range
from archmodel.trace.model import DTYPE_BYTES, LOAD, STORE, Extent, Gemm, Kernel, Trace
from archmodel.workloads.gemm.library import choose_tile
from archmodel.workloads.gemm.tiles import (
    PARTIAL_SUM_BYTES,
    Indices,
    clusters,
    tile_count,
    tile_order,
    with_tile,
)
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import KernelTables, ceil_div, check_room, place

if TYPE_CHECKING:
    from archmodel.machine import Machine


class Operands(NamedTuple):
    """Where A, B and C start. A pitch is the bytes from one contiguous line (a row, or a column
    in that layout) to the next; 0 if there is no gap, so that the matrix is one run of bytes."""

    a: int
    b: int
    c: int
    a_pitch: int = 0
    b_pitch: int = 0
    c_pitch: int = 0


def gemm_trace(
    m: int,
    n: int,
    k: int,
    *,
    gpus: int = 1,
    dtype: str = "fp16",
    tile: Sequence[int] | None = None,
    wavefront_tile: Sequence[int] | None = None,
    a_layout: str = "row",
    b_layout: str = "column",
    order: str = "grouped",
    split_k: int | None = None,
    batch: int = 1,
    machine: "Machine | None" = None,
    name: str | None = None,
) -> Trace:
    """One GPU's GEMM, K already sliced. Without a `tile`, `machine`'s library chooses one."""
    check_range("gpus", gpus, 1, MAX_GPUS)
    gemm = Gemm(m, n, k, dtype, a_layout=a_layout, b_layout=b_layout, order=order, batch=batch)
    check_gemm(gemm)
    if tile is None:
        # A collective follows the workgroups that finish the output, so those must be the GEMM's.
        gemm = choose_tile(gemm, machine, chunks=gpus, may_split=gpus == 1 and split_k is None)
    else:
        gemm = with_tile(gemm, tile)
    if wavefront_tile is not None:
        gemm = replace(gemm, wavefront_tile=tuple(wavefront_tile))  # type: ignore[arg-type]
    if split_k is not None:
        gemm = replace(gemm, split_k=split_k)
    return Trace(name or f"gemm {m}x{n}x{k}", gemm_kernels(gemm, chunks=gpus), gpus)


def matrix_bytes(gemm: Gemm) -> tuple[int, int, int]:
    """The sizes of A, B and C."""
    element = gemm.batch * DTYPE_BYTES[gemm.dtype]
    return gemm.m * gemm.k * element, gemm.k * gemm.n * element, gemm.m * gemm.n * element


def gemm_kernels(gemm: Gemm, *, chunks: int = 1, start: int = 0) -> tuple[Kernel, ...]:
    """The GEMM on matrices placed from `start` on; with split-K, its reduction too."""
    check_gemm(gemm)
    sizes = matrix_bytes(gemm)
    a, b, c, workspace = place(*sizes, 0, start=start)
    if gemm.split_k == 1:
        return (gemm_kernel(gemm, Operands(a, b, c), chunks=chunks),)
    partial_bytes = gemm.batch * gemm.m * gemm.n * PARTIAL_SUM_BYTES
    partials = [Extent(workspace + i * partial_bytes, partial_bytes) for i in range(gemm.split_k)]
    output = Extent(c, sizes[2])
    reduction = streaming_kernel("split-k sum", gemm.batch * gemm.m * gemm.n, partials, [output])
    return (
        gemm_kernel(gemm, Operands(a, b, workspace), chunks=chunks),
        replace(reduction, dtype=gemm.dtype, output=output),
    )


def gemm_kernel(gemm: Gemm, at: Operands, *, chunks: int = 1) -> Kernel:
    """A workgroup for each tile of C: it walks along K, then each wavefront stores its part.

    With split-K, `at.c` receives one fp32 copy of C for each part of K.
    """
    check_gemm(gemm)
    tile_m, tile_n, tile_k = gemm.tile
    workgroups = tile_count(gemm) * gemm.split_k
    check_room(workgroups, 4 + len(_wavefront_corners(gemm)))
    copy, position = np.divmod(np.arange(workgroups), tile_count(gemm) // gemm.batch)
    part, product = np.divmod(copy, gemm.batch)
    tile_row, tile_column = tile_order(gemm, chunks)
    row, column = tile_row[position] * tile_m, tile_column[position] * tile_n
    height, width = np.minimum(gemm.m - row, tile_m), np.minimum(gemm.n - column, tile_n)
    member, members = (each[tile_row[position]] for each in clusters(gemm, chunks))
    own_first, own_end = width * member // members, width * (member + 1) // members

    element = DTYPE_BYTES[gemm.dtype]
    a = _Operand(at.a, at.a_pitch, gemm.m, gemm.k, element, gemm.a_layout == "row")
    b = _Operand(at.b, at.b_pitch, gemm.n, gemm.k, element, gemm.b_layout == "column")
    k_steps = ceil_div(gemm.k, tile_k)
    first_k = part * k_steps // gemm.split_k * tile_k
    end_k = np.minimum((part + 1) * k_steps // gemm.split_k * tile_k, gemm.k)
    whole_steps, rest = np.divmod(end_k - first_k, tile_k)

    tables = KernelTables(workgroups)
    for k, depth, repeat in ((first_k, tile_k, whole_steps), (end_k - rest, rest, rest > 0)):
        # The matrix pipe runs over a whole tile; only loads and stores are masked at the edges.
        tables.step(2 * tile_m * tile_n * tile_k, repeat)
        a.load(tables, product, row, height, k, depth)
        b.load(tables, product, column + own_first, own_end - own_first, k, depth)
    _store_tiles(tables, gemm, at, copy * gemm.m + row, column, height, width)

    a_bytes, _, c_bytes = matrix_bytes(gemm)
    has_input = a.pitch_bytes == a.line_bytes
    has_output = gemm.split_k == 1 and at.c_pitch in (0, gemm.n * element)
    return Kernel(
        "gemm",
        *tables.build(),
        dtype=gemm.dtype,
        gemm=gemm,
        input=Extent(at.a, a_bytes) if has_input else None,
        output=Extent(at.c, c_bytes) if has_output else None,
    )


class _Operand:
    """A or B, as `lines` lines of K elements: A's rows, or B's columns."""

    def __init__(
        self, address: int, pitch_bytes: int, lines: int, k: int, element: int, along_k: bool
    ) -> None:
        self.address, self.element, self.along_k = address, element, along_k
        self.line_bytes = (k if along_k else lines) * element
        self.pitch_bytes = pitch_bytes or self.line_bytes
        self.size_bytes = (lines if along_k else k) * self.pitch_bytes

    def load(
        self,
        tables: KernelTables,
        product: Indices,
        first: Indices,
        lines: Indices,
        k: Indices,
        depth: Indices | int,
    ) -> None:
        """Load `lines` lines from `first` on, `depth` deep from `k` on, and move along K."""
        pitch, element = self.pitch_bytes, self.element
        base = self.address + product * self.size_bytes
        if self.along_k:
            address = base + first * pitch + k * element
            tables.access(LOAD, address, depth * element, lines, pitch, depth * element)
        else:
            address = base + k * pitch + first * element
            tables.access(LOAD, address, lines * element, depth, pitch, depth * pitch)


def _store_tiles(
    tables: KernelTables,
    gemm: Gemm,
    at: Operands,
    row: Indices,
    column: Indices,
    height: Indices,
    width: Indices,
) -> None:
    element = DTYPE_BYTES[gemm.dtype] if gemm.split_k == 1 else PARTIAL_SUM_BYTES
    pitch = at.c_pitch or gemm.n * element
    tables.step()
    for wavefront, (top, left) in enumerate(_wavefront_corners(gemm)):
        address = at.c + (row + top) * pitch + (column + left) * element
        rows = np.minimum(height - top, gemm.wavefront_tile[0])
        columns = np.minimum(width - left, gemm.wavefront_tile[1])
        tables.access(STORE, address, columns * element, rows, pitch, wavefront=wavefront)


def _wavefront_corners(gemm: Gemm) -> list[tuple[int, int]]:
    return [
        (top, left)
        for top in range(0, gemm.tile[0], gemm.wavefront_tile[0])
        for left in range(0, gemm.tile[1], gemm.wavefront_tile[1])
    ]
