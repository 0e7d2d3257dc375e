"""A batch's way through this GPU's own memory."""

from archmodel.engine.cache.crossbar import bypass_cache, return_cycle
from archmodel.engine.cache.fabric import cross_uncached
from archmodel.engine.cache.lines import Cache, fill
from archmodel.engine.cache.lookup import list_lines, look_up
from archmodel.engine.core.batches import Batch, describe, settle
from archmodel.engine.core.logs import next_data_event
from archmodel.engine.core.recorder import record_access
from archmodel.engine.jit import inline, kernel, prefetch


@inline
def access_memory(cache: Cache, item: int, partition: int) -> None:
    """Start a batch; MEMORY_DONE follows. Only a compute unit's has a partition."""
    batch = cache.batches.rows[item]
    batch.pending, batch.partition = 1, partition
    dram = cache.crossbar.dram
    if dram.recorder.is_on:
        record_access(dram.recorder, dram.logs, batch)
    if batch.cached:
        batch.resume_line = 0
        cache.array_bytes += batch.size_bytes
        look_up(cache, item)
    else:
        cycle = cache.wheel.now
        if len(cache.partitions.rows) > 1:
            cycle += cross_uncached(cache, batch, list_lines(cache, batch))
        bypass_cache(cache.crossbar, batch, item, cycle)
        settle(cache.batches, item, cache.wheel.now)


@kernel
def log_cached_data(cache: Cache, batch: Batch) -> None:
    dram, last_byte = cache.crossbar.dram, (1 << cache.crossbar.line_shift) - 1
    for row in range(batch.rows):
        start = batch.address + row * batch.row_stride
        row_end = start + batch.row_bytes
        while start < row_end:
            end = min(row_end, (start | last_byte) + 1)
            describe(dram.gpu, batch, row, start, end, next_data_event(dram.logs))
            start = end


@inline
def take_notices(cache: Cache) -> None:
    """Pass on what DRAM has served: a fill to its line, anything else to its batch."""
    dram = cache.crossbar.dram
    for index in range(dram.notice_count):
        prefetch(cache.lines[max(-1 - dram.notices[index].owner, 0)])
    for index in range(dram.notice_count):
        prefetch(cache.waiters[cache.lines[max(-1 - dram.notices[index].owner, 0)].waiters])
    for index in range(dram.notice_count):
        notice = dram.notices[index]
        cycle = return_cycle(cache.crossbar, notice.cycle)
        if notice.owner > 0:
            settle(cache.batches, notice.owner, cycle)
        else:
            fill(cache, -1 - notice.owner, cycle)
    dram.notice_count = 0
