"""How a GEMM is cut into tiles."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError
from archmodel.trace.gemm import Gemm, shape_text
from archmodel.workloads.tables import ceil_div

Indices = NDArray[np.int64]


class Runs(NamedTuple):
    """Runs of C's rows, which count on through a batch. No tile spans two."""

    first: Indices
    rows: Indices
    product: Indices  # which B they are multiplied by: a batch's product, or a group


class Bands(NamedTuple):
    """The rows of tiles. Sections are launched one after another, and no cluster spans two."""

    first: Indices
    rows: Indices
    product: Indices
    section: Indices


def with_tile(gemm: Gemm, tile: Sequence[int], split_k: int = 1) -> Gemm:
    """The GEMM with this workgroup tile, shared by two by two wavefronts."""
    if len(tile) != 3:
        raise InputError(f"a tile is MxNxK, not {shape_text(tuple(tile))}")
    m, n, k = tile
    quarter = (ceil_div(m, 2), ceil_div(n, 2))
    return replace(gemm, tile=(m, n, k), wavefront_tile=quarter, split_k=split_k)


def tile_count(gemm: Gemm) -> int:
    tile_rows = sum(ceil_div(rows, gemm.tile[0]) for rows in gemm.groups or [gemm.m])
    return gemm.batch * tile_rows * ceil_div(gemm.n, gemm.tile[1])


def runs_of(gemm: Gemm, chosen: Sequence[range] | None = None) -> Runs:
    """All the GEMM's rows, or the `chosen` ones, cut where one product ends."""
    if gemm.groups:
        edges = np.array([0, *accumulate(gemm.groups)])
    else:
        edges = np.arange(gemm.batch + 1) * gemm.m
    spans = np.array([(run.start, run.stop) for run in chosen or [range(edges[-1])]])
    first, end = np.maximum(spans[:, :1], edges[:-1]), np.minimum(spans[:, 1:], edges[1:])
    kept = first < end
    return Runs(first[kept], (end - first)[kept], np.nonzero(kept)[1])


def bands_in(runs: Runs, height: int, m: int, chunks: int = 1) -> Bands:
    """A section is a product's part of one of `chunks` equal chunks of `m` rows."""
    counts = -(-runs.rows // height)
    run = np.repeat(np.arange(len(counts)), counts)
    top = (np.arange(len(run)) - (np.cumsum(counts) - counts)[run]) * height
    first, product = runs.first[run] + top, runs.product[run]
    section = np.cumsum(np.diff(first * chunks // m + product, prepend=-1) > 0) - 1
    return Bands(first, np.minimum(runs.rows[run] - top, height), product, section)
