"""What PyTorch's DTensor does instead: move whole operands to layouts that multiply locally."""

import math
from itertools import accumulate, pairwise, product
from operator import mul
from typing import NamedTuple

from archmodel.errors import NotApplicableError
from archmodel.sliced.layouts import COLUMNS, COPIES, ROWS, Layout
from archmodel.sliced.operations import Problem
from archmodel.workloads.tables import ceil_div

PARTIAL = 3  # a placement: each GPU holds one term of a sum

# Placements of A, B and their product with which one dimension of the mesh needs no communication.
_LOCAL_PRODUCTS = (
    (ROWS, COPIES, ROWS),
    (COPIES, COLUMNS, COLUMNS),
    (COLUMNS, ROWS, PARTIAL),
    (COPIES, COPIES, COPIES),
)

Placements = tuple[int, ...]


class Move(NamedTuple):
    """One collective, within every group of GPUs that differ only along `dimension`."""

    collective: str
    dimension: int
    chunk_elements: int  # padded, so that all are equal
    packs: bool  # chunks are column blocks, so a kernel first makes them contiguous
    unpacks: bool


class Redistribution(NamedTuple):
    mesh: tuple[int, ...]
    local: dict[str, Layout]  # of each matrix, at the time of the GEMM
    moves: dict[str, list[Move]]  # before it for A and B, after it for C


def redistribution(problem: Problem) -> Redistribution:
    """The local product whose inputs are cheapest to arrange; the output only breaks ties."""
    mesh, given = _common_mesh(problem)
    shapes = {name: matrix.shape for name, matrix in problem.matrices.items()}
    best = None
    for choice in product(_LOCAL_PRODUCTS, repeat=len(mesh)):
        local = {name: tuple(each[index] for each in choice) for index, name in enumerate("abc")}
        moves = {name: _moves(shapes[name], mesh, given[name], local[name]) for name in "ab"}
        moves["c"] = _moves(shapes["c"], mesh, local["c"], given["c"])
        cost = (
            _sent_elements(moves["a"] + moves["b"], mesh),
            _sent_elements(moves["c"], mesh),
            local["c"].count(COPIES),  # the same work, done again
        )
        if best is None or cost < best[0]:
            layouts = {name: Layout(name, mesh, each) for name, each in local.items()}
            best = cost, Redistribution(mesh, layouts, moves)
    assert best is not None
    return best[1]


def _common_mesh(problem: Problem) -> tuple[tuple[int, ...], dict[str, Placements]]:
    """The coarsest mesh on which all three layouts are placements."""
    ends = {}  # of each dimension: its size, times those of the dimensions before it
    for name, matrix in problem.matrices.items():
        layout = matrix.layout
        if layout.tile:
            raise NotApplicableError("DTensor has no block-cyclic placement")
        ends[name] = list(zip(accumulate(layout.mesh, mul), layout.placements, strict=True))
    cuts = sorted({1, *(end for each in ends.values() for end, _ in each)})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        raise NotApplicableError("DTensor needs one mesh for all three layouts, and none fits")
    placements = {
        name: tuple(next(placement for end, placement in each if end >= cut) for cut in cuts[1:])
        for name, each in ends.items()
    }
    return tuple(outer // inner for inner, outer in pairwise(cuts)), placements


def _moves(
    shape: tuple[int, int], mesh: tuple[int, ...], source: Placements, target: Placements
) -> list[Move]:
    """Inner dimensions first; one whose shards nest differently in the end is gathered."""
    now, moves = list(source), []

    def change(dimension: int, new: int) -> None:
        old = now[dimension]
        if old not in (new, COPIES):  # a GPU takes its part of a copy without any traffic
            now[dimension] = COPIES
            moves.append(_move(_largest_shard(shape, mesh, now), dimension, mesh, old, new))
        now[dimension] = new

    for dimension in reversed(range(len(mesh))):
        goal = target[dimension]
        nests = all((now[outer] == goal) == (target[outer] == goal) for outer in range(dimension))
        change(dimension, goal if nests else COPIES)
    for dimension, goal in enumerate(target):
        change(dimension, goal)
    return moves


def _largest_shard(shape: tuple[int, int], mesh: tuple[int, ...], now: list[int]) -> list[int]:
    shard = list(shape)
    for parts, placement in zip(mesh, now, strict=True):
        if placement in (ROWS, COLUMNS):
            shard[placement] = ceil_div(shard[placement], parts)
    return shard


def _move(shared: list[int], dimension: int, mesh: tuple[int, ...], old: int, new: int) -> Move:
    """`shared` is the shape of what the group holds together."""
    parts = mesh[dimension]
    if old == PARTIAL and new == COPIES:
        return Move("all-reduce", dimension, ceil_div(math.prod(shared), parts), False, False)
    chunk = [
        ceil_div(size, parts) if axis in (old, new) else size for axis, size in enumerate(shared)
    ]
    name = "reduce-scatter" if old == PARTIAL else "all-gather" if new == COPIES else "all-to-all"
    return Move(name, dimension, math.prod(chunk), new == COLUMNS, old == COLUMNS)


def _sent_elements(moves: list[Move], mesh: tuple[int, ...]) -> int:
    return sum(
        (mesh[move.dimension] - 1) * move.chunk_elements * (1 + (move.collective == "all-reduce"))
        for move in moves
    )
