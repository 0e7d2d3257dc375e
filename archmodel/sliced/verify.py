"""Run operation lists on real tiles, and compare with the whole product."""

import numpy as np
from numpy.typing import NDArray

from archmodel.limits import VERIFY_BYTES
from archmodel.sliced.layouts import Matrix, Span, TileIndex
from archmodel.sliced.operations import Problem, Product

LARGEST_ENTRY = 4  # small whole numbers, so that every order of summing gives the same result
BLOCK_ELEMENTS = 1 << 24  # of A or B, converted to floating point at once

Tiles = dict[tuple[int, TileIndex], NDArray[np.generic]]  # by the rank that holds them


def wrong_elements(problem: Problem, lists: list[list[Product]]) -> int:
    """How many elements of copy 0 of C differ from `A @ B`, for random A and B."""
    m, k, n = problem.extents
    exact = np.dtype(np.float32 if k * LARGEST_ENTRY**2 < 1 << 24 else np.float64)
    outputs = problem.c.copies + 2
    VERIFY_BYTES.check(m * k + k * n + outputs * m * n * exact.itemsize)
    random = np.random.default_rng(0)
    a, b = (
        random.integers(-LARGEST_ENTRY, LARGEST_ENTRY + 1, shape, np.int8)
        for shape in ((m, k), (k, n))
    )
    copies = np.zeros((problem.c.copies, m, n), exact)
    wholes = {"a": [a] * problem.a.copies, "b": [b] * problem.b.copies, "c": list(copies)}
    held = {name: _deal(problem.matrices[name], wholes[name], problem.gpus) for name in wholes}

    for rank, operations in enumerate(lists):
        for op in operations:
            left, right, target = (
                _block(matrix, held[name], rank, getattr(op, name), op.block(name))
                for name, matrix in problem.matrices.items()
            )
            _add_product(target, left, right)

    expected = np.zeros((m, n), exact)
    _add_product(expected, a, b)
    return int(np.count_nonzero(copies.sum(axis=0) != expected))


def _deal(matrix: Matrix, copies: list[NDArray[np.generic]], gpus: int) -> Tiles:
    return {
        (rank, tile): copies[matrix.copy_of(rank)][tuple(slice(*s) for s in matrix.spans(tile))]
        for rank in range(gpus)
        for tile in matrix.tiles_of(rank)
    }


def _block(
    matrix: Matrix, tiles: Tiles, rank: int, tile: TileIndex, block: tuple[Span, Span]
) -> NDArray[np.generic]:
    """Part of a tile, from the GPU that `rank` would turn to."""
    within = tuple(
        slice(part.start - whole.start, part.stop - whole.start)
        for part, whole in zip(block, matrix.spans(tile), strict=True)
    )
    return tiles[matrix.owner_for(tile, rank), tile][within]


def _add_product(target: NDArray, left: NDArray, right: NDArray) -> None:
    depth = max(BLOCK_ELEMENTS // max(target.shape), 1)
    for start in range(0, len(right), depth):
        inner = slice(start, start + depth)
        target += left[:, inner].astype(target.dtype) @ right[inner].astype(target.dtype)
