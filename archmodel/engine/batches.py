"""A batch: the few lines of one access that travel together, on the chip and over links."""

from enum import IntEnum
from typing import TYPE_CHECKING

from archmodel.engine.jit import I32, U8, Struct, inline
from archmodel.engine.logs import DataEvent
from archmodel.engine.wheel import Happening, schedule

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


class Role(IntEnum):
    OWN = 0  # issued by a task of this GPU
    REQUEST = 1  # another GPU's load or store
    REPLY = 2  # that load's data, or that store's acknowledgement
    SIGNAL = 3
    REFILL = 4  # the tracker reads a spilled entry


class Batch(Struct):
    address: int
    row_stride: int
    row_bytes: I32
    rows: I32
    size_bytes: I32
    lines: I32
    ready_cycle: int
    pending: I32  # requests, fills or replies still to come
    resume_line: I32  # where a look-up that found no free way goes on
    source: I32
    role: U8
    op: U8
    traffic_class: U8
    cached: bool
    watched: bool
    overhead: bool
    through_switch: bool  # multicast or summed

    tile: I32
    counter: I32  # rises by `amount` when it lands
    amount: int

    context: I32  # the running task that issued it
    sequence: int  # and which of its repeats

    sender: I32
    destination: I32
    next_gpu: I32
    parent: I32  # the sender's own batch
    packet_bytes: I32

    # For the data log.
    access: I32
    repeat: int
    offset: int


@inline
def settle(gpu: "Gpu", item: int, cycle: int) -> None:
    """One of the things that a batch waits for is ready at the cache in `cycle`."""
    batch = gpu.batches[item]
    batch.ready_cycle = max(batch.ready_cycle, cycle)
    batch.pending -= 1
    if not batch.pending:
        schedule(gpu.wheel, batch.ready_cycle + gpu.hit_cycles, Happening.MEMORY_DONE, item)


@inline
def describe(gpu: "Gpu", batch: Batch, row: int, start: int, end: int, event: DataEvent) -> None:
    """Fill in the data log's record of these bytes of one row."""
    event.gpu = gpu.rank
    event.address = start
    event.size_bytes = end - start
    event.sender = batch.sender
    event.access = batch.access
    event.repeat = batch.repeat
    event.offset = batch.offset + row * (batch.row_bytes - batch.row_stride) + start - batch.address
