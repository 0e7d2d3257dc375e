"""The tiles of each chunk: what a wavefront stores, the tracker counts and a descriptor sends."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import NotApplicableError
from archmodel.schemes.footprint import Indices, touches
from archmodel.trace.model import STORE, Extent, Kernel

# `offset` counts from the chunk's start; `access` is the kernel's store of the tile, if any.
SHAPE = ("offset", "row_bytes", "rows", "row_stride")
TILE = np.dtype([(name, np.int64) for name in (*SHAPE, "workgroup", "wavefront", "access")])
Tiles = NDArray[np.void]


class Tiling(NamedTuple):
    kernel: Kernel  # with no store that crosses a chunk's edge
    edges: Indices  # the addresses between the chunks, from the first's start to the last's end
    tiles: list[Tiles]  # for each chunk, in the order in which they are made

    def repeats_every(self, chunks: int) -> bool:
        """Whether each chunk is tiled as the one `chunks` before it, so that ranks are alike."""
        return all(
            np.array_equal(tiles[list(SHAPE)], self.tiles[index - chunks][list(SHAPE)])
            for index, tiles in enumerate(self.tiles)
        )


def tile_bytes(tiles: Tiles) -> Indices:
    return tiles["rows"] * tiles["row_bytes"]


def blocks_of(tiles: Tiles, block_bytes: int) -> Indices:
    """Each tile's block: a run of whole tiles of about `block_bytes`."""
    sizes = tile_bytes(tiles)
    return np.unique((np.cumsum(sizes) - sizes) // block_bytes, return_inverse=True)[1]


def plain_tiling(kernel: Kernel, edges: Indices, most_bytes: int) -> Tiling:
    """Contiguous tiles, for data that is there from the start."""
    chunks, count = [], 0
    for size_bytes in np.diff(edges):
        offsets = np.arange(0, size_bytes, most_bytes)
        tiles = np.zeros(len(offsets), TILE)
        tiles["offset"], tiles["rows"] = offsets, 1
        tiles["row_bytes"] = np.minimum(size_bytes - offsets, most_bytes)
        tiles["workgroup"] = count + np.arange(len(tiles))
        count += len(tiles)
        chunks.append(tiles)
    return Tiling(kernel, edges, chunks)


def output_tiling(kernel: Kernel, edges: Indices) -> Tiling:
    """The kernel's own stores, cut where they cross from one chunk into the next."""
    output = Extent(int(edges[0]), int(edges[-1] - edges[0]))
    kernel = _cut(_unroll(kernel, output), output, edges)
    index = np.flatnonzero(touches(kernel, output, STORE))
    stores = kernel.accesses[index]
    chunk = _chunk_at(edges, stores["address"])
    tiles = np.zeros(len(stores), TILE)
    for name in SHAPE[1:]:
        tiles[name] = stores[name]
    tiles["offset"] = stores["address"] - edges[chunk]
    tiles["workgroup"] = kernel.steps["workgroup"][stores["step"]]
    tiles["wavefront"] = np.maximum(stores["wavefront"], 0)
    tiles["access"] = index
    if (np.bincount(chunk, tile_bytes(tiles), len(edges) - 1) != np.diff(edges)).any():
        raise NotApplicableError(f"kernel {kernel.name} must store each byte of its output once")
    return Tiling(kernel, edges, [tiles[chunk == c] for c in range(len(edges) - 1)])


def _chunk_at(edges: Indices, addresses: Indices) -> Indices:
    return np.searchsorted(edges, addresses, "right") - 1


def _unroll(kernel: Kernel, output: Extent) -> Kernel:
    """Give each repeat of a step that stores output a step of its own."""
    steps, accesses = kernel.steps, kernel.accesses
    copies = np.ones(len(steps), np.int64)
    storing = accesses["step"][touches(kernel, output, STORE)]
    copies[storing] = steps["repeat"][storing]
    if (copies == 1).all():
        return kernel
    steps = np.repeat(steps, copies)
    steps["repeat"] //= np.repeat(copies, copies)
    counts = copies[accesses["step"]]
    accesses = np.repeat(accesses, counts)
    turn = np.arange(len(accesses)) - np.repeat(np.cumsum(counts) - counts, counts)
    accesses["address"] += turn * accesses["repeat_stride"]
    accesses["step"] = (np.cumsum(copies) - copies)[accesses["step"]] + turn
    order = np.argsort(accesses["step"], kind="stable")
    return replace(kernel, steps=steps, accesses=accesses[order])


def _cut(kernel: Kernel, output: Extent, edges: Indices) -> Kernel:
    first, last = (_chunk_at(edges, edge) for edge in kernel.reach())
    crosses = touches(kernel, output, STORE) & (first != last)
    parts = []
    for store in kernel.accesses[crosses]:
        for shape in _parts(store, edges):
            part = store.copy()
            part["address"], part["row_bytes"], part["rows"] = shape
            parts.append(part)
    if not parts:
        return kernel
    accesses = np.concatenate([kernel.accesses[~crosses], np.array(parts, kernel.accesses.dtype)])
    return replace(kernel, accesses=accesses[np.argsort(accesses["step"], kind="stable")])


def _parts(store: np.void, edges: Indices) -> Iterator[tuple[int, int, int]]:
    """(address, row_bytes, rows): runs of whole rows, and the pieces of a row that an edge cuts."""
    row_bytes = store["row_bytes"]
    starts = store["address"] + np.arange(store["rows"]) * store["row_stride"]
    chunks = _chunk_at(edges, starts), _chunk_at(edges, starts + row_bytes - 1)
    for (first, last), run in groupby(zip(starts, *chunks, strict=True), lambda row: row[1:]):
        rows = [row[0] for row in run]
        if first == last:
            yield rows[0], row_bytes, len(rows)
            continue
        for start in rows:
            cuts = np.unique([start, *edges[first + 1 : last + 1], start + row_bytes])
            yield from ((at, size, 1) for at, size in zip(cuts, np.diff(cuts), strict=False))
