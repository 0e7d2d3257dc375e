"""A lower bound on a sliced matmul's time. It only prunes the search, and is never a result."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.plans.one_sided import uses_op_and_store
from archmodel.sliced.schedule import Job, Multiply, Schedule, Transfer
from archmodel.trace.gemm import STREAM_K
from archmodel.workloads.gemm.tiles import tile_count
from archmodel.workloads.tables import ceil_div


def bound_us(schedule: Schedule, gemms: LocalGemms) -> float:
    """The longest chain of jobs, each at its hardware's peak rate, or else the busiest link."""
    products = _Bound(gemms)
    for gpu in schedule.gpus:
        products.add(gpu.jobs)
    sums = _Bound(gemms)  # they start after a barrier
    for gpu in schedule.gpus:
        sums.add(gpu.replica_sums)
    return products.time_us() + sums.time_us()


class _Bound:
    def __init__(self, gemms: LocalGemms) -> None:
        self.gemms, self.machine = gemms, gemms.machine
        self.chain_us = 0.0
        # For each resource that serves one job at a time: when each could start, and its length.
        self.demands: dict[Hashable, list[tuple[float, float]]] = defaultdict(list)

    def add(self, jobs: Sequence[Job]) -> None:
        ends: list[float] = []
        for job in jobs:
            ready = max((ends[index] for index in job.after), default=0.0)
            if isinstance(job, Multiply):
                ends.append(self._multiply(job, ready))
            else:
                ends.append(self._transfer(job, ready))
        self.chain_us = max([self.chain_us, *ends])

    def time_us(self) -> float:
        longest = self.chain_us
        for demands in self.demands.values():
            end = 0.0
            for start, length in sorted(demands):
                end = max(end, start) + length
            longest = max(longest, end)
        return longest

    def _multiply(self, job: Multiply, ready: float) -> float:
        machine, gemm = self.machine, self.gemms.gemm(job)
        compute, speed = machine.compute, machine.uneven.gpu_speed(job.c.rank)
        tile_m, tile_n, tile_k = gemm.tile
        tile_flops = 2 * tile_m * tile_n * tile_k * ceil_div(gemm.k, tile_k)
        tile_us = tile_flops / (self.gemms.unit_flops_per_cycle * compute.matrix_clock_mhz * speed)
        uncached_bytes = job.a.size_bytes + job.b.size_bytes - machine.cache.size
        start = ready + compute.launch_ns / 1000
        tiles = tile_count(gemm)
        self.demands["matrix pipes", job.c.rank].append((start, tiles * tile_us / compute.units))
        waves = (
            tiles / compute.units if gemm.schedule == STREAM_K else ceil_div(tiles, compute.units)
        )
        return start + max(
            waves * tile_us,
            uncached_bytes / (machine.dram.peak_gb_per_s * 1000),
        )

    def _transfer(self, job: Transfer, ready: float) -> float:
        machine = self.machine
        by_kernel = job.adds and not uses_op_and_store(machine)
        start = ready + (machine.compute.launch_ns if by_kernel else machine.dma.start_ns) / 1000
        sender, receiver, link = job.source.rank, job.target.rank, machine.link
        if sender == receiver:
            return start
        gb_per_s, latency_ns = link.gb_per_s, link.latency_ns
        overhead = link.header_bytes / (link.packet_bytes if by_kernel else link.dma_packet_bytes)
        node = machine.nodes.gpus_per_node
        if node and sender // node != receiver // node:
            gb_per_s, latency_ns = machine.nodes.gb_per_s, machine.nodes.latency_ns
            overhead = machine.nodes.header_bytes / machine.nodes.packet_bytes
            resources: list[Hashable] = [("card out", sender), ("card in", receiver)]
        elif link.topology == "switch":
            resources = [("port out", sender), ("port in", receiver)]
        else:
            resources = [("route", sender, receiver)]
        if machine.uneven.slow_link is not None:
            gb_per_s *= max(machine.uneven.slow_link_speed, 1)
        length = job.source.size_bytes * (1 + overhead) / (gb_per_s * 1000)
        for resource in resources:
            self.demands[resource].append((start, length))
        return start + length + latency_ns / 1000
