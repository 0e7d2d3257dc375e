"""How a matrix is cut into tiles, and which GPUs hold them."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from archmodel.workloads.tables import ceil_div

# What one dimension of the mesh does to a matrix: DTensor's Shard(0), Shard(1) and Replicate().
ROWS, COLUMNS, COPIES = 0, 1, 2

TileIndex = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """Ranks fill `mesh` in row-major order. Each of its dimensions has one of the `placements`."""

    name: str
    mesh: tuple[int, ...]
    placements: tuple[int, ...]
    tile: tuple[int, int] | None = None  # dealt out cyclically; if None, a GPU has one block

    def dimensions(self, placement: int) -> list[int]:
        return [index for index, each in enumerate(self.placements) if each == placement]

    def parts(self, placement: int) -> int:
        return math.prod(self.mesh[index] for index in self.dimensions(placement))

    @property
    def copies(self) -> int:
        return self.parts(COPIES)


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Matrix:
    """A layout applied to a shape. Tiles at the far edges may be short, or empty."""

    shape: tuple[int, int]
    layout: Layout

    @cached_property
    def edges(self) -> tuple[list[int], list[int]]:
        """Where each tile row starts and where the last ends; then the same for columns."""
        return self._edges(ROWS), self._edges(COLUMNS)

    def _edges(self, axis: int) -> list[int]:
        extent, layout = self.shape[axis], self.layout
        if layout.tile:
            return [*range(0, extent, layout.tile[axis]), extent]
        spans = [Span(0, extent)]
        for dimension in layout.dimensions(axis):  # as in DTensor, each cuts the pieces of the last
            parts = layout.mesh[dimension]
            spans = [share(span, part, parts) for span in spans for part in range(parts)]
        return [*(span.start for span in spans), extent]

    @cached_property
    def _ranks(self) -> list[list[list[int]]]:
        """By copy, grid row and grid column."""
        layout, roles = self.layout, (COPIES, ROWS, COLUMNS)
        ranks = np.arange(math.prod(layout.mesh)).reshape(layout.mesh)
        ranks = ranks.transpose([index for role in roles for index in layout.dimensions(role)])
        return ranks.reshape([layout.parts(role) for role in roles]).tolist()

    @cached_property
    def _positions(self) -> dict[int, tuple[int, int, int]]:
        return {int(rank): at for at, rank in np.ndenumerate(self._ranks)}

    def copy_of(self, rank: int) -> int:
        return self._positions[rank][0]

    def owner(self, tile: TileIndex, copy: int) -> int:
        grid = self._ranks[copy]
        return grid[tile[0] % len(grid)][tile[1] % len(grid[0])]

    def owner_for(self, tile: TileIndex, rank: int) -> int:
        """Who holds the tile in the copy that `rank` belongs to."""
        return self.owner(tile, self.copy_of(rank))

    def tiles_of(self, rank: int) -> Iterator[TileIndex]:
        _, *first = self._positions[rank]
        indices = (
            range(first[axis], len(self.edges[axis]) - 1, self.layout.parts(axis))
            for axis in (ROWS, COLUMNS)
        )
        return ((i, j) for i, j in product(*indices) if self.elements((i, j)))

    def elements_of(self, rank: int) -> int:
        return sum(map(self.elements, self.tiles_of(rank)))

    def tile_at(self, row: int, column: int) -> TileIndex:
        rows, columns = self.edges
        return bisect_right(rows, row) - 1, bisect_right(columns, column) - 1

    def spans(self, tile: TileIndex) -> tuple[Span, Span]:
        (rows, columns), (i, j) = self.edges, tile
        return Span(rows[i], rows[i + 1]), Span(columns[j], columns[j + 1])

    def elements(self, tile: TileIndex) -> int:
        rows, columns = self.spans(tile)
        return rows.size * columns.size


def share(span: Span, part: int, parts: int) -> Span:
    """One of `parts` pieces, each rounded up, so that the last ones are short or empty."""
    size = ceil_div(span.size, parts)
    start = min(span.start + part * size, span.stop)
    return Span(start, min(start + size, span.stop))
