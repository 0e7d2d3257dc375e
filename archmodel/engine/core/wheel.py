"""The event queue of one GPU: a list for each core cycle, served first come, first served."""

from enum import IntEnum

from archmodel.engine.core.lists import NEVER, Lists, Queue, give_back, make_lists, pop, push, take
from archmodel.engine.jit import I32, Arena, Rows, Struct, inline, lowest_bit

SLOTS = 8192
TICK_BITS = 16  # ports, slices and links keep their time in 65,536ths of a cycle


class Happening(IntEnum):
    ISSUE = 0  # a port may issue its next batch
    MEMORY_DONE = 1  # a batch has been served
    WAKE = 2  # a running task may go on
    RETRY = 3  # a batch that found no free way looks again
    DISPATCH = 4
    LAUNCH = 5  # a route may have credits for its next batch
    SENT = 6  # a copy engine's batch has left the wire
    ARRIVE = 7  # a message reaches this GPU
    DELIVER = 8  # and has passed its port


class Event(Struct):
    cycle: int
    happening: I32
    subject: I32


class Wheel(Struct):
    now: int
    pending: int
    slots: Rows[Queue]
    occupied: Rows[int]  # one bit a slot
    events: Rows[Event]
    lists: Lists


def make_wheel(arena: Arena, margin: int) -> Wheel:
    return Wheel(
        slots=arena.rows(Queue, SLOTS),
        occupied=arena.rows(int, SLOTS // 64),
        events=arena.rows(Event, 4 * margin + 1),
        lists=make_lists(arena, 4 * margin, margin),
    )


@inline
def cycle_after(tick: int) -> int:
    return (tick + (1 << TICK_BITS) - 1) >> TICK_BITS


@inline
def schedule(wheel: Wheel, cycle: int, happening: int, subject: int) -> None:
    """An event beyond the wheel's reach waits in its last slot, and is scheduled again there."""
    item = take(wheel.lists)
    event = wheel.events[item]
    event.cycle = cycle
    event.happening = happening
    event.subject = subject
    slot = min(max(cycle, wheel.now), wheel.now + SLOTS - 1) & (SLOTS - 1)
    push(wheel.lists, wheel.slots[slot], item)
    wheel.occupied[slot >> 6] |= 1 << (slot & 63)
    wheel.pending += 1


@inline
def next_cycle(wheel: Wheel) -> int:
    if not wheel.pending:
        return NEVER
    cycle = wheel.now
    while True:
        slot = cycle & (SLOTS - 1)
        later = wheel.occupied[slot >> 6] >> (slot & 63)
        if later:
            return cycle + lowest_bit(later)
        cycle += 64 - (slot & 63)


@inline
def next_event(wheel: Wheel) -> Event:
    """Only to prefetch for: an earlier one may yet be scheduled, and there may be none."""
    return wheel.events[wheel.slots[next_cycle(wheel) & (SLOTS - 1)].head]


@inline
def pop_event(wheel: Wheel) -> Event:
    """The first event of `now`. Read it before the next `schedule`, which may reuse it."""
    slot = wheel.now & (SLOTS - 1)
    item = pop(wheel.lists, wheel.slots[slot])
    if not wheel.slots[slot].head:
        wheel.occupied[slot >> 6] &= ~(1 << (slot & 63))
    wheel.pending -= 1
    give_back(wheel.lists, item)
    return wheel.events[item]
