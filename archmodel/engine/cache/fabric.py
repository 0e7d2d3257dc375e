"""Between a compute unit's partition and a line's home.

A read leaves a copy in the unit's partition. A store goes through to the home, so that a copy is
never dirty, and every other partition drops its copy. The fabric's whole round trip is counted
once, on the way back.
"""

from archmodel.engine.cache.lines import FIRST_COPY, Cache, Line, Visit, wait_for
from archmodel.engine.cache.partitions import home_of, set_of, slice_of, turn_at_slice
from archmodel.engine.cache.policies import Kind
from archmodel.engine.cache.replacement import (
    BYPASSED,
    NO_WAY,
    find,
    find_or_replace,
    is_busy,
    place_by_policy,
)
from archmodel.engine.cache.sectors import (
    await_fills,
    covered_sectors,
    fetch,
    holds,
    pass_by,
    request_missing,
    store,
    touched_sectors,
)
from archmodel.engine.core.batches import Batch
from archmodel.engine.core.wheel import TICK_BITS, cycle_after
from archmodel.engine.jit import count_bits, inline, kernel
from archmodel.plan.tables import NONE, Op


@kernel
def drop_copies(cache: Cache, number: int, spared: int) -> None:
    """In every partition but the line's home and `spared`. Loads that await a copy still get it."""
    home = home_of(cache.partitions, number)
    for partition in range(cache.partitions.with_units):
        if partition != home and partition != spared:
            cache_set = set_of(cache.partitions, partition, number)
            slot = find(cache, cache_set, number)
            if slot != NO_WAY:
                _drop(cache, cache.lines[slot])
                cache.index.oldest[cache_set].ways = 0


@inline
def _drop(cache: Cache, copy: Line) -> None:
    cache.dropped_copies += copy.present | copy.arriving != 0
    copy.present = copy.arriving = 0
    if not is_busy(copy, cache.wheel.now):
        copy.tag = copy.rank = 0


@inline
def _turn_on_fabric(cache: Cache, batch: Batch, sectors: int) -> int:
    """The tick in which the fabric starts on so many sectors."""
    own, now_tick = cache.partitions.rows[batch.partition], cache.wheel.now << TICK_BITS
    ticks = sectors * cache.partitions.fabric_sector_ticks
    cache.fabric_bytes += sectors << cache.sector_shift
    if batch.op == Op.READ:
        own.inbound_free_tick = max(own.inbound_free_tick, now_tick) + ticks
        return own.inbound_free_tick - ticks
    own.outbound_free_tick = max(own.outbound_free_tick, now_tick) + ticks
    return own.outbound_free_tick - ticks


@inline
def _place_at_home(cache: Cache, cache_set: int, number: int, item: int, lookups: int) -> int:
    if cache.policy.kind != Kind.LRU:
        return place_by_policy(cache, cache_set, number, item, lookups)
    slot = find_or_replace(cache, cache_set, number, item)
    if slot != NO_WAY:
        cache.lines[slot].rank = lookups
    return slot


@inline
def _copy_from(
    cache: Cache, slot: int, home_slot: int, sectors: int, item: int, cycle: int
) -> None:
    copy, line = cache.lines[slot], cache.lines[home_slot]
    copy.arriving |= sectors
    if not holds(line, sectors, cache.wheel.now):
        request_missing(cache, home_slot, sectors, cache.batches.rows[item], cycle)
        copy.ready_cycle = max(copy.ready_cycle, line.ready_cycle + cache.partitions.fabric_cycles)
        if line.fills and not copy.fills:
            copy.fills = 1
            wait_for(cache, line, FIRST_COPY + slot)


@kernel
def reach_home(cache: Cache, visit: Visit, slot: int, item: int, tick: int, lookups: int) -> bool:
    """Serve a store, or a read that the copy in `slot` may lack, whose home is elsewhere.

    False if the home has no free way.
    """
    batch, partitions, now = cache.batches.rows[item], cache.partitions, cache.wheel.now
    sectors = touched_sectors(visit, cache.sector_shift)
    fills_copy = batch.op == Op.READ and slot != BYPASSED
    if fills_copy:
        copy = cache.lines[slot]
        if holds(copy, sectors, now):
            return True
        sectors &= ~(copy.present | copy.arriving)
        if not sectors:
            cache.merged_misses += 1
            await_fills(cache, copy, item)
            return True

    home, count = home_of(partitions, visit.number), count_bits(sectors)
    home_slot = _place_at_home(
        cache, set_of(partitions, home, visit.number), visit.number, item, lookups
    )
    if home_slot == NO_WAY:
        return False
    piece, ticks = (
        slice_of(partitions, home, visit.number),
        count * partitions.rows[home].sector_ticks,
    )
    tick = max(tick, turn_at_slice(partitions, piece, ticks, now << TICK_BITS))
    back_cycle = cycle_after(max(tick, _turn_on_fabric(cache, batch, count)))
    back_cycle += partitions.fabric_cycles
    batch.ready_cycle = max(batch.ready_cycle, back_cycle)
    cache.array_bytes += count << cache.sector_shift
    if fills_copy and home_slot != BYPASSED:
        cache.array_bytes += count << cache.sector_shift
        cache.lines[slot].ready_cycle = max(cache.lines[slot].ready_cycle, back_cycle)
        _copy_from(cache, slot, home_slot, sectors, item, tick >> TICK_BITS)
        await_fills(cache, cache.lines[slot], item)
    else:
        _serve_at_home(cache, visit, slot, home_slot, item, tick >> TICK_BITS)
    return True


@inline
def _serve_at_home(
    cache: Cache, visit: Visit, slot: int, home_slot: int, item: int, cycle: int
) -> None:
    """A write updates the copy that it passes. An atomic's sum is known only at home."""
    batch, sectors = cache.batches.rows[item], touched_sectors(visit, cache.sector_shift)
    cycle += cache.partitions.fabric_cycles
    if home_slot == BYPASSED:
        pass_by(cache, visit.number, sectors, item, cycle)
    elif batch.op == Op.READ:
        fetch(cache, home_slot, sectors, item, cycle)
    else:
        store(cache, home_slot, visit, item, cycle)
    if batch.op == Op.WRITE and slot != BYPASSED:
        cache.lines[slot].present |= covered_sectors(visit, cache.sector_shift)
        drop_copies(cache, visit.number, batch.partition)
    elif batch.op != Op.READ:
        drop_copies(cache, visit.number, NONE)


@kernel
def cross_uncached(cache: Cache, batch: Batch, lines: int) -> int:
    """An uncached batch takes the fabric too, and its stores drop copies. Returns its delay."""
    delay_cycles = 0
    for index in range(lines):
        visit = cache.visits[index]
        if batch.op != Op.READ:
            drop_copies(cache, visit.number, NONE)
        if batch.partition != NONE and home_of(cache.partitions, visit.number) != batch.partition:
            count = count_bits(touched_sectors(visit, cache.sector_shift))
            delay_cycles = cache.partitions.fabric_cycles
            back_cycle = cycle_after(_turn_on_fabric(cache, batch, count)) + delay_cycles
            batch.ready_cycle = max(batch.ready_cycle, back_cycle)
    return delay_cycles
