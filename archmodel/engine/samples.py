"""Running totals at even intervals. When the table is full, every other row makes way."""

from archmodel.engine.cache.crossbar import Crossbar, arrival_cycle
from archmodel.engine.jit import Arena, Ref, Rows, Struct, copy_struct, kernel
from archmodel.engine.network.topology import Network
from archmodel.engine.tracker import Tracker

SAMPLES = 1024
FIRST_INTERVAL_CYCLES = 64


class Sample(Struct):
    cycle: int
    threshold: int
    tracker_entries: int
    residency_cycles: int  # DRAM cycles, summed over the bursts that have been queued
    wire_bytes: int


class Samples(Struct):
    crossbar: Ref[Crossbar]
    tracker: Ref[Tracker]
    network: Ref[Network]
    rows: Rows[Sample]
    bursts: Rows[int]  # `Controllers.bursts_by_source` for each row
    count: int
    interval_cycles: int
    next_cycle: int


def make_samples(arena: Arena, crossbar: Crossbar, tracker: Tracker, network: Network) -> Samples:
    return Samples(
        crossbar=crossbar,
        tracker=tracker,
        network=network,
        rows=arena.rows(Sample, SAMPLES),
        bursts=arena.rows(int, SAMPLES * len(crossbar.dram.bursts_by_source)),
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
def take_sample(samples: Samples, cycle: int) -> None:
    dram = samples.crossbar.dram
    width = len(dram.bursts_by_source)
    if samples.count == SAMPLES:
        _halve(samples, width)
    sample = samples.rows[samples.count]
    sample.cycle = cycle
    sample.threshold = dram.arbiter.threshold
    sample.tracker_entries = samples.tracker.live_entries
    sample.wire_bytes = samples.network.wire_bytes
    sample.residency_cycles = 0
    for number in range(len(dram.channels)):
        channel = dram.channels[number]
        so_far = (channel.queued[0] + channel.queued[1]) * arrival_cycle(samples.crossbar, cycle)
        sample.residency_cycles += channel.residency_cycles + so_far
    for index in range(width):
        samples.bursts[samples.count * width + index] = dram.bursts_by_source[index]
    samples.count += 1
    samples.next_cycle = cycle + samples.interval_cycles
