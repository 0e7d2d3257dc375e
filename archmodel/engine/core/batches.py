"""A batch: the few lines of one access that travel together, on the chip and over links."""

from enum import IntEnum

from archmodel.engine.core.lists import Lists, make_lists
from archmodel.engine.core.logs import DataEvent
from archmodel.engine.core.wheel import Happening, Wheel, schedule
from archmodel.engine.jit import I32, U8, Arena, Ref, Rows, Struct, inline


class Role(IntEnum):
    OWN = 0  # issued by a task of this GPU
    REQUEST = 1  # another GPU's load or store
    REPLY = 2  # that load's data, or that store's acknowledgement
    SIGNAL = 3
    REFILL = 4  # the tracker reads a spilled entry


class Batch(Struct):
    """It fills two lines of the host, and the first has all that its completion needs."""

    ready_cycle: int
    pending: I32  # requests, fills or replies still to come
    lines: I32
    size_bytes: I32
    context: I32  # the running task that issued it
    sequence: int  # and which of its repeats
    tile: I32
    counter: I32  # rises by `amount` when it lands
    role: U8
    op: U8
    traffic_class: U8
    cached: bool
    watched: bool
    overhead: bool
    through_switch: bool  # multicast or summed
    copied: bool  # by a copy engine
    source: I32
    partition: I32  # of the cache, where it looks first; NONE for each line's home
    resume_line: I32  # where a look-up that found no free way goes on

    rows: I32
    address: int
    row_stride: int
    row_bytes: I32

    sender: I32
    destination: I32
    next_gpu: I32
    parent: I32  # the sender's own batch
    packet_bytes: I32
    amount: int

    # For the data log.
    access: I32
    repeat: I32
    offset: int


class Batches(Struct):
    wheel: Ref[Wheel]
    rows: Rows[Batch]
    lists: Lists
    hit_cycles: int


def make_batches(arena: Arena, wheel: Wheel, margin: int, hit_cycles: int) -> Batches:
    """`margin` is the most batches that one event may take."""
    return Batches(
        wheel=wheel,
        rows=arena.rows(Batch, 4 * margin + 1),
        lists=make_lists(arena, 4 * margin, margin),
        hit_cycles=hit_cycles,
    )


@inline
def settle(batches: Batches, item: int, cycle: int) -> None:
    """One of the things that a batch waits for is ready at the cache in `cycle`."""
    batch = batches.rows[item]
    batch.ready_cycle = max(batch.ready_cycle, cycle)
    batch.pending -= 1
    if not batch.pending:
        schedule(batches.wheel, batch.ready_cycle + batches.hit_cycles, Happening.MEMORY_DONE, item)


@inline
def describe(rank: int, batch: Batch, row: int, start: int, end: int, event: DataEvent) -> None:
    """Fill in the data log's record of these bytes of one row."""
    event.gpu = rank
    event.address = start
    event.size_bytes = end - start
    event.sender = batch.sender
    event.access = batch.access
    event.repeat = batch.repeat
    event.offset = batch.offset + row * (batch.row_bytes - batch.row_stride) + start - batch.address
