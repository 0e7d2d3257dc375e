"""Between the cache and the memory controllers, and between their two clocks."""

from archmodel.engine.core.batches import Batch, describe
from archmodel.engine.dram.address import make_address_map
from archmodel.engine.dram.admission import new_request, submit
from archmodel.engine.dram.state import Controllers
from archmodel.engine.jit import Ref, Struct, inline, kernel
from archmodel.machine.model import Machine


class Crossbar(Struct):
    dram: Ref[Controllers]
    request_cycles: int
    response_cycles: int
    dram_cycles_per_cycle: float
    cycles_per_dram_cycle: float
    line_shift: int
    request_bursts: int  # a line, or as much of it as lies side by side in one row


def request_bursts(machine: Machine) -> int:
    line_bursts = machine.cache.line_bytes // machine.dram.burst_bytes
    return min(line_bursts, 1 << make_address_map(machine.dram).low_column_bits)


def make_crossbar(machine: Machine, controllers: Controllers) -> Crossbar:
    cache, dram = machine.cache, machine.dram
    return Crossbar(
        dram=controllers,
        request_cycles=cache.miss_cycles // 2,
        response_cycles=cache.miss_cycles - cache.miss_cycles // 2,
        dram_cycles_per_cycle=dram.clock_mhz / machine.compute.clock_mhz,
        cycles_per_dram_cycle=machine.compute.clock_mhz / dram.clock_mhz,
        line_shift=cache.line_bytes.bit_length() - 1,
        request_bursts=request_bursts(machine),
    )


@inline
def arrival_cycle(crossbar: Crossbar, cycle: int) -> int:
    """The DRAM cycle in which a request that leaves the cache in `cycle` is at its channel."""
    return int((cycle + crossbar.request_cycles) * crossbar.dram_cycles_per_cycle) + 1


@inline
def departure_cycle(crossbar: Crossbar, dram_cycle: int) -> int:
    """A cycle just before that of any request that arrives in `dram_cycle` or later."""
    return int(dram_cycle * crossbar.cycles_per_dram_cycle) - crossbar.request_cycles - 1


@inline
def return_cycle(crossbar: Crossbar, dram_cycle: int) -> int:
    return int(dram_cycle * crossbar.cycles_per_dram_cycle) + 1 + crossbar.response_cycles


@kernel
def request_line(
    crossbar: Crossbar,
    line: int,
    burst_mask: int,
    op: int,
    source: int,
    traffic_class: int,
    owner: int,
    cycle: int,
) -> int:
    """Send some bursts of a line to DRAM. Returns how many notices `owner` will get."""
    dram = crossbar.dram
    address, arrival, notices = line << crossbar.line_shift, arrival_cycle(crossbar, cycle), 0
    while burst_mask:
        part = burst_mask & ((1 << crossbar.request_bursts) - 1)
        if part:
            item = new_request(dram, address, op, part, source)
            dram.requests[item].owner = owner
            submit(dram, item, traffic_class, arrival)
            notices += 1
        burst_mask >>= crossbar.request_bursts
        address += crossbar.request_bursts << dram.layout.burst_shift
    return notices


@kernel
def bypass_cache(crossbar: Crossbar, batch: Batch, owner: int, cycle: int) -> None:
    """Send an uncached batch to DRAM."""
    dram = crossbar.dram
    shift = dram.layout.burst_shift
    last_byte = (crossbar.request_bursts << shift) - 1
    arrival = arrival_cycle(crossbar, cycle)
    for row in range(batch.rows):
        start = batch.address + row * batch.row_stride
        row_end = start + batch.row_bytes
        while start < row_end:
            end = min(row_end, (start | last_byte) + 1)
            first, last = (start & last_byte) >> shift, ((end - 1) & last_byte) >> shift
            mask = (2 << last) - (1 << first)
            item = new_request(dram, start & ~last_byte, batch.op, mask, batch.source)
            dram.requests[item].owner = owner
            if batch.watched:
                dram.requests[item].watched = True
                describe(dram.gpu, batch, row, start, end, dram.payloads[item])
            submit(dram, item, batch.traffic_class, arrival)
            batch.pending += 1
            start = end
