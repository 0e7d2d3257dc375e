"""Follow contributions through loads and stores, one data event after another.

A cell is a few bytes of memory, or of a load on its way to a store. It holds how often each rank
has contributed to it, and for which address (its origin).
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from archmodel.audit.compiled import compiled

# A cell's flags.
FILLED = 1  # it holds a contribution
MIXED = 2  # of more than one origin
LOADED = 4  # a load has brought it
COPIED = 8  # a copy engine has read it
USED = 16  # a step has computed with it
CHANGED_AFTER_USE = 32
MAX_COUNT = 255

# What an access is to the audit.
IGNORED, LOAD, WRITE, UPDATE = range(4)

FAULTS = (
    "belongs to no access of the plan",
    "is stored before the load that it carries has read it",
    "is updated after a DMA has read it",
    "is used in a computation before anything has been stored there",
)
STRAY, NOT_LOADED, UPDATED_AFTER_DMA, USED_EMPTY = range(len(FAULTS))

BUFFER = np.dtype([(name, np.int64) for name in ("address", "end", "chunk_bytes", "first_cell")])
LABEL = np.dtype(
    [(name, np.int64) for name in ("part", "address", "end", "vector_bytes", "first_origin")]
)
ROLE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "kind",
            "row_bytes",
            "row_stride",
            "repeat_stride",
            "repeat_bytes",
            "repeats",
            "origin",  # a store's own contribution, or -1
            "sums",  # a store's bits of the loads from `first_load` on
            "first_load",
            "tracked",
            "marks",  # the flags that a load leaves on memory
            "first_cell",  # where a load is kept for its stores, or -1
        )
    ]
)


class CellMap(NamedTuple):
    gpus: int
    mirrored: bool
    cell_bytes: int
    cells_per_gpu: int  # of memory; those of loads come after all GPUs'
    buffers: NDArray[np.void]  # of BUFFER; `first_cell` is -1 unless watched
    roles: NDArray[np.void]  # of ROLE, for the accesses of one part after another
    first_role: NDArray[np.int64]  # [part]
    labels: NDArray[np.void]  # of LABEL: vectors whose origins are those of tokens
    label_origins: NDArray[np.int64]


class Cells(NamedTuple):
    flags: NDArray[np.uint8]
    origins: NDArray[np.int64]
    counts: NDArray[np.uint8]  # [cell, rank]


class Faults(NamedTuple):
    counts: NDArray[np.int64]  # [fault], in cells
    first: NDArray[np.void]  # [fault], its first event


@compiled
def follow(events: NDArray[np.void], layout: CellMap, cells: Cells, faults: Faults) -> None:
    for event in events:
        part = 0 if layout.mirrored else event["sender"]
        first_cell = _first_cell(event, part, layout)
        if first_cell < 0:
            _record(faults, STRAY, event)
            continue
        role = layout.roles[layout.first_role[part] + event["access"]]
        # A mirrored plan is rank 0's, so what another rank does is the same, turned by that rank.
        turn = event["sender"] if layout.mirrored else 0
        for index in range(event["size_bytes"] // layout.cell_bytes):
            cell, offset = first_cell + index, event["offset"] + index * layout.cell_bytes
            fault = -1
            if role["kind"] == LOAD:
                fault = _load(event, role, offset, cell, turn, layout, cells)
            elif role["kind"] != IGNORED:
                fault = _store(event, role, offset, cell, turn, layout, cells)
            if fault >= 0:
                _record(faults, fault, event)


@register_jitable
def _first_cell(event: np.void, part: int, layout: CellMap) -> int:
    """The memory that an event touches, or -1 if the plan cannot have caused it."""
    parts = len(layout.first_role) - 1
    if not (0 <= event["sender"] < layout.gpus and 0 <= event["gpu"] < parts):
        return -1
    if not 0 <= event["access"] < layout.first_role[part + 1] - layout.first_role[part]:
        return -1
    role = layout.roles[layout.first_role[part] + event["access"]]
    address, size_bytes = event["address"], event["size_bytes"]
    if not 0 <= event["repeat"] < role["repeats"]:
        return -1
    if not 0 <= event["offset"] <= role["repeat_bytes"] - size_bytes:
        return -1
    if role["kind"] != IGNORED and (address | size_bytes | event["offset"]) % layout.cell_bytes:
        return -1
    for buffer in layout.buffers:
        if buffer["first_cell"] >= 0 and buffer["address"] <= address <= buffer["end"] - size_bytes:
            within = (address - buffer["address"]) // layout.cell_bytes
            return event["gpu"] * layout.cells_per_gpu + buffer["first_cell"] + within
    return -1


@register_jitable
def _load(
    event: np.void, role: np.void, offset: int, cell: int, turn: int, layout: CellMap, cells: Cells
) -> int:
    cells.flags[cell] |= role["marks"]
    if role["first_cell"] >= 0:
        kept = _kept_cell(role, event["repeat"], offset, layout.cell_bytes)
        _add(cell, kept, -turn, layout, cells)  # a load that the switch sums arrives from each GPU
        cells.flags[kept] |= LOADED
    return USED_EMPTY if role["marks"] & USED and not cells.flags[cell] & FILLED else -1


@register_jitable
def _store(
    event: np.void, role: np.void, offset: int, cell: int, turn: int, layout: CellMap, cells: Cells
) -> int:
    flags, fault = cells.flags[cell], -1
    if role["kind"] == WRITE:
        cells.flags[cell] = flags & (USED | CHANGED_AFTER_USE)
        for rank in range(layout.gpus):
            cells.counts[cell, rank] = 0
    elif role["tracked"] and flags & COPIED:
        fault = UPDATED_AFTER_DMA
    if flags & USED:
        cells.flags[cell] |= CHANGED_AFTER_USE

    if role["origin"] >= 0:
        row, within = divmod(offset, role["row_bytes"])
        moved = event["repeat"] * role["repeat_stride"] + row * role["row_stride"] + within
        sender = event["sender"]
        origin = _labelled(role["origin"] + moved, 0 if layout.mirrored else sender, layout)
        _join_origin(cell, _turned(origin, turn, layout), cells)
        cells.counts[cell, sender] = min(int(cells.counts[cell, sender]) + 1, MAX_COUNT)

    sums, index = role["sums"], role["first_load"]
    while sums:
        load = layout.roles[index]
        if sums & 1 and load["first_cell"] >= 0:
            kept = _kept_cell(load, event["repeat"], offset, layout.cell_bytes)
            if offset < load["repeat_bytes"] and cells.flags[kept] & LOADED:
                _add(kept, cell, turn, layout, cells)
            else:
                fault = NOT_LOADED
        sums, index = sums >> 1, index + 1
    return fault


@register_jitable
def _kept_cell(load: np.void, repeat: int, offset: int, cell_bytes: int) -> int:
    return load["first_cell"] + (repeat * load["repeat_bytes"] + offset) // cell_bytes


@register_jitable
def _add(source: int, target: int, turn: int, layout: CellMap, cells: Cells) -> None:
    if not cells.flags[source] & FILLED:
        return
    _join_origin(target, _turned(cells.origins[source], turn, layout), cells)
    cells.flags[target] |= cells.flags[source] & MIXED
    for rank in range(layout.gpus):
        if cells.counts[source, rank]:
            turned = (rank + turn) % layout.gpus
            total = int(cells.counts[target, turned]) + int(cells.counts[source, rank])
            cells.counts[target, turned] = min(total, MAX_COUNT)


@register_jitable
def _join_origin(cell: int, origin: int, cells: Cells) -> None:
    if cells.flags[cell] & FILLED and cells.origins[cell] != origin:
        cells.flags[cell] |= MIXED
    cells.flags[cell] |= FILLED
    cells.origins[cell] = origin


@register_jitable
def _labelled(address: int, part: int, layout: CellMap) -> int:
    for label in layout.labels:
        if label["part"] == part and label["address"] <= address < label["end"]:
            vector, within = divmod(address - label["address"], label["vector_bytes"])
            return layout.label_origins[label["first_origin"] + vector] + within
    return address


@register_jitable
def _turned(address: int, turn: int, layout: CellMap) -> int:
    if turn:
        for buffer in layout.buffers:
            ring_bytes = buffer["chunk_bytes"] * layout.gpus
            offset = address - buffer["address"]
            if 0 <= offset < ring_bytes:
                return buffer["address"] + (offset + turn * buffer["chunk_bytes"]) % ring_bytes
    return address


@register_jitable
def _record(faults: Faults, fault: int, event: np.void) -> None:
    if faults.counts[fault] == 0:
        faults.first[fault] = event
    faults.counts[fault] += 1
