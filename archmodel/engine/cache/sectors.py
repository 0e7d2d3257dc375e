"""What a batch does to a line at its home: fetch what is missing, store, or pass it by."""

from archmodel.engine.cache.crossbar import request_line
from archmodel.engine.cache.lines import Cache, Line, Visit, wait_for
from archmodel.engine.core.batches import Batch
from archmodel.engine.jit import count_bits, inline, kernel
from archmodel.plan.tables import Op


@inline
def touched_sectors(visit: Visit, shift: int) -> int:
    return (2 << (visit.last_byte >> shift)) - (1 << (visit.first_byte >> shift))


@inline
def covered_sectors(visit: Visit, shift: int) -> int:
    """Those of which it touches every byte."""
    first, last = visit.first_byte >> shift, visit.last_byte >> shift
    ragged = (visit.first_byte > first << shift) << first
    ragged |= (visit.last_byte + 1 < last + 1 << shift) << last
    return touched_sectors(visit, shift) & ~ragged


@inline
def holds(line: Line, sectors: int, now: int) -> bool:
    """Whether all of them are here, after taking in the fills that have arrived."""
    if not line.fills and line.ready_cycle <= now:
        line.present |= line.arriving
        line.arriving = 0
    return not sectors & ~line.present


@inline
def request_missing(cache: Cache, slot: int, sectors: int, batch: Batch, cycle: int) -> None:
    """Ask DRAM for those that are neither here nor on their way."""
    line = cache.lines[slot]
    known = line.present | line.arriving
    if not sectors & ~known:
        cache.merged_misses += 1
        return
    fetched = cache.fetched_with[sectors & ~known] & ~known
    cache.misses += 1
    cache.array_bytes += count_bits(fetched) << cache.sector_shift
    line.arriving |= fetched
    bursts, owner = cache.bursts_of[fetched], -1 - slot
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


@inline
def await_fills(cache: Cache, line: Line, item: int) -> None:
    batch = cache.batches.rows[item]
    if line.fills:
        batch.pending += 1
        wait_for(cache, line, item)
    else:
        batch.ready_cycle = max(batch.ready_cycle, line.ready_cycle)


@inline
def fetch(cache: Cache, slot: int, sectors: int, item: int, cycle: int) -> None:
    """Have the batch wait for those of `sectors` that are not here yet."""
    if not holds(cache.lines[slot], sectors, cache.wheel.now):
        request_missing(cache, slot, sectors, cache.batches.rows[item], cycle)
        await_fills(cache, cache.lines[slot], item)


@kernel
def store(cache: Cache, slot: int, visit: Visit, item: int, cycle: int) -> None:
    """A write fetches only the sectors that it does not cover whole; an atomic fetches all."""
    batch, line = cache.batches.rows[item], cache.lines[slot]
    sectors = touched_sectors(visit, cache.sector_shift)
    overwritten = covered_sectors(visit, cache.sector_shift) if batch.op == Op.WRITE else 0
    if sectors & ~overwritten & ~line.present:
        fetch(cache, slot, sectors & ~overwritten, item, cycle)
    elif sectors & ~(line.present | line.arriving):
        cache.misses += 1
    line.present |= overwritten
    cache.dirty_lines += line.dirty == 0
    line.dirty |= sectors
    cache.dirty_source[slot] = batch.source


@kernel
def pass_by(cache: Cache, number: int, sectors: int, item: int, cycle: int) -> None:
    batch, bursts = cache.batches.rows[item], cache.bursts_of[sectors]
    cache.misses += 1
    batch.pending += request_line(
        cache.crossbar, number, bursts, batch.op, batch.source, batch.traffic_class, item, cycle
    )
