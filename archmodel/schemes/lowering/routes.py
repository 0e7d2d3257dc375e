"""Choose how a tile-by-tile scheme routes its chunks: along a ring, or straight to their owners.

A ring keeps one link busy from the first wave on, but needs tiles that fit its chunks and pays a
latency for each hop. The formulas here only choose; they are never reported.
"""

from typing import NamedTuple

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.plan.occupancy import occupancy
from archmodel.schemes.job import Job
from archmodel.schemes.kernels import is_free
from archmodel.trace.model import ALL_TO_ALL
from archmodel.workloads.gemm.estimate import estimate_us
from archmodel.workloads.gemm.library import Launching, choose_kernel
from archmodel.workloads.gemm.tiles import runs_of
from archmodel.workloads.tables import ceil_div

RING, DIRECT = "ring", "direct"
CLEAR_GAIN = 0.03  # less is within the formulas' error, and the earlier choice stands


class Route(NamedTuple):
    algorithm: str
    chunks: int  # that the kernel's tiles must fit


def best_route(job: Job, *algorithms: str) -> Route:
    """The first of `algorithms`, unless another is clearly quicker. A named one holds."""
    named = job.machine.collective.algorithm
    if not isinstance(job.collective, str) or named not in ("auto", IN_SWITCH, RING, DIRECT):
        return Route(algorithms[0], job.gpus)
    if job.kind == ALL_TO_ALL or named in (RING, DIRECT):
        algorithms = (DIRECT if job.kind == ALL_TO_ALL else named,)
    routes = [Route(algorithm, job.gpus) for algorithm in algorithms]
    routes += [Route(DIRECT, 1)] if DIRECT in algorithms else []
    best, *others = routes
    for route in others if job.kernel.gemm else ():
        if _estimate_us(job, route) < (1 - CLEAR_GAIN) * _estimate_us(job, best):
            best = route
    return best


def _estimate_us(job: Job, route: Route) -> float:
    machine, link, gpus = job.machine, job.machine.link, job.gpus
    kernel_us, waves = _kernel(job, route.chunks)
    is_ring = route.algorithm == RING
    packet_bytes = link.dma_packet_bytes if is_ring or job.gathers else link.packet_bytes
    sent_bytes = job.extent.size_bytes * (gpus - 1) / gpus * (1 + link.header_bytes / packet_bytes)
    wire_us = sent_bytes / link.gb_per_s / 1000
    memory_us = (machine.cache.hit_cycles + machine.cache.miss_cycles) / machine.compute.clock_mhz
    hop_us = link.latency_ns / 1000 + 2 * memory_us
    if is_ring:  # the hops that no later wave hides follow one another
        return max(kernel_us, kernel_us / waves + wire_us) + max(gpus - waves, 1) * hop_us
    wire_us *= {"ring": max(gpus / 4, 1), "mesh": 1 / (gpus - 1)}.get(link.topology, 1)
    if job.gathers:  # all shards arrive together; the rank's own hides them if it fills a wave
        return max(kernel_us, wire_us + kernel_us * (1 - (waves >= gpus) / gpus)) + hop_us
    return max(kernel_us, kernel_us / waves + wire_us) + hop_us


def _kernel(job: Job, chunks: int) -> tuple[float, int]:
    """Its time alone, and its waves."""
    kernel, machine = job.kernel, job.machine
    assert kernel.gemm
    gemm, units = kernel.gemm, machine.compute.units
    launching = Launching(machine, runs_of(gemm), chunks, units)
    if kernel.problem and is_free(kernel):
        gemm = choose_kernel(kernel.problem.gemm, launching, kernel.problem.options)
    grid = launching.grid(gemm)
    waves = ceil_div(grid.tiles, units * occupancy(gemm, machine.compute).resident)
    return estimate_us(gemm, grid, machine, units), waves
