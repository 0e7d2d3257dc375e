"""A quick estimate of a kernel's time. It only ranks kernels: no reported time comes from it."""

from typing import NamedTuple

from archmodel.machine import Machine
from archmodel.plan.occupancy import occupancy
from archmodel.trace.gemm import ACCUMULATOR_DTYPE, DTYPE_BITS, DYNAMIC, STREAM_K, Gemm
from archmodel.workloads.tables import ceil_div


class Grid(NamedTuple):
    """What a kernel's tiles cover."""

    rows: int  # of C
    products: int
    height: int  # the most rows that a tile has
    tiles: int


def estimate_us(gemm: Gemm, grid: Grid, machine: Machine, units: int) -> float:
    """Whole waves of tiles, each as slow as its matrix pipe, its loads or their latency.

    DRAM's time is a floor, to which only what it cannot hide is added.
    """
    compute, cache = machine.compute, machine.cache
    tile_m, tile_n, tile_k = gemm.tile
    stages = occupancy(gemm, compute).stages
    workgroups = grid.tiles * gemm.split_k
    waves = ceil_div(workgroups, units)
    flops_per_us = (
        compute.fp16_flops_per_cycle * compute.rate(gemm.dtype) * compute.matrix_clock_mhz
    )
    cache_bytes_per_us = cache.slices * cache.slice_bytes_per_cycle * compute.clock_mhz
    unit_bytes_per_us = min(
        compute.bytes_per_cycle * compute.clock_mhz, cache_bytes_per_us / min(workgroups, units)
    )
    latency_us = cache.round_trip_cycles / compute.clock_mhz

    element, width = DTYPE_BITS[gemm.dtype] / 8, min(tile_n, gemm.n)
    loaded_lines = grid.height / gemm.cluster_columns + width / gemm.cluster
    step_us = max(
        2 * tile_m * tile_n * tile_k / flops_per_us,
        loaded_lines * tile_k * element / unit_bytes_per_us,
        latency_us / stages,
    )
    loop_us = ceil_div(gemm.k, tile_k * gemm.split_k) * step_us
    stored = DTYPE_BITS[gemm.c_dtype if gemm.split_k == 1 else ACCUMULATOR_DTYPE] / 8
    tile_bytes = grid.height * width * stored
    start_us = latency_us + compute.tile_start_ns / 1000
    epilogue_us = compute.epilogue_ns(tile_bytes) / 1000
    finish_us = epilogue_us + tile_bytes / unit_bytes_per_us

    if gemm.schedule == DYNAMIC:
        time_us = waves * (start_us + loop_us + finish_us)
    elif gemm.schedule == STREAM_K and workgroups % units:
        sharers = ceil_div(units, workgroups)
        fix_up_us = 2 * latency_us + (sharers + 1) * gemm.accumulator_bytes / unit_bytes_per_us
        time_us = start_us + workgroups / units * loop_us + waves * finish_us + fix_up_us
    else:
        time_us = start_us + waves * (loop_us + finish_us)

    operand_bytes = (grid.rows + grid.products * gemm.n) * gemm.k * element
    dram_bytes_per_us = machine.dram.peak_gb_per_s * 1000
    time_us = max(time_us, operand_bytes / dram_bytes_per_us + epilogue_us)
    if gemm.split_k > 1:
        summed_bytes = grid.rows * gemm.n * (gemm.split_k * stored + element)
        time_us += compute.launch_ns / 1000 + latency_us + summed_bytes / cache_bytes_per_us
        # Partial sums that the cache cannot keep, with their copies, go to DRAM and back.
        time_us += 2 * max(summed_bytes - cache.size / cache.homes, 0) / dram_bytes_per_us
    return time_us
