"""The order in which a GEMM's tiles are launched, and the clusters that they form."""

from typing import NamedTuple

import numpy as np

from archmodel.trace.gemm import COLUMN_MAJOR, ROW_MAJOR, SERPENTINE, Gemm
from archmodel.workloads.gemm.tiles import Indices
from archmodel.workloads.tables import ceil_div


class Seat(NamedTuple):
    """Along one axis, each tile's place in its cluster, and that cluster's extent."""

    place: Indices
    extent: Indices


class Launch(NamedTuple):
    """For each tile, in launch order. A cluster's tiles follow one another."""

    band: Indices
    column: Indices
    cluster: Indices  # numbered from 0
    down: Seat
    across: Seat


def tile_order(gemm: Gemm, sections: Indices) -> Launch:
    """Walk the clusters section by section. `sections` has that of each row of tiles."""
    bands, columns = len(sections), ceil_div(gemm.n, gemm.tile[1])
    top = np.searchsorted(sections, sections)
    row, rows = np.arange(bands) - top, np.searchsorted(sections, sections, "right") - top
    band, column = np.divmod(np.arange(bands * columns), columns)
    cluster_row, down = _seats(row[band], rows[band], gemm.cluster)
    cluster_column, across = _seats(column, columns, gemm.cluster_columns)
    keys = _walk(gemm, cluster_row, cluster_column)
    order = np.lexsort((down.place, across.place, *reversed(keys), sections[band]))
    down, across = (Seat(seat.place[order], seat.extent[order]) for seat in (down, across))
    cluster = np.cumsum(down.place + across.place == 0) - 1
    return Launch(band[order], column[order], cluster, down, across)


def _walk(gemm: Gemm, row: Indices, column: Indices) -> tuple[Indices, ...]:
    """What clusters are sorted by, the slowest key first. A new order is a case here."""
    if gemm.order == ROW_MAJOR:
        return row, column
    if gemm.order == COLUMN_MAJOR:
        return column, row
    group = row // ceil_div(gemm.group_rows, gemm.cluster)
    if gemm.order == SERPENTINE:  # each group starts on the columns that the last left cached
        column = np.where(group % 2, -column, column)
    return group, column, row


def _seats(index: Indices, count: Indices | int, extent: int) -> tuple[Indices, Seat]:
    cluster, place = np.divmod(index, extent)
    return cluster, Seat(place, np.minimum(count - cluster * extent, extent))
