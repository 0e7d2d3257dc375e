"""T3's tracker: a set-associative table that counts each tile's bytes as they land.

A full set spills its least recently used entry to DRAM, since blocking the store could deadlock.
The table knows only how many entries a set has spilled, so any miss in such a set reads DRAM.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.cache.crossbar import Crossbar, request_line
from archmodel.engine.core.batches import Batches, Role
from archmodel.engine.core.lists import take
from archmodel.engine.core.wheel import Wheel
from archmodel.engine.jit import I32, Arena, Ref, Rows, Struct, kernel
from archmodel.machine.model import Machine
from archmodel.plan.tables import NONE, Op, TrafficClass

TRACKER_SOURCE = 0


class Entry(IntEnum):
    ABSENT = 0
    RESIDENT = 1
    SPILLED = 2
    FIRED = 3


class TrackedTile(Struct):
    missing_bytes: int
    last_use: int
    ready_cycle: int
    counter: I32
    set: I32
    way: I32
    entry: I32
    refills: I32  # under way


class Tracker(Struct):
    wheel: Ref[Wheel]
    batches: Ref[Batches]
    crossbar: Ref[Crossbar]
    tiles: Rows[TrackedTile]
    table: Rows[I32]  # [set * ways + way]: the tile plus one
    spilled: Rows[I32]  # entries, by set
    ways: int
    spill_line: int  # spilled entries lie below it, at the top of the memory
    uses: int
    live_entries: int  # resident or spilled
    peak_entries: int
    triggers: int
    spills: int
    refills: int


def make_tracker(
    arena: Arena, machine: Machine, tiles: NDArray[np.void], batches: Batches, crossbar: Crossbar
) -> Tracker:
    sets, ways = machine.tracker.sets, machine.tracker.ways
    return Tracker(
        wheel=batches.wheel,
        batches=batches,
        crossbar=crossbar,
        tiles=arena.table(
            TrackedTile,
            missing_bytes=tiles["expected_bytes"],
            counter=tiles["counter"],
            set=tiles["workgroup"] % sets,
            ready_cycle=np.full(len(tiles), -1),
        ),
        table=arena.rows(I32, sets * ways),
        spilled=arena.rows(I32, sets),
        ways=ways,
        spill_line=min(machine.dram.capacity_bytes, 1 << 60) // machine.cache.line_bytes,
    )


@kernel
def _move_entry(tracker: Tracker, number: int, op: int, owner: int) -> None:
    line = tracker.spill_line - 1 - number % tracker.spill_line
    request_line(
        tracker.crossbar,
        line,
        1,
        op,
        TRACKER_SOURCE,
        TrafficClass.COMMUNICATION,
        owner,
        tracker.wheel.now,
    )


@kernel
def _free_way(tracker: Tracker, index: int) -> int:
    first = oldest = index * tracker.ways
    for way in range(first, first + tracker.ways):
        if not tracker.table[way]:
            return way
        used = tracker.tiles[tracker.table[way] - 1].last_use
        if used < tracker.tiles[tracker.table[oldest] - 1].last_use:
            oldest = way
    tracker.tiles[tracker.table[oldest] - 1].entry = Entry.SPILLED
    tracker.spilled[index] += 1
    tracker.spills += 1
    _move_entry(tracker, tracker.table[oldest] - 1, Op.WRITE, 0)
    return oldest


@kernel
def _bring_in(tracker: Tracker, number: int) -> None:
    tile = tracker.tiles[number]
    if tracker.spilled[tile.set]:
        item = take(tracker.batches.lists)
        batch = tracker.batches.rows[item]
        batch.role, batch.tile, batch.pending, batch.ready_cycle = Role.REFILL, number, 1, 0
        tile.refills += 1
        tracker.refills += 1
        _move_entry(tracker, number, Op.READ, item)
    if tile.entry == Entry.SPILLED:
        tracker.spilled[tile.set] -= 1
    else:
        tracker.live_entries += 1
        tracker.peak_entries = max(tracker.peak_entries, tracker.live_entries)
    tile.way = _free_way(tracker, tile.set)
    tile.entry = Entry.RESIDENT
    tracker.table[tile.way] = number + 1


@kernel
def _fire_if_ready(tracker: Tracker, tile: TrackedTile) -> int:
    if tile.missing_bytes > 0 or tile.refills:
        return NONE
    if tile.entry == Entry.RESIDENT:
        tracker.table[tile.way] = 0
    else:
        tracker.spilled[tile.set] -= 1
    tile.entry = Entry.FIRED
    tile.ready_cycle = tracker.wheel.now
    tracker.live_entries -= 1
    tracker.triggers += 1
    return tile.counter


@kernel
def count_bytes(tracker: Tracker, number: int, size_bytes: int) -> int:
    """Returns the counter to raise if the tile is now complete, else NONE."""
    tile = tracker.tiles[number]
    if tile.entry == Entry.FIRED:
        return NONE
    if tile.entry != Entry.RESIDENT:
        _bring_in(tracker, number)
    tracker.uses += 1
    tile.last_use = tracker.uses
    tile.missing_bytes -= size_bytes
    return _fire_if_ready(tracker, tile)


@kernel
def finish_refill(tracker: Tracker, number: int) -> int:
    """Returns as `count_bytes` does."""
    tracker.tiles[number].refills -= 1
    return _fire_if_ready(tracker, tracker.tiles[number])
