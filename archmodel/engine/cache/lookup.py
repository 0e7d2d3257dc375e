"""Look a batch up in the cache: hits, misses, merged misses and the slices' bandwidth."""

from archmodel.engine.cache.fabric import drop_copies, reach_home
from archmodel.engine.cache.lines import Cache, first_way
from archmodel.engine.cache.partitions import HINT_BITS, hint_of, home_of, turn_at_slice
from archmodel.engine.cache.policies import Kind
from archmodel.engine.cache.replacement import BYPASSED, NO_WAY, find_or_replace, place_by_policy
from archmodel.engine.cache.sectors import fetch, pass_by, store, touched_sectors
from archmodel.engine.core.batches import Batch, settle
from archmodel.engine.core.wheel import TICK_BITS, cycle_after
from archmodel.engine.jit import inline, kernel, prefetch
from archmodel.plan.tables import NONE, Op


@inline
def list_lines(cache: Cache, batch: Batch, line_shift: int) -> int:
    """List the batch's lines first, so that the host fetches their records side by side."""
    count, rows, last_byte = 0, batch.rows, (1 << line_shift) - 1
    start = row_start = batch.address
    while rows:
        visit, row_end = cache.visits[count], row_start + batch.row_bytes
        end = min(row_end, (start | last_byte) + 1)
        visit.number, visit.first_byte = start >> line_shift, start & last_byte
        visit.last_byte = (end - 1) & last_byte
        partition = batch.partition
        if partition == NONE:
            partition = home_of(cache.partitions, visit.number)
        visit.hint = hint_of(partition, visit.number)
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
            way = first_way(cache, visit.hint >> HINT_BITS, visit.number)
            for slot in range(way, way + cache.ways, 2):  # two to a line of the host
                prefetch(cache.lines[slot])


@inline
def _look_up(cache: Cache, item: int, is_lru: bool) -> None:
    batch = cache.batches.rows[item]
    lines = list_lines(cache, batch, cache.crossbar.line_shift)
    shift, is_divided = cache.sector_shift, len(cache.partitions.rows) > 1
    now_tick = ready_tick = cache.wheel.now << TICK_BITS
    is_read, use, searched = batch.op == Op.READ, cache.lookups, False
    for index in range(batch.resume_line, lines):
        visit = cache.visits[index]
        slot, partition = cache.hints[visit.hint], visit.hint >> HINT_BITS
        if not is_lru or cache.lines[slot].tag != visit.number + 1:
            if not searched:
                searched = True
                _prefetch_sets(cache, index, lines)
            if is_lru:
                slot = find_or_replace(cache, partition, visit.number, item)
            else:
                slot = place_by_policy(cache, partition, visit.number, item, use + 1)
            if slot == NO_WAY:
                batch.resume_line, cache.lookups = index, use
                return
            if is_lru or slot != BYPASSED:
                cache.hints[visit.hint] = slot
        use += 1
        if is_lru:
            cache.lines[slot].rank = use

        count = (visit.last_byte >> shift) - (visit.first_byte >> shift) + 1
        tick = turn_at_slice(cache.partitions, visit.hint, count, now_tick)
        ready_tick = max(ready_tick, tick)
        sectors, is_bypassed = touched_sectors(visit, shift), not is_lru and slot == BYPASSED
        if is_read and not is_bypassed and not sectors & ~cache.lines[slot].present:
            continue
        if is_divided and home_of(cache.partitions, visit.number) != partition:
            if not reach_home(cache, visit, slot, item, tick, use):
                batch.resume_line, cache.lookups = index, use - 1
                return
            continue
        if is_divided and not is_read:
            drop_copies(cache, visit.number, NONE)
        if is_bypassed:
            pass_by(cache, visit.number, sectors, item, tick >> TICK_BITS)
        elif is_read:
            fetch(cache, slot, sectors, item, tick >> TICK_BITS)
        else:
            store(cache, slot, visit, item, tick >> TICK_BITS)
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
