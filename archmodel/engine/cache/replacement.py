"""Find a line in its set, or make room for it as the policy says."""

from archmodel.engine.cache.lines import Cache, Line, first_way, wait_for, write_back
from archmodel.engine.cache.policies import bypasses, rank_on_fill, rank_on_hit, victim
from archmodel.engine.core.plug_in import accept
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.plan.tables import Op, TrafficClass

NO_WAY = -1  # every way awaits a fill, and a retry is arranged
BYPASSED = -2


@inline
def is_busy(line: Line, now: int) -> bool:
    return line.fills > 0 or line.ready_cycle > now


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
def _replace(cache: Cache, slot: int, number: int, item: int) -> None:
    line = cache.lines[slot]
    if line.dirty:
        write_back(cache, slot, item)
    line.tag = number + 1
    line.present = line.arriving = 0


@kernel
def place_by_policy(cache: Cache, partition: int, number: int, item: int, lookups: int) -> int:
    """The line's slot, now ranked; NO_WAY or BYPASSED."""
    batch, view = cache.batches.rows[item], cache.policy.shown.line
    first = first_way(cache, partition, number)
    view.now, view.cycle = lookups, cache.wheel.now
    view.address, view.set = number << cache.crossbar.line_shift, first // cache.ways
    view.is_store = batch.op != Op.READ
    view.is_communication = batch.traffic_class == TrafficClass.COMMUNICATION
    for slot in range(first, first + cache.ways):
        if cache.lines[slot].tag == number + 1:
            view.rank = cache.lines[slot].rank
            cache.lines[slot].rank = rank_on_hit(cache.policy, view)
            return slot
    view.rank = 0
    if batch.op != Op.UPDATE and bypasses(cache.policy, view):  # an atomic needs the cache's adder
        return BYPASSED
    slot = _choose_slot(cache, first, item)
    if slot != NO_WAY:
        _replace(cache, slot, number, item)
        cache.lines[slot].rank = rank_on_fill(cache.policy, view)
    return slot


@kernel
def find_or_replace(cache: Cache, partition: int, number: int, item: int) -> int:
    """Only for speed: `place_by_policy` for LRU, in one pass. The caller ranks the line."""
    first = first_way(cache, partition, number)
    oldest, oldest_rank = first, cache.lines[first].rank
    for slot in range(first, first + cache.ways):
        line = cache.lines[slot]
        if line.tag == number + 1:
            return slot
        oldest = slot if line.rank < oldest_rank else oldest
        oldest_rank = min(oldest_rank, line.rank)
    if is_busy(cache.lines[oldest], cache.wheel.now):
        oldest = _choose_slot(cache, first, item)
    if oldest != NO_WAY:
        _replace(cache, oldest, number, item)
    return oldest
