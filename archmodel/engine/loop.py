"""The main loop.

Nothing crosses a link in less than an epoch, so each GPU runs an epoch alone. No request comes
back from DRAM in less than a window, so within a GPU the cache side runs a window alone, and then
each channel does. Both skip idle time. Any kernel here can stop for Python and be called again.
"""

from archmodel.engine.cache.access import take_notices
from archmodel.engine.cache.crossbar import arrival_cycle, departure_cycle
from archmodel.engine.compute.counters import raise_counter
from archmodel.engine.compute.units import account
from archmodel.engine.core.lists import NEVER, give_back, is_short, pop
from archmodel.engine.core.wheel import Happening, next_cycle, next_event, pop_event, schedule
from archmodel.engine.dram.channel import run_channel
from archmodel.engine.dram.feed import last_data_cycle, refresh_until
from archmodel.engine.events import handle
from archmodel.engine.gpu import Gpu, System
from archmodel.engine.jit import entry, inline, kernel, prefetch
from archmodel.engine.network.links import hand_over
from archmodel.engine.samples import take_sample

WORK_BETWEEN_LOOKS = 400_000  # about a tenth of a second
ALL_WORK = -1
EXCHANGE = -2


@inline
def _needs_python(gpu: Gpu) -> bool:
    short = is_short(gpu.batches.lists) | is_short(gpu.wheel.lists)
    short |= is_short(gpu.dram.request_lists) | is_short(gpu.cache.waiter_lists)
    return short | gpu.dram.logs.full | (gpu.work > WORK_BETWEEN_LOOKS)


@kernel
def _next_activity(gpu: Gpu) -> int:
    due = NEVER
    for number in range(len(gpu.dram.channels)):
        due = min(due, gpu.dram.due_cycle[number])
    cycle = NEVER if due == NEVER else departure_cycle(gpu.crossbar, due)
    return max(min(cycle, next_cycle(gpu.wheel)), gpu.wheel.now)


@kernel
def _run_events(gpu: Gpu, end_cycle: int) -> bool:
    wheel = gpu.wheel
    while not _needs_python(gpu):
        cycle = next_cycle(wheel)
        if cycle >= end_cycle:
            wheel.now = end_cycle
            return True
        wheel.now = cycle
        event = pop_event(wheel)
        gpu.work += 1
        prefetch(gpu.batches.rows[min(next_event(wheel).subject, gpu.batches.lists.used)])
        if event.cycle > cycle:
            schedule(wheel, event.cycle, event.happening, event.subject)
        else:
            handle(gpu, event.happening, event.subject)
    return False


@kernel
def _run_channels(gpu: Gpu, end_cycle: int) -> bool:
    """Run each channel alone, as far as no request from `end_cycle` on can reach back.

    False if the host must make room first.
    """
    dram, end = gpu.dram, arrival_cycle(gpu.crossbar, end_cycle)
    for number in range(len(dram.channels)):
        if dram.due_cycle[number] < end:
            run_channel(dram, dram.channels[number], end, False)
            if dram.logs.full:
                return False
    gpu.wheel.lists.margin = gpu.event_margin + gpu.batches.lists.used  # each batch may be done
    if is_short(gpu.wheel.lists):
        return False
    gpu.work += dram.notice_count
    take_notices(gpu.cache)
    return True


@kernel
def _run_epoch(gpu: Gpu, end_cycle: int) -> bool:
    window_cycles = gpu.crossbar.request_cycles + gpu.crossbar.response_cycles
    while True:
        if not gpu.window_end_cycle:
            start = _next_activity(gpu)
            if start >= end_cycle:
                gpu.wheel.now = end_cycle
                return True
            if start >= gpu.samples.next_cycle:
                take_sample(gpu.samples, start)
            gpu.wheel.now = start
            gpu.window_end_cycle = min(start + window_cycles, end_cycle)
        if not (
            _run_events(gpu, gpu.window_end_cycle) and _run_channels(gpu, gpu.window_end_cycle)
        ):
            return False
        gpu.window_end_cycle = 0


@kernel
def _start(system: System) -> None:
    for rank in range(len(system.gpus)):
        gpu = system.gpus[rank]
        gpu.compute.dispatch_scheduled = True
        schedule(gpu.wheel, gpu.start_cycle, Happening.DISPATCH, 0)
        raise_counter(gpu.compute, len(gpu.compute.counters) - 1, 0)
    system.started = True


@kernel
def _next_epoch(system: System) -> bool:
    """Deliver the outboxes in rank order, and open the next epoch in which anything happens."""
    for rank in range(len(system.gpus)):
        gpu = system.gpus[rank]
        while gpu.network.outbox.head:
            message = gpu.batches.rows[gpu.network.outbox.head]
            receiver = gpu if gpu.network.mirrored else system.gpus[message.next_gpu]
            if is_short(receiver.batches.lists) or is_short(receiver.wheel.lists):
                system.exchanging = True
                return False
            hand_over(receiver.network, message)
            give_back(gpu.batches.lists, pop(gpu.batches.lists, gpu.network.outbox))
    system.exchanging = False
    start = NEVER
    for rank in range(len(system.gpus)):
        start = min(start, _next_activity(system.gpus[rank]))
    system.idle = start == NEVER
    if not system.idle:
        system.epoch_end_cycle = start + system.epoch_cycles
    return not system.idle


@kernel
def _finish(system: System) -> None:
    system.end_cycle = 0.0
    for rank in range(len(system.gpus)):
        gpu = system.gpus[rank]
        last_data = last_data_cycle(gpu.dram) * gpu.crossbar.cycles_per_dram_cycle
        system.end_cycle = max(system.end_cycle, max(last_data, float(gpu.compute.last_end_cycle)))
    for rank in range(len(system.gpus)):
        gpu = system.gpus[rank]
        if gpu.compute.tasks_left:
            return
        refresh_until(gpu.dram, int(system.end_cycle * gpu.crossbar.dram_cycles_per_cycle))
        if gpu.dram.logs.full:
            return
    for rank in range(len(system.gpus)):
        gpu = system.gpus[rank]
        take_sample(gpu.samples, int(system.end_cycle) + 1)
        for number in range(len(gpu.compute.units)):
            account(gpu.compute.units[number], system.gpus[0].wheel.now)
    system.ended = True


@entry
def run_system(system: System, share: int) -> bool:
    """Do ALL_WORK, or one part of an epoch: a thread's `share` of the GPUs, or the EXCHANGE.

    False if it stopped early for Python.
    """
    if not system.started:
        _start(system)
    while not system.idle:
        if share != EXCHANGE and not system.exchanging:
            step = 1 if share == ALL_WORK else system.shares
            for rank in range(max(share, 0), len(system.gpus), step):
                if not _run_epoch(system.gpus[rank], system.epoch_end_cycle):
                    return False
        if share >= 0:
            return True
        opened = _next_epoch(system)
        if not opened or share == EXCHANGE:
            return not system.exchanging
    _finish(system)
    return system.ended
