"""The last-level cache: set-associative, sectored and write-back, with merged misses."""

from typing import TYPE_CHECKING

from archmodel.engine.batches import settle
from archmodel.engine.crossbar import request_line
from archmodel.engine.hashing import scatter
from archmodel.engine.jit import I32, U8, Arena, Rows, Struct, inline, kernel
from archmodel.engine.lists import Lists, give_back, make_lists, take
from archmodel.engine.wheel import TICK_BITS, Happening, cycle_after, schedule
from archmodel.machine.model import Machine
from archmodel.plan.tables import Op

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu

HINTS = 1 << 16
WAITER_MARGIN = 128
NO_WAY = -1


class Line(Struct):
    tag: int  # the line's number plus one; 0 while empty
    last_use: int
    ready_cycle: int  # of its latest fill
    waiters: I32
    present: U8  # sectors, one bit each
    arriving: U8
    dirty: U8
    fills: U8  # requests that DRAM has not served yet


class Cache(Struct):
    lines: Rows[Line]
    dirty_source: Rows[I32]
    hints: Rows[I32]  # where a line was last found; only saves the host a search of the set
    slice_free_tick: Rows[int]
    waiters: Rows[I32]  # a batch that waits for a fill; negated, one that waits for a free way
    waiter_lists: Lists
    bursts_of: Rows[U8]  # by sector mask
    fetched_with: Rows[U8]  # the sectors that those bursts cover
    sets: int
    ways: int
    sector_shift: int
    sector_ticks: int
    dirty_lines: int
    lookups: int
    misses: int
    merged_misses: int
    write_backs: int
    set_stalls: int


def _overlapping(mask: int, from_bytes: int, to_bytes: int, line_bytes: int) -> int:
    starts = range(0, line_bytes, min(from_bytes, to_bytes))
    return sum({1 << start // to_bytes for start in starts if mask >> start // from_bytes & 1})


def make_cache(arena: Arena, machine: Machine) -> Cache:
    cache, burst = machine.cache, machine.dram.burst_bytes
    sector, line = cache.sector_bytes, cache.line_bytes
    bursts = [_overlapping(mask, sector, burst, line) for mask in range(1 << line // sector)]
    return Cache(
        lines=arena.rows(Line, cache.sets * cache.ways),
        dirty_source=arena.rows(I32, cache.sets * cache.ways),
        hints=arena.rows(I32, HINTS),
        slice_free_tick=arena.rows(int, cache.slices),
        waiters=arena.rows(I32, 16 * WAITER_MARGIN + 1),
        waiter_lists=make_lists(arena, 16 * WAITER_MARGIN, WAITER_MARGIN),
        bursts_of=arena.holding(U8, bursts),
        fetched_with=arena.holding(U8, [_overlapping(m, burst, sector, line) for m in bursts]),
        sets=cache.sets,
        ways=cache.ways,
        sector_shift=sector.bit_length() - 1,
        sector_ticks=round(sector / cache.slice_bytes_per_cycle * (1 << TICK_BITS)),
    )


@inline
def _wait_for(cache: Cache, line: Line, waiter: int) -> None:
    item = take(cache.waiter_lists)
    cache.waiters[item] = waiter
    cache.waiter_lists.next[item] = line.waiters
    line.waiters = item


@inline
def fill(gpu: "Gpu", slot: int, cycle: int) -> None:
    """DRAM has served one of a line's requests; the data will be here in `cycle`."""
    cache = gpu.cache
    line = cache.lines[slot]
    line.ready_cycle = max(line.ready_cycle, cycle)
    line.fills -= 1
    while line.waiters and not line.fills:
        item = line.waiters
        line.waiters = cache.waiter_lists.next[item]
        give_back(cache.waiter_lists, item)
        if cache.waiters[item] > 0:
            settle(gpu, cache.waiters[item], line.ready_cycle)
        else:
            schedule(gpu.wheel, line.ready_cycle, Happening.RETRY, -cache.waiters[item])


@inline
def _write_back(gpu: "Gpu", slot: int, item: int) -> None:
    """The batch that causes a write-back waits for it to land, which is what pushes back."""
    cache, batch = gpu.cache, gpu.batches[item]
    line = cache.lines[slot]
    bursts, source = cache.bursts_of[line.dirty], cache.dirty_source[slot]
    batch.pending += request_line(
        gpu, line.tag - 1, bursts, Op.WRITE, source, batch.traffic_class, item, gpu.wheel.now
    )
    line.dirty = 0
    cache.dirty_lines -= 1
    cache.write_backs += 1


@kernel
def _find_or_replace(gpu: "Gpu", number: int, item: int) -> int:
    """The line's slot; NO_WAY, with a retry arranged, if every way awaits a fill."""
    cache = gpu.cache
    wraps = number // cache.sets
    index = number - wraps * cache.sets + scatter(wraps, cache.sets)
    first = (index - cache.sets if index >= cache.sets else index) * cache.ways
    oldest, oldest_use = first, cache.lines[first].last_use
    for slot in range(first, first + cache.ways):
        line = cache.lines[slot]
        if line.tag == number + 1:
            return slot
        oldest = slot if line.last_use < oldest_use else oldest
        oldest_use = min(oldest_use, line.last_use)

    victim, line = oldest, cache.lines[oldest]
    if line.fills or line.ready_cycle > gpu.wheel.now:
        victim = _oldest_idle_way(cache, first, gpu.wheel.now)
        if victim == NO_WAY:
            cache.set_stalls += 1
            if line.fills:
                _wait_for(cache, line, -item)
            else:
                schedule(gpu.wheel, line.ready_cycle, Happening.RETRY, item)
            return NO_WAY
        line = cache.lines[victim]
    if line.dirty:
        _write_back(gpu, victim, item)
    line.tag = number + 1
    line.present = line.arriving = 0
    return victim


@kernel
def _oldest_idle_way(cache: Cache, first: int, now: int) -> int:
    victim = NO_WAY
    for slot in range(first, first + cache.ways):
        line = cache.lines[slot]
        idle = not line.fills and line.ready_cycle <= now
        if idle and (victim == NO_WAY or line.last_use < cache.lines[victim].last_use):
            victim = slot
    return victim


@kernel
def _fetch(gpu: "Gpu", slot: int, sectors: int, item: int, cycle: int) -> None:
    """Have the batch wait for those of `sectors` that are not here yet."""
    cache, batch = gpu.cache, gpu.batches[item]
    line = cache.lines[slot]
    if not line.fills and line.ready_cycle <= gpu.wheel.now:
        line.present |= line.arriving
        line.arriving = 0
        if not sectors & ~line.present:
            return
    missing = sectors & ~(line.present | line.arriving)
    if missing:
        cache.misses += 1
        line.arriving |= cache.fetched_with[missing] & ~line.present
        bursts, owner = cache.bursts_of[missing], -1 - slot
        line.fills += request_line(
            gpu, line.tag - 1, bursts, Op.READ, batch.source, batch.traffic_class, owner, cycle
        )
    else:
        cache.merged_misses += 1
    if line.fills:
        batch.pending += 1
        _wait_for(cache, line, item)
    else:
        batch.ready_cycle = max(batch.ready_cycle, line.ready_cycle)


@kernel
def _store(gpu: "Gpu", slot: int, sectors: int, whole: int, item: int, cycle: int) -> None:
    """A write fetches only the sectors that it does not cover whole; an atomic fetches all."""
    cache, batch = gpu.cache, gpu.batches[item]
    line = cache.lines[slot]
    overwritten = whole if batch.op == Op.WRITE else 0
    if sectors & ~overwritten & ~line.present:
        _fetch(gpu, slot, sectors & ~overwritten, item, cycle)
    elif sectors & ~(line.present | line.arriving):
        cache.misses += 1
    line.present |= overwritten
    cache.dirty_lines += line.dirty == 0
    line.dirty |= sectors
    cache.dirty_source[slot] = batch.source


@kernel
def look_up(gpu: "Gpu", item: int) -> None:
    cache, batch = gpu.cache, gpu.batches[item]
    line_shift, shift = gpu.crossbar.line_shift, cache.sector_shift
    last_byte, slices = (1 << line_shift) - 1, len(cache.slice_free_tick)
    now_tick = ready_tick = gpu.wheel.now << TICK_BITS
    is_read, skipped, use = batch.op == Op.READ, batch.resume_byte, cache.lookups
    for row in range(batch.resume_row, batch.rows):
        row_start = batch.address + row * batch.row_stride
        start, row_end, skipped = row_start + skipped, row_start + batch.row_bytes, 0
        while start < row_end:
            number, end = start >> line_shift, min(row_end, (start | last_byte) + 1)
            hint = scatter(number, HINTS)
            slot = cache.hints[hint]
            if cache.lines[slot].tag != number + 1:
                slot = _find_or_replace(gpu, number, item)
                if slot == NO_WAY:
                    batch.resume_row, batch.resume_byte = row, start - row_start
                    cache.lookups = use
                    return
                cache.hints[hint] = slot
            line = cache.lines[slot]
            line.last_use = use = use + 1

            first, last = (start & last_byte) >> shift, ((end - 1) & last_byte) >> shift
            sectors, piece = (2 << last) - (1 << first), hint * slices // HINTS
            tick = max(cache.slice_free_tick[piece], now_tick)
            cache.slice_free_tick[piece] = tick + (last - first + 1) * cache.sector_ticks
            ready_tick = max(ready_tick, tick)
            if not is_read:
                ragged = (start & ((1 << shift) - 1) > 0) << first
                ragged |= (end & ((1 << shift) - 1) > 0) << last
                _store(gpu, slot, sectors, sectors & ~ragged, item, tick >> TICK_BITS)
            elif sectors & ~line.present:
                _fetch(gpu, slot, sectors, item, tick >> TICK_BITS)
            start = end
    cache.lookups = use
    settle(gpu, item, cycle_after(ready_tick))


@kernel
def flush_some(gpu: "Gpu", item: int, slot: int, lines: int) -> int:
    """Write back up to `lines` dirty lines from `slot` on. Returns where to go on; 0 at the end."""
    cache = gpu.cache
    while slot < len(cache.lines) and cache.dirty_lines:
        if cache.lines[slot].dirty:
            if not lines:
                return slot
            _write_back(gpu, slot, item)
            lines -= 1
        slot += 1
    return 0
