"""Choose a GEMM's tile as a BLAS library does: by a quick estimate of each candidate's time.

The estimate only ranks tiles. No reported time comes from it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from archmodel.trace.model import DTYPE_BYTES, Gemm
from archmodel.workloads.gemm.tiles import PARTIAL_SUM_BYTES, tile_count, with_tile
from archmodel.workloads.tables import ceil_div

if TYPE_CHECKING:
    from archmodel.machine import Machine

MMA_ROWS = 16  # the height of one matrix instruction


def choose_tile(
    gemm: Gemm, machine: "Machine | None" = None, *, chunks: int = 1, may_split: bool = False
) -> Gemm:
    """The GEMM as the machine's library would tile it, its output being `chunks` chunks."""
    if machine is None:
        from archmodel.machine import Machine

        machine = Machine()
    blas = machine.blas
    gemm = replace(gemm, cluster=1 if gemm.order == "row-major" else blas.cluster)
    best = _fastest(gemm, machine, blas.tiles, chunks, 1)
    fills_units = tile_count(best) >= machine.compute.units
    if fills_units and gemm.m >= best.tile[0] and gemm.n >= best.tile[1]:
        return best
    most_parts = blas.max_split_k if may_split and not fills_units else 1
    return _fastest(gemm, machine, blas.tiles + blas.skinny_tiles, chunks, most_parts)


def _fastest(
    gemm: Gemm,
    machine: "Machine",
    tiles: tuple[tuple[int, int, int], ...],
    chunks: int,
    most_parts: int,
) -> Gemm:
    candidates = [
        with_tile(gemm, (_dividing_height(height, gemm.m, chunks), width, depth), parts)
        for height, width, depth in tiles
        for parts in range(1, min(most_parts, ceil_div(gemm.k, depth)) + 1)
    ]
    even = [each for each in candidates if chunks > 1 and gemm.m % (chunks * each.tile[0]) == 0]
    return min(even or candidates, key=lambda each: estimate_us(each, machine))


def _dividing_height(height: int, m: int, chunks: int) -> int:
    """The nearest height below that divides a chunk, so that every rank has the same work."""
    rows, uneven = divmod(m, chunks)
    if chunks == 1 or uneven:
        return height
    lowest = min(2 * MMA_ROWS, rows)  # lower still would cost more than symmetry saves
    return next((h for h in range(height, lowest - 1, -MMA_ROWS) if rows % h == 0), height)


def estimate_us(gemm: Gemm, machine: "Machine") -> float:
    """Whole waves of tiles, each as slow as its matrix pipe, its loads or their latency.

    DRAM's time is a floor. Of the tiles that reach it, the library's first is taken.
    """
    compute, cache = machine.compute, machine.cache
    tile_m, tile_n, tile_k = gemm.tile
    element = DTYPE_BYTES[gemm.dtype]
    workgroups = tile_count(gemm) * gemm.split_k
    flops_per_us = (
        compute.fp16_flops_per_cycle * compute.rate(gemm.dtype) * compute.matrix_clock_mhz
    )
    cache_bytes_per_us = cache.slices * cache.slice_bytes_per_cycle * compute.clock_mhz
    unit_bytes_per_us = min(
        compute.bytes_per_cycle * compute.clock_mhz,
        cache_bytes_per_us / min(workgroups, compute.units),
    )
    latency_us = (cache.hit_cycles + cache.miss_cycles) / compute.clock_mhz

    height, width = min(tile_m, gemm.m), min(tile_n, gemm.n)
    sharers = min(gemm.cluster, ceil_div(gemm.m, tile_m))
    step_us = max(
        2 * tile_m * tile_n * tile_k / flops_per_us,
        (height + width / sharers) * tile_k * element / unit_bytes_per_us,
        latency_us / compute.prefetch_depth,
    )
    steps = ceil_div(gemm.k, tile_k * gemm.split_k)
    stored = element if gemm.split_k == 1 else PARTIAL_SUM_BYTES
    tile_us = latency_us + steps * step_us + height * width * stored / unit_bytes_per_us
    time_us = ceil_div(workgroups, compute.units) * tile_us
    operand_bytes = gemm.batch * (gemm.m + gemm.n) * gemm.k * element
    time_us = max(time_us, operand_bytes / machine.dram.peak_gb_per_s / 1000)
    if gemm.split_k > 1:
        summed_bytes = gemm.batch * gemm.m * gemm.n * (gemm.split_k * stored + element)
        time_us += compute.launch_ns / 1000 + latency_us + summed_bytes / cache_bytes_per_us
    return time_us
