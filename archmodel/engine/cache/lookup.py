"""Look a batch up in the cache: hits, misses, merged misses and the slices' bandwidth."""

from archmodel.engine.cache.crossbar import request_line
from archmodel.engine.cache.lines import (
    HINT_BITS,
    HINTS,
    Cache,
    first_way,
    wait_for,
)
from archmodel.engine.cache.policies import Kind
from archmodel.engine.cache.replacement import BYPASSED, NO_WAY, find_or_replace, place_by_policy
from archmodel.engine.core.batches import Batch, settle
from archmodel.engine.core.hashing import scatter
from archmodel.engine.core.wheel import TICK_BITS, cycle_after
from archmodel.engine.jit import count_bits, inline, kernel, prefetch
from archmodel.plan.tables import Op


@inline
def _fetch(cache: Cache, slot: int, sectors: int, item: int, cycle: int) -> None:
    """Have the batch wait for those of `sectors` that are not here yet."""
    batch = cache.batches.rows[item]
    line = cache.lines[slot]
    if not line.fills and line.ready_cycle <= cache.wheel.now:
        line.present |= line.arriving
        line.arriving = 0
        if not sectors & ~line.present:
            return
    missing = sectors & ~(line.present | line.arriving)
    if missing:
        cache.misses += 1
        cache.array_bytes += count_bits(missing) << cache.sector_shift
        line.arriving |= cache.fetched_with[missing] & ~line.present
        bursts, owner = cache.bursts_of[missing], -1 - slot
        line.fills += request_line(
            cache.crossbar,
            line.tag - 1,
            bursts,
            Op.READ,
            batch.source,
            batch.traffic_class,
            owner,
            cycle,
        )
    else:
        cache.merged_misses += 1
    if line.fills:
        batch.pending += 1
        wait_for(cache, line, item)
    else:
        batch.ready_cycle = max(batch.ready_cycle, line.ready_cycle)


@kernel
def _store(cache: Cache, slot: int, sectors: int, whole: int, item: int, cycle: int) -> None:
    """A write fetches only the sectors that it does not cover whole; an atomic fetches all."""
    batch = cache.batches.rows[item]
    line = cache.lines[slot]
    overwritten = whole if batch.op == Op.WRITE else 0
    if sectors & ~overwritten & ~line.present:
        _fetch(cache, slot, sectors & ~overwritten, item, cycle)
    elif sectors & ~(line.present | line.arriving):
        cache.misses += 1
    line.present |= overwritten
    cache.dirty_lines += line.dirty == 0
    line.dirty |= sectors
    cache.dirty_source[slot] = batch.source


@inline
def _list_lines(cache: Cache, batch: Batch, line_shift: int) -> int:
    """List the batch's lines first, so that the host fetches their records side by side."""
    count, rows, last_byte = 0, batch.rows, (1 << line_shift) - 1
    start = row_start = batch.address
    while rows:
        visit, row_end = cache.visits[count], row_start + batch.row_bytes
        end = min(row_end, (start | last_byte) + 1)
        visit.number, visit.first_byte = start >> line_shift, start & last_byte
        visit.last_byte = (end - 1) & last_byte
        visit.hint = scatter(visit.number, HINTS)
        prefetch(cache.lines[cache.hints[visit.hint]])
        ended = int(end == row_end)  # as arithmetic, since the host would mispredict a branch
        row_start += batch.row_stride & -ended
        start = end + (row_start - end & -ended)
        rows -= ended
        count += 1
    return count


@kernel
def _prefetch_sets(cache: Cache, first: int, end: int) -> None:
    for index in range(first, end):
        visit = cache.visits[index]
        if cache.lines[cache.hints[visit.hint]].tag != visit.number + 1:
            way = first_way(cache, visit.number)
            for slot in range(way, way + cache.ways, 2):  # two to a line of the host
                prefetch(cache.lines[slot])


@kernel
def _pass_by(cache: Cache, number: int, sectors: int, item: int, cycle: int) -> None:
    batch, bursts = cache.batches.rows[item], cache.bursts_of[sectors]
    cache.misses += 1
    batch.pending += request_line(
        cache.crossbar, number, bursts, batch.op, batch.source, batch.traffic_class, item, cycle
    )


@inline
def _look_up(cache: Cache, item: int, is_lru: bool) -> None:
    batch = cache.batches.rows[item]
    lines = _list_lines(cache, batch, cache.crossbar.line_shift)
    shift, slices = cache.sector_shift, len(cache.slice_free_tick)
    now_tick = ready_tick = cache.wheel.now << TICK_BITS
    is_read, use, searched = batch.op == Op.READ, cache.lookups, False
    for index in range(batch.resume_line, lines):
        visit = cache.visits[index]
        slot = cache.hints[visit.hint]
        if not is_lru or cache.lines[slot].tag != visit.number + 1:
            if not searched:
                searched = True
                _prefetch_sets(cache, index, lines)
            if is_lru:
                slot = find_or_replace(cache, visit.number, item)
            else:
                slot = place_by_policy(cache, visit.number, item, use + 1)
            if slot == NO_WAY:
                batch.resume_line, cache.lookups = index, use
                return
            if is_lru or slot != BYPASSED:
                cache.hints[visit.hint] = slot
        use += 1
        if is_lru:
            cache.lines[slot].rank = use

        first, last = visit.first_byte >> shift, visit.last_byte >> shift
        sectors, piece = (2 << last) - (1 << first), visit.hint * slices >> HINT_BITS
        tick = max(cache.slice_free_tick[piece], now_tick)
        cache.slice_free_tick[piece] = tick + (last - first + 1) * cache.sector_ticks
        ready_tick = max(ready_tick, tick)
        if not is_lru and slot == BYPASSED:
            cache.array_bytes -= visit.last_byte + 1 - visit.first_byte
            _pass_by(cache, visit.number, sectors, item, tick >> TICK_BITS)
        elif not is_read:
            ragged = (visit.first_byte > first << shift) << first
            ragged |= (visit.last_byte + 1 < last + 1 << shift) << last
            _store(cache, slot, sectors, sectors & ~ragged, item, tick >> TICK_BITS)
        elif sectors & ~cache.lines[slot].present:
            _fetch(cache, slot, sectors, item, tick >> TICK_BITS)
    cache.lookups = use
    settle(cache.batches, item, cycle_after(ready_tick))


@kernel
def _look_up_by_policy(cache: Cache, item: int) -> None:
    _look_up(cache, item, False)


@kernel
def look_up(cache: Cache, item: int) -> None:
    """The loop is compiled twice, so that the default policy pays nothing for the others."""
    if cache.policy.kind == Kind.LRU:
        _look_up(cache, item, True)
    else:
        _look_up_by_policy(cache, item)
