"""The loads, matrix work and stores of a tiled GEMM's workgroups."""

from typing import NamedTuple

import numpy as np

from archmodel.trace.checks import check_gemm
from archmodel.trace.gemm import ACCUMULATOR_DTYPE, Gemm, Operands, bytes_of
from archmodel.trace.model import LOAD, STORE, Extent, Kernel
from archmodel.workloads.gemm.order import Seat, tile_order
from archmodel.workloads.gemm.tiles import Bands, Indices, bands_in, runs_of, tile_count
from archmodel.workloads.tables import KernelTables, ceil_div, check_room


class _Span(NamedTuple):
    """For each workgroup, a run of rows, of columns or along K."""

    first: Indices
    length: Indices | int

    def share(self, seat: Seat) -> "_Span":
        """The part that a member of a cluster loads, and multicasts to the others."""
        first, end = (self.length * place // seat.extent for place in (seat.place, seat.place + 1))
        return _Span(self.first + first, end - first)


class Matrix(NamedTuple):
    """`copies` matrices end to end. Each is `lines` contiguous lines of `length` elements."""

    address: int
    copies: int
    lines: int
    length: int
    dtype: str
    stated_pitch_bytes: int = 0

    @property
    def line_bytes(self) -> int:
        return int(bytes_of(self.length, self.dtype))

    @property
    def pitch_bytes(self) -> int:
        return self.stated_pitch_bytes or self.line_bytes

    @property
    def size_bytes(self) -> int:
        return self.copies * self.lines * self.pitch_bytes

    @property
    def extent(self) -> Extent | None:
        """None if it has gaps."""
        whole = Extent(self.address, self.size_bytes)
        return whole if self.pitch_bytes == self.line_bytes else None

    def block(
        self, copy: Indices | int, lines: _Span, along: _Span
    ) -> tuple[Indices, Indices, Indices | int, int]:
        """As an access has it: the address, a row's bytes, the rows and their stride."""
        first, end = (bytes_of(at, self.dtype) for at in (along.first, along.first + along.length))
        address = self.address + (copy * self.lines + lines.first) * self.pitch_bytes + first
        return address, end - first, lines.length, self.pitch_bytes


def matrices(gemm: Gemm, at: Operands) -> tuple[Matrix, Matrix, Matrix]:
    """A, B and C."""
    a = (gemm.m, gemm.k) if gemm.a_layout == "row" else (gemm.k, gemm.m)
    b = (gemm.k, gemm.n) if gemm.b_layout == "row" else (gemm.n, gemm.k)
    return (
        Matrix(at.a, gemm.batch, *a, gemm.dtype, at.a_pitch),
        Matrix(at.b, len(gemm.groups) or gemm.batch, *b, gemm.dtype, at.b_pitch),
        Matrix(at.c, 1, gemm.batch * gemm.m, gemm.n, gemm.c_dtype, at.c_pitch),
    )


def partial_sums(gemm: Gemm, address: int) -> Matrix:
    """Split-K's workspace: a copy of C for each part of K."""
    return Matrix(address, gemm.split_k, gemm.batch * gemm.m, gemm.n, ACCUMULATOR_DTYPE)


def gemm_kernel(gemm: Gemm, at: Operands, bands: Bands | None = None) -> Kernel:
    """A workgroup for each tile of C: it walks along K, then each wavefront stores its part.

    `bands` are the rows of tiles, by default all. Split-K stores to `at.workspace`, not to C.
    """
    check_gemm(gemm)
    tile_m, tile_n, tile_k = gemm.tile
    check_size(gemm)
    bands = bands or bands_in(runs_of(gemm), tile_m, gemm.m)
    launch = tile_order(gemm, bands.section)
    part, tile = np.divmod(np.arange(len(launch.band) * gemm.split_k), len(launch.band))
    band, left = launch.band[tile], launch.column[tile] * tile_n
    rows = _Span(bands.first[band], bands.rows[band])
    columns = _Span(left, np.minimum(gemm.n - left, tile_n))
    down, across = (Seat(*(each[tile] for each in seat)) for seat in (launch.down, launch.across))

    k_steps = ceil_div(gemm.k, tile_k)
    first_k = part * k_steps // gemm.split_k * tile_k
    end_k = np.minimum((part + 1) * k_steps // gemm.split_k * tile_k, gemm.k)
    whole_steps, rest = np.divmod(end_k - first_k, tile_k)

    a, b, c = matrices(gemm, at)
    a_copy, a_row = np.divmod(rows.first, gemm.m)
    operands = (
        (a, a_copy, _Span(a_row, rows.length).share(across), gemm.a_layout == "row"),
        (b, bands.product[band], columns.share(down), gemm.b_layout == "column"),
    )
    tables = KernelTables(len(tile))
    for k, repeat in ((_Span(first_k, tile_k), whole_steps), (_Span(end_k - rest, rest), rest > 0)):
        # The matrix pipe runs over a whole tile; only loads and stores are masked at the edges.
        tables.step(2 * tile_m * tile_n * tile_k, repeat)
        for matrix, copy, own, along_k in operands:
            block = matrix.block(copy, own, k) if along_k else matrix.block(copy, k, own)
            stride = bytes_of(k.length, gemm.dtype) if along_k else k.length * matrix.pitch_bytes
            tables.access(LOAD, *block, stride)

    tables.step()
    if gemm.split_k > 1:
        assert at.workspace is not None
        _each_wavefront(tables, gemm, STORE, partial_sums(gemm, at.workspace), part, rows, columns)
    else:
        for op in (LOAD, STORE) if gemm.reads_c else (STORE,):
            _each_wavefront(tables, gemm, op, c, 0, rows, columns)

    clusters = launch.cluster[tile] + part * (launch.cluster[-1] + 1)
    return Kernel(
        "gemm",
        *tables.build(),
        dtype=gemm.dtype,
        gemm=gemm,
        input=a.extent,
        output=c.extent if gemm.split_k == 1 else None,
        clusters=clusters if clusters[-1] + 1 < len(clusters) else None,
    )


def check_size(gemm: Gemm) -> None:
    """Refuse a kernel that is too large for a trace, before any of its tables is made."""
    epilogue = len(_wavefront_corners(gemm)) * (1 + gemm.reads_c)
    check_room(tile_count(gemm) * gemm.split_k, 4 + epilogue)


def _each_wavefront(
    tables: KernelTables,
    gemm: Gemm,
    op: int,
    matrix: Matrix,
    copy: Indices | int,
    rows: _Span,
    columns: _Span,
) -> None:
    height, width = gemm.wavefront_tile
    for wavefront, (top, left) in enumerate(_wavefront_corners(gemm)):
        own_rows = _Span(rows.first + top, np.minimum(rows.length - top, height))
        own_columns = _Span(columns.first + left, np.minimum(columns.length - left, width))
        tables.access(op, *matrix.block(copy, own_rows, own_columns), wavefront=wavefront)


def _wavefront_corners(gemm: Gemm) -> list[tuple[int, int]]:
    return [
        (top, left)
        for top in range(0, gemm.tile[0], gemm.wavefront_tile[0])
        for left in range(0, gemm.tile[1], gemm.wavefront_tile[1])
    ]
