"""Find a line in its set, or make room for it as the policy says."""

from archmodel.engine.cache.index import (
    LISTED_WAYS,
    MARKS,
    WAY_BITS,
    first_listed,
    marked_ways,
    set_mark,
)
from archmodel.engine.cache.lines import Cache, Line, wait_for, write_back
from archmodel.engine.cache.policies import bypasses, rank_on_fill, rank_on_hit, victim
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.plug_in import accept
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel, lowest_bit, without_lowest_bit
from archmodel.plan.tables import Op, TrafficClass

NO_WAY = -1  # every way awaits a fill, and a retry is arranged
BYPASSED = -2


@inline
def is_busy(line: Line, now: int) -> bool:
    return line.fills > 0 or line.ready_cycle > now


@inline
def find(cache: Cache, cache_set: int, number: int) -> int:
    """The line's slot, or NO_WAY."""
    for part in range(cache.index.marks_per_set):
        ways = marked_ways(cache.index, cache_set, part, number)
        while ways:
            slot = cache_set * cache.ways + part * MARKS + lowest_bit(ways)
            if cache.lines[slot].tag == number + 1:
                return slot
            ways = without_lowest_bit(ways)
    return NO_WAY


@kernel
def _stall(cache: Cache, line: Line, item: int) -> None:
    cache.set_stalls += 1
    if line.fills:
        wait_for(cache, line, -item)
    else:
        schedule(cache.wheel, line.ready_cycle, Happening.RETRY, item)


@kernel
def _choose_slot(cache: Cache, first: int, item: int) -> int:
    """An empty way, or else the policy's victim."""
    view, now, idle, lowest = cache.policy.shown, cache.wheel.now, NO_WAY, first
    for slot in range(first, first + cache.ways):
        line, way = cache.lines[slot], view.ways[slot - first]
        if not line.tag:
            return slot
        way.rank, way.address = line.rank, line.tag - 1 << cache.crossbar.line_shift
        way.dirty, way.busy = line.dirty != 0, is_busy(line, now)
        idle = idle if way.busy else slot
        lowest = slot if line.rank < cache.lines[lowest].rank else lowest
    if idle == NO_WAY:
        _stall(cache, cache.lines[lowest], item)
        return NO_WAY
    index = victim(cache.policy, view)
    for slot in range(first, first + cache.ways):
        cache.lines[slot].rank = view.ways[slot - first].rank
    is_valid = 0 <= index < cache.ways and not is_busy(cache.lines[first + index], now)
    return first + index if accept(cache.policy.victim, index, is_valid) else idle


@inline
def _replace(cache: Cache, cache_set: int, slot: int, number: int, item: int) -> None:
    line = cache.lines[slot]
    if line.dirty:
        write_back(cache, slot, item)
    line.tag = number + 1
    set_mark(cache.index, cache_set, slot - cache_set * cache.ways, number)
    line.present = line.arriving = 0


@kernel
def place_by_policy(cache: Cache, cache_set: int, number: int, item: int, lookups: int) -> int:
    """The line's slot, now ranked; NO_WAY or BYPASSED."""
    batch, view = cache.batches.rows[item], cache.policy.shown.line
    view.now, view.cycle = lookups, cache.wheel.now
    view.address, view.set = number << cache.crossbar.line_shift, cache_set
    view.is_store = batch.op != Op.READ
    view.is_communication = batch.traffic_class == TrafficClass.COMMUNICATION
    slot = find(cache, cache_set, number)
    if slot != NO_WAY:
        view.rank = cache.lines[slot].rank
        cache.lines[slot].rank = rank_on_hit(cache.policy, view)
        return slot
    view.rank = 0
    if batch.op != Op.UPDATE and bypasses(cache.policy, view):  # an atomic needs the cache's adder
        return BYPASSED
    slot = _choose_slot(cache, cache_set * cache.ways, item)
    if slot != NO_WAY:
        _replace(cache, cache_set, slot, number, item)
        cache.lines[slot].rank = rank_on_fill(cache.policy, view)
    return slot


@kernel
def _list_oldest(cache: Cache, cache_set: int) -> None:
    oldest, first, last_key = cache.index.oldest[cache_set], cache_set * cache.ways, 0
    oldest.horizon = 1
    for slot in range(first, first + cache.ways):
        oldest.horizon = max(oldest.horizon, cache.lines[slot].rank)
    for place in range(min(LISTED_WAYS, cache.ways)):
        least_step = NEVER
        for way in range(cache.ways):
            key = cache.lines[first + way].rank << WAY_BITS | way + 1
            least_step = min(least_step, (key - last_key - 1) & (NEVER - 1))  # those listed wrap
        last_key += least_step + 1
        oldest.ways |= (last_key & ((1 << WAY_BITS) - 1)) << place * WAY_BITS


@inline
def _take_oldest(cache: Cache, cache_set: int) -> int:
    """Under LRU a rank only rises, so a listed way that has not been used is still the oldest."""
    oldest, first = cache.index.oldest[cache_set], cache_set * cache.ways
    while oldest.ways and cache.lines[first + first_listed(oldest)].rank >= oldest.horizon:
        oldest.ways >>= WAY_BITS
    if not oldest.ways:
        _list_oldest(cache, cache_set)
    slot = first + first_listed(oldest)
    oldest.ways >>= WAY_BITS
    return slot


@kernel
def find_or_replace(cache: Cache, cache_set: int, number: int, item: int) -> int:
    """Only for speed: `place_by_policy` for LRU. The caller ranks the line."""
    slot = find(cache, cache_set, number)
    if slot != NO_WAY:
        return slot
    slot = _take_oldest(cache, cache_set)
    if is_busy(cache.lines[slot], cache.wheel.now):
        cache.index.oldest[cache_set].ways = 0
        slot = _choose_slot(cache, cache_set * cache.ways, item)
    if slot != NO_WAY:
        _replace(cache, cache_set, slot, number, item)
    return slot
