"""The controller's policies: the scheduler ranks requests, and the page policy closes rows."""

from enum import IntEnum
from typing import Annotated

from archmodel.engine.core.plug_in import PlugIn, accept
from archmodel.engine.jit import Rows, Struct, call_address, inline

RANKS = 16
KEEP_OPEN = -1
MAX_OPEN_CYCLES = 1 << 30


class RequestView(Struct):
    """A request in a bank's queue. A scheduler may change `state`. Cycles are the DRAM's."""

    cycle: int
    arrival_cycle: int
    channel: int
    bank: int  # within the channel
    row: int
    row_hit: bool
    row_bursts: int  # served from the bank's open row since it was opened
    is_store: bool  # a write or an update
    is_communication: bool
    state: Annotated[Rows[int], 8]  # the scheduler's own, one set for each channel


class RowView(Struct):
    """An open row that has just served a request. A page policy may change `state`."""

    cycle: int
    channel: int
    bank: int
    row: int
    row_bursts: int
    waiting_hits: int  # requests in the bank's queues for this row
    waiting_misses: int  # and for others
    state: Annotated[Rows[int], 8]  # the policy's own, one set for each bank


@inline
def first_ready(view: RequestView) -> int:
    """The lowest rank goes first, and within a rank the oldest request."""
    return 0 if view.row_hit else 1


@inline
def first_come(view: RequestView) -> int:
    return 0


@inline
def open_page(view: RowView) -> int:
    return KEEP_OPEN


@inline
def closed_page(view: RowView) -> int:
    """Close the row at once, unless a request waits for it (Rixner et al., ISCA 2000)."""
    return KEEP_OPEN if view.waiting_hits else 0


class Scheduler(IntEnum):
    FR_FCFS = 0
    FCFS = 1
    USER = 2


class PagePolicy(IntEnum):
    OPEN = 0
    CLOSED = 1
    USER = 2


class Scheduling(Struct):
    kind: int
    rank: PlugIn


class Paging(Struct):
    kind: int
    close_after: PlugIn


@inline
def rank_of(scheduling: Scheduling, view: RequestView) -> int:
    if scheduling.rank.address:
        rank = call_address(scheduling.rank.address, view)
        if accept(scheduling.rank, rank, 0 <= rank < RANKS):
            return rank
    return first_come(view) if scheduling.kind == Scheduler.FCFS else first_ready(view)


@inline
def close_after(paging: Paging, view: RowView) -> int:
    if paging.close_after.address:
        cycles = call_address(paging.close_after.address, view)
        if accept(paging.close_after, cycles, KEEP_OPEN <= cycles <= MAX_OPEN_CYCLES):
            return cycles
    return closed_page(view) if paging.kind == PagePolicy.CLOSED else open_page(view)
