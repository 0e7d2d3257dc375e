"""Each GPU's list of local products, by index arithmetic alone."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple, TypeVar

from archmodel.errors import InputError
from archmodel.limits import MATMUL_OPERATIONS
from archmodel.sliced.layouts import Layout, Matrix, Span, TileIndex, share
from archmodel.trace.model import DTYPE_BYTES
from archmodel.workloads.tables import ceil_div

Item = TypeVar("Item")

M, K, N = range(3)
AXES = {"a": (M, K), "b": (K, N), "c": (M, N)}  # of each matrix's rows and columns
STATIONARY = ("c", "b", "a")  # in order of preference


@dataclass(frozen=True)
class Problem:
    """C[m, n] = A[m, k] x B[k, n], spread over `gpus` GPUs."""

    m: int
    n: int
    k: int
    gpus: int
    a: Layout
    b: Layout
    c: Layout
    dtype: str = "fp16"

    def __post_init__(self) -> None:
        if self.dtype not in DTYPE_BYTES:
            raise InputError(f"unknown dtype {self.dtype!r}; choose from {', '.join(DTYPE_BYTES)}")
        for name, matrix in self.matrices.items():  # before any list of tiles is made
            if tile := matrix.layout.tile:
                tiles = math.prod(map(ceil_div, matrix.shape, tile))
                MATMUL_OPERATIONS.check(tiles, f"layout of {name.upper()}")

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.m, self.k, self.n

    @property
    def element_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        return {
            name: Matrix((self.extents[rows], self.extents[columns]), getattr(self, name))
            for name, (rows, columns) in AXES.items()
        }

    def matrix_bytes(self, rank: int) -> int:
        """This GPU's tiles of all three matrices."""
        return self.element_bytes * sum(each.elements_of(rank) for each in self.matrices.values())

    @cached_property
    def cuts(self) -> list[list[int]]:
        """Along m, k and n, the tile edges of both matrices that have that axis."""
        cuts: list[set[int]] = [set(), set(), set()]
        for name, matrix in self.matrices.items():
            for axis, edges in zip(AXES[name], matrix.edges, strict=True):
                cuts[axis].update(edges)
        MATMUL_OPERATIONS.check(math.prod(len(each) - 1 for each in cuts), "these layouts")
        return [sorted(each) for each in cuts]


class Product(NamedTuple):
    """C[rows, columns] += A[rows, inner] x B[inner, columns], each within one tile."""

    rows: Span
    inner: Span
    columns: Span
    a: TileIndex
    b: TileIndex
    c: TileIndex

    @property
    def flops(self) -> int:
        return 2 * self.rows.size * self.inner.size * self.columns.size

    def block(self, name: str) -> tuple[Span, Span]:
        """The rows and columns that it touches of matrix `name`."""
        box = self.rows, self.inner, self.columns
        return box[AXES[name][0]], box[AXES[name][1]]


def operation_lists(
    problem: Problem, stationary: str, *, offset: bool = True, extra_offset: int = 0
) -> list[list[Product]]:
    """For each GPU, the products that involve its tiles of the stationary matrix."""
    matrix = problem.matrices[stationary]
    (free,) = {M, K, N} - set(AXES[stationary])
    lists = []
    for rank in range(problem.gpus):
        own = share(Span(0, problem.extents[free]), matrix.copy_of(rank), matrix.layout.copies)
        operations: list[Product] = []
        for tile in matrix.tiles_of(rank) if own.size else ():
            spans = {free: own} | dict(zip(AXES[stationary], matrix.spans(tile), strict=True))
            found = _slice(problem, spans, sum(tile) if offset else 0)
            if stationary != "c":
                found = _by_tile(found, "a" if stationary == "b" else "b")
            operations += _rotated(found, extra_offset)
        lists.append(operations)
    return lists


def _slice(problem: Problem, spans: dict[int, Span], offset: int) -> list[Product]:
    """Cut a box of m x k x n at every tile edge. Along each axis, begin `offset` pieces in."""
    a, b, c = problem.matrices.values()
    operations = []
    axes = (_rotated(_cut(span, problem.cuts[axis]), offset) for axis, span in spans.items())
    for pieces in product(*axes):
        rows, inner, columns = (piece for _, piece in sorted(zip(spans, pieces, strict=True)))
        i, k, j = rows.start, inner.start, columns.start
        tiles = a.tile_at(i, k), b.tile_at(k, j), c.tile_at(i, j)
        operations.append(Product(rows, inner, columns, *tiles))
    return operations


def _cut(span: Span, cuts: list[int]) -> list[Span]:
    inside = cuts[bisect_right(cuts, span.start) : bisect_left(cuts, span.stop)]
    return [Span(*ends) for ends in pairwise([span.start, *inside, span.stop])]


def _rotated(items: list[Item], turn: int) -> list[Item]:
    turn %= len(items)
    return items[turn:] + items[:turn]


def _by_tile(operations: list[Product], name: str) -> list[Product]:
    """Those on one tile of the matrix that is fetched go together, so that it is soon freed."""
    groups: dict[TileIndex, list[Product]] = {}
    for op in operations:
        groups.setdefault(getattr(op, name), []).append(op)
    return [op for group in groups.values() for op in group]


def moved_elements(problem: Problem, lists: list[list[Product]]) -> int:
    """Elements that the gets and the remote accumulates of these lists carry."""
    a, b, c = problem.matrices.values()
    moved = 0
    for rank, operations in enumerate(lists):
        for matrix, tiles in ((a, {op.a for op in operations}), (b, {op.b for op in operations})):
            moved += sum(matrix.elements(t) for t in tiles if matrix.owner_for(t, rank) != rank)
        remote = (op for op in operations if c.owner_for(op.c, rank) != rank)
        moved += sum(op.rows.size * op.columns.size for op in remote)
    return moved


def stationary_choices(problem: Problem) -> list[str]:
    """The matrices, first the one that leaves the least to move if it stays."""
    return sorted(
        STATIONARY, key=lambda name: moved_elements(problem, operation_lists(problem, name))
    )
