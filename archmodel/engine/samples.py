"""Running totals at even intervals. When the table is full, every other row makes way."""

from typing import TYPE_CHECKING

from archmodel.engine.crossbar import arrival_cycle
from archmodel.engine.jit import Arena, Rows, Struct, copy_struct, kernel

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu

SAMPLES = 1024
FIRST_INTERVAL_CYCLES = 64


class Sample(Struct):
    cycle: int
    threshold: int
    tracker_entries: int
    residency_cycles: int  # DRAM cycles, summed over the bursts that have been queued
    wire_bytes: int


class Samples(Struct):
    rows: Rows[Sample]
    bursts: Rows[int]  # `Controllers.bursts_by_source` for each row
    count: int
    interval_cycles: int
    next_cycle: int


def make_samples(arena: Arena, width: int) -> Samples:
    return Samples(
        rows=arena.rows(Sample, SAMPLES),
        bursts=arena.rows(int, SAMPLES * width),
        interval_cycles=FIRST_INTERVAL_CYCLES,
    )


@kernel
def _halve(samples: Samples, width: int) -> None:
    samples.count //= 2
    samples.interval_cycles *= 2
    for row in range(samples.count):
        copy_struct(samples.rows[row], samples.rows[2 * row + 1])
        for index in range(width):
            samples.bursts[row * width + index] = samples.bursts[(2 * row + 1) * width + index]


@kernel
def take_sample(gpu: "Gpu", cycle: int) -> None:
    samples, dram = gpu.samples, gpu.dram
    width = len(dram.bursts_by_source)
    if samples.count == SAMPLES:
        _halve(samples, width)
    sample = samples.rows[samples.count]
    sample.cycle = cycle
    sample.threshold = dram.arbiter.threshold
    sample.tracker_entries = gpu.tracker.live_entries
    sample.wire_bytes = gpu.network.wire_bytes
    sample.residency_cycles = 0
    for number in range(len(dram.channels)):
        channel = dram.channels[number]
        so_far = (channel.queued[0] + channel.queued[1]) * arrival_cycle(gpu.crossbar, cycle)
        sample.residency_cycles += channel.residency_cycles + so_far
    for index in range(width):
        samples.bursts[samples.count * width + index] = dram.bursts_by_source[index]
    samples.count += 1
    samples.next_cycle = cycle + samples.interval_cycles
