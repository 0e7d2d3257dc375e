"""Look a batch up in the cache: hits, misses, merged misses and the slices' bandwidth."""

from archmodel.engine.cache.fabric import drop_copies, reach_home
from archmodel.engine.cache.index import first_listed, marked_ways
from archmodel.engine.cache.lines import Cache
from archmodel.engine.cache.partitions import home_of, set_of, slice_of, turn_at_slice
from archmodel.engine.cache.policies import Kind
from archmodel.engine.cache.replacement import BYPASSED, NO_WAY, find_or_replace, place_by_policy
from archmodel.engine.cache.sectors import fetch, pass_by, store, touched_sectors
from archmodel.engine.core.batches import Batch, settle
from archmodel.engine.core.wheel import TICK_BITS, cycle_after
from archmodel.engine.jit import inline, kernel, lowest_bit, prefetch
from archmodel.plan.tables import NONE, Op


@inline
def _list_lines(cache: Cache, batch: Batch, at_home: bool) -> int:
    partitions, line_shift, partition = cache.partitions, cache.crossbar.line_shift, batch.partition
    count, rows, last_byte = 0, batch.rows, (1 << line_shift) - 1
    start = row_start = batch.address
    while rows:
        visit, row_end, number = (
            cache.visits[count],
            row_start + batch.row_bytes,
            start >> line_shift,
        )
        end = min(row_end, (start | last_byte) + 1)
        visit.number, visit.first_byte = number, start & last_byte
        visit.last_byte = (end - 1) & last_byte
        if at_home:
            partition = home_of(partitions, number)
        visit.partition, visit.piece = partition, slice_of(partitions, partition, number)
        visit.cache_set = cache_set = set_of(partitions, partition, number)
        prefetch(cache.index.marks[cache_set * cache.index.marks_per_set])
        ended = int(end == row_end)  # as arithmetic, since the host would mispredict a branch
        row_start += batch.row_stride & -ended
        start = end + (row_start - end & -ended)
        rows -= ended
        count += 1
    return count


@kernel
def list_lines(cache: Cache, batch: Batch) -> int:
    """Fill in a visit for each of the batch's lines, and return their count."""
    if batch.partition == NONE:
        return _list_lines(cache, batch, True)
    return _list_lines(cache, batch, False)


@inline
def _prefetch_slot(cache: Cache, cache_set: int, ways: int) -> int:
    """Returns the slot: of the first of the marked `ways`, or else of the likely victim."""
    first = cache_set * cache.ways
    way = lowest_bit(ways) if ways else first_listed(cache.index.oldest[cache_set])
    if way < 0:
        for other in range(2, cache.ways, 2):  # two to a line of the host
            prefetch(cache.lines[first + other])
    prefetch(cache.lines[first + max(way, 0)])
    return first + max(way, 0)


@kernel
def _prefetch_homes(cache: Cache, lines: int) -> None:
    for index in range(lines):
        number, partitions = cache.visits[index].number, cache.partitions
        cache_set = set_of(partitions, home_of(partitions, number), number)
        _prefetch_slot(cache, cache_set, marked_ways(cache.index, cache_set, 0, number))


@kernel
def _guess_slots(cache: Cache, lines: int) -> None:
    """A pass of its own, so that the host fetches the records of all lines side by side."""
    misses = 0
    for index in range(lines):
        visit = cache.visits[index]
        ways = marked_ways(cache.index, visit.cache_set, 0, visit.number)
        visit.slot = _prefetch_slot(cache, visit.cache_set, ways)
        misses += not ways
    if misses and len(cache.partitions.rows) > 1:
        _prefetch_homes(cache, lines)


@inline
def _look_up(cache: Cache, item: int, is_lru: bool) -> None:
    batch = cache.batches.rows[item]
    lines = list_lines(cache, batch)
    _guess_slots(cache, lines)
    shift, is_divided = cache.sector_shift, len(cache.partitions.rows) > 1
    now_tick = ready_tick = cache.wheel.now << TICK_BITS
    is_read, use = batch.op == Op.READ, cache.lookups
    for index in range(batch.resume_line, lines):
        visit = cache.visits[index]
        slot, partition = visit.slot, visit.partition
        if not is_lru or cache.lines[slot].tag != visit.number + 1:
            if is_lru:
                slot = find_or_replace(cache, visit.cache_set, visit.number, item)
            else:
                slot = place_by_policy(cache, visit.cache_set, visit.number, item, use + 1)
            if slot == NO_WAY:
                batch.resume_line, cache.lookups = index, use
                return
        use += 1
        if is_lru:
            cache.lines[slot].rank = use

        count = (visit.last_byte >> shift) - (visit.first_byte >> shift) + 1
        ticks = count * cache.partitions.rows[partition].sector_ticks
        tick = turn_at_slice(cache.partitions, visit.piece, ticks, now_tick)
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
