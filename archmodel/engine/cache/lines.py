"""The last-level cache: set-associative, sectored and write-back."""

from typing import Annotated

from archmodel.engine.cache.crossbar import Crossbar, request_line
from archmodel.engine.cache.index import Index, make_index
from archmodel.engine.cache.partitions import Partitions, make_partitions
from archmodel.engine.cache.policies import CachePolicy, SetView, Way
from archmodel.engine.core.batches import Batches, settle
from archmodel.engine.core.lists import Lists, give_back, make_lists, take
from archmodel.engine.core.wheel import Happening, Wheel, schedule
from archmodel.engine.jit import I32, U8, Arena, Ref, Rows, Struct, count_bits, inline, kernel
from archmodel.machine.model import Machine
from archmodel.plan.tables import Op

WAITER_MARGIN = 256
FIRST_COPY = 1 << 30  # the waiter that stands for the copy in slot 0


class Line(Struct):
    tag: int  # the line's number plus one; 0 while empty
    rank: int  # as the policy has given it
    ready_cycle: int  # of its latest fill
    waiters: I32
    present: U8  # sectors, one bit each
    arriving: U8
    dirty: U8
    fills: U8  # requests that DRAM has not served yet; 1 for a copy that awaits its home


class Waiters(Struct):
    """Some of the batches and copies that wait for a line's fill.

    Batches that wait for a free way are negated.
    """

    count: I32
    batches: Annotated[Rows[I32], 7]


class Visit(Struct):
    """The bytes of one line that a batch touches."""

    number: int
    partition: I32  # where it looks first
    cache_set: I32
    slot: I32  # a guess
    piece: I32  # its slice
    first_byte: I32
    last_byte: I32


class Cache(Struct):
    wheel: Ref[Wheel]
    batches: Ref[Batches]
    crossbar: Ref[Crossbar]
    lines: Rows[Line]
    dirty_source: Rows[I32]
    index: Index
    visits: Rows[Visit]  # of the batch at hand
    partitions: Partitions
    waiters: Rows[Waiters]
    waiter_lists: Lists
    bursts_of: Rows[U8]  # by sector mask
    fetched_with: Rows[U8]  # the sectors that a miss of these brings in
    ways: int
    sector_shift: int
    dirty_lines: int
    lookups: int
    misses: int
    merged_misses: int
    write_backs: int
    set_stalls: int
    fabric_bytes: int
    dropped_copies: int
    array_bytes: int  # read or written: by accesses, fills and write-backs
    policy: CachePolicy


def _overlapping(mask: int, from_bytes: int, to_bytes: int, line_bytes: int) -> int:
    starts = range(0, line_bytes, min(from_bytes, to_bytes))
    return sum({1 << start // to_bytes for start in starts if mask >> start // from_bytes & 1})


def fetched_with(machine: Machine) -> list[int]:
    sector, line = machine.cache.sector_bytes, machine.cache.line_bytes
    fetch = max(machine.dram.burst_bytes, machine.cache.fetch_bytes or sector)
    masks = (_overlapping(mask, sector, fetch, line) for mask in range(1 << line // sector))
    return [_overlapping(mask, fetch, sector, line) for mask in masks]


def make_cache(arena: Arena, machine: Machine, batches: Batches, crossbar: Crossbar) -> Cache:
    cache, burst = machine.cache, machine.dram.burst_bytes
    sector, line = cache.sector_bytes, cache.line_bytes
    masks = range(1 << line // sector)
    partitions = make_partitions(arena, cache)
    slots = int(partitions.rows.array["sets"].sum()) * cache.ways
    return Cache(
        wheel=batches.wheel,
        batches=batches,
        crossbar=crossbar,
        lines=arena.rows(Line, slots),
        dirty_source=arena.rows(I32, slots),
        index=make_index(arena, slots // cache.ways, cache.ways),
        visits=arena.rows(Visit, 2 * machine.compute.batch_lines),
        partitions=partitions,
        waiters=arena.rows(Waiters, 16 * WAITER_MARGIN + 1),
        waiter_lists=make_lists(arena, 16 * WAITER_MARGIN, WAITER_MARGIN),
        bursts_of=arena.holding(U8, [_overlapping(mask, sector, burst, line) for mask in masks]),
        fetched_with=arena.holding(U8, fetched_with(machine)),
        policy=CachePolicy(shown=SetView(ways=arena.rows(Way, cache.ways))),
        ways=cache.ways,
        sector_shift=sector.bit_length() - 1,
    )


@inline
def wait_for(cache: Cache, line: Line, waiter: int) -> None:
    waiters = cache.waiters[line.waiters]
    if not line.waiters or waiters.count == len(waiters.batches):
        item = take(cache.waiter_lists)
        cache.waiter_lists.next[item], line.waiters = line.waiters, item
        waiters = cache.waiters[item]
        waiters.count = 0
    waiters.batches[waiters.count] = waiter
    waiters.count += 1


@inline
def _take_waiters(cache: Cache, line: Line) -> int:
    item = line.waiters
    line.waiters = cache.waiter_lists.next[item]
    give_back(cache.waiter_lists, item)
    return item


@inline
def _wake(cache: Cache, waiter: int, cycle: int) -> None:
    if waiter > 0:
        settle(cache.batches, waiter, cycle)
    else:
        schedule(cache.wheel, cycle, Happening.RETRY, -waiter)


@kernel
def _fill_copy(cache: Cache, copy: Line, home_cycle: int) -> None:
    copy.ready_cycle = max(copy.ready_cycle, home_cycle + cache.partitions.fabric_cycles)
    copy.fills = 0
    while copy.waiters:
        waiters = cache.waiters[_take_waiters(cache, copy)]
        for index in range(waiters.count - 1, -1, -1):
            _wake(cache, waiters.batches[index], copy.ready_cycle)


@inline
def fill(cache: Cache, slot: int, cycle: int) -> None:
    """DRAM has served one of a line's requests; the data will be here in `cycle`."""
    line = cache.lines[slot]
    line.ready_cycle = ready_cycle = max(line.ready_cycle, cycle)
    line.fills -= 1
    while line.waiters and not line.fills:
        waiters = cache.waiters[_take_waiters(cache, line)]
        for index in range(waiters.count - 1, -1, -1):
            waiter = waiters.batches[index]
            if waiter < FIRST_COPY:
                _wake(cache, waiter, ready_cycle)
            else:
                _fill_copy(cache, cache.lines[waiter - FIRST_COPY], ready_cycle)


@inline
def write_back(cache: Cache, slot: int, item: int) -> None:
    """The batch that causes a write-back waits for it to land, which is what pushes back."""
    batch = cache.batches.rows[item]
    line = cache.lines[slot]
    bursts, source = cache.bursts_of[line.dirty], cache.dirty_source[slot]
    batch.pending += request_line(
        cache.crossbar,
        line.tag - 1,
        bursts,
        Op.WRITE,
        source,
        batch.traffic_class,
        item,
        cache.wheel.now,
    )
    cache.array_bytes += count_bits(line.dirty) << cache.sector_shift
    line.dirty = 0
    cache.dirty_lines -= 1
    cache.write_backs += 1


@kernel
def flush_some(cache: Cache, item: int, slot: int, lines: int) -> int:
    """Write back up to `lines` dirty lines from `slot` on. Returns where to go on; 0 at the end."""
    while slot < len(cache.lines) and cache.dirty_lines:
        if cache.lines[slot].dirty:
            if not lines:
                return slot
            write_back(cache, slot, item)
            lines -= 1
        slot += 1
    return 0
