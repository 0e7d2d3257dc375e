"""A batch's way through this GPU's own memory."""

from typing import TYPE_CHECKING

from archmodel.engine.batches import Batch, describe, settle
from archmodel.engine.cache import fill
from archmodel.engine.crossbar import arrival_cycle, bypass_cache, return_cycle
from archmodel.engine.dram.channel import run_channel
from archmodel.engine.jit import inline, kernel, prefetch
from archmodel.engine.lists import is_short
from archmodel.engine.logs import next_data_event
from archmodel.engine.lookup import look_up

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


@inline
def access_memory(gpu: "Gpu", item: int) -> None:
    """Start a batch; MEMORY_DONE follows."""
    batch = gpu.batches[item]
    batch.pending = 1
    if batch.cached:
        batch.resume_line = 0
        look_up(gpu, item)
    else:
        bypass_cache(gpu, item)
        settle(gpu, item, gpu.wheel.now)


@kernel
def log_cached_data(gpu: "Gpu", batch: Batch) -> None:
    last_byte = (1 << gpu.crossbar.line_shift) - 1
    for row in range(batch.rows):
        start = batch.address + row * batch.row_stride
        row_end = start + batch.row_bytes
        while start < row_end:
            end = min(row_end, (start | last_byte) + 1)
            describe(gpu, batch, row, start, end, next_data_event(gpu.dram.logs))
            start = end


@kernel
def run_channels(gpu: "Gpu", end_cycle: int) -> bool:
    """Run each channel alone, as far as no request from `end_cycle` on can reach back.

    False if the host must make room first.
    """
    dram, end = gpu.dram, arrival_cycle(gpu.crossbar, end_cycle)
    for number in range(len(dram.channels)):
        if dram.due_cycle[number] < end:
            run_channel(dram, dram.channels[number], end, False)
            if dram.logs.full:
                return False
    gpu.wheel.lists.margin = gpu.event_margin + gpu.batch_lists.used  # each batch may be done
    if is_short(gpu.wheel.lists):
        return False
    for index in range(dram.notice_count):
        prefetch(gpu.cache.lines[max(-1 - dram.notices[index].owner, 0)])
    for index in range(dram.notice_count):
        notice = dram.notices[index]
        cycle = return_cycle(gpu.crossbar, notice.cycle)
        if notice.owner > 0:
            settle(gpu, notice.owner, cycle)
        else:
            fill(gpu, -1 - notice.owner, cycle)
    gpu.work += dram.notice_count
    dram.notice_count = 0
    return True
