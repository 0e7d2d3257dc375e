"""Choose a GEMM's kernel as a BLAS library does, from those that `[blas]` lists."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from archmodel.machine import Machine, usage
from archmodel.machine.blas import Tile
from archmodel.plan.occupancy import occupancy, stages_that_fit, workgroups_that_fit
from archmodel.trace.checks import check_gemm
from archmodel.trace.gemm import DTYPE_BITS, DYNAMIC, GROUPED, ROW_MAJOR, STREAM_K, Gemm
from archmodel.trace.options import UNSTATED, KernelOptions
from archmodel.workloads.gemm.estimate import Grid, estimate_us
from archmodel.workloads.gemm.tiles import Bands, Runs, bands_in, runs_of, with_tile
from archmodel.workloads.tables import ceil_div, check_room

MMA_ROWS = 16  # the height of one matrix instruction
FEWEST_STAGES = 2  # with which loads and matrix work overlap at all
LISTED_BITS = 16  # the type for which `[blas]` lists a step's depth


class Launching(NamedTuple):
    """Which rows a launch computes, and where it runs."""

    machine: Machine
    runs: Runs
    chunks: int  # of the output, each launched before the next
    units: int

    def bands(self, gemm: Gemm) -> Bands:
        check_room(self.band_count(gemm.tile[0]), 1)
        return bands_in(self.runs, gemm.tile[0], gemm.m, self.chunks)

    def band_count(self, height: int) -> int:
        return int((-(-self.runs.rows // height)).sum())

    def grid(self, gemm: Gemm) -> Grid:
        rows, (tile_m, tile_n, _) = self.runs.rows, gemm.tile
        products = np.count_nonzero(np.diff(self.runs.product)) + 1
        tiles = self.band_count(tile_m) * ceil_div(gemm.n, tile_n)
        return Grid(int(rows.sum()), int(products), min(int(rows.max()), tile_m), tiles)


def choose_tile(gemm: Gemm, machine: Machine | None = None, *, chunks: int = 1) -> Gemm:
    """The library's one kernel for the whole GEMM, its output being `chunks` chunks."""
    machine = machine or Machine()
    return choose_kernel(gemm, Launching(machine, runs_of(gemm), chunks, machine.compute.units))


def choose_kernel(
    gemm: Gemm, launching: Launching, options: KernelOptions = UNSTATED, *, may_split: bool = False
) -> Gemm:
    """What `options` state holds. A stated tile is a plain kernel; else the library fills in."""
    machine, blas = launching.machine, launching.machine.blas
    machine.compute.rate(gemm.dtype)  # refuses a type that the machine lacks
    usage.note("kernels", *([] if options.tile else ["blas"]))
    if options.tile:
        best = _as_stated(with_tile(gemm, options.tile), options)
    else:
        best = _fastest(gemm, launching, options, blas.tiles, 1)
        grid = launching.grid(best)
        fills_units = grid.tiles >= launching.units
        if not (fills_units and grid.height == best.tile[0] and gemm.n >= best.tile[1]):
            most_parts = blas.max_split_k if may_split and not fills_units else 1
            best = _fastest(gemm, launching, options, blas.tiles + blas.skinny_tiles, most_parts)
        if not options.order:
            best = replace(best, order=GROUPED, group_rows=_group_rows(best, launching))
    check_gemm(best)
    occupancy(best, machine.compute)  # refuses a kernel that cannot fit
    return best


def _as_stated(gemm: Gemm, options: KernelOptions) -> Gemm:
    order, group_rows = options.order or (gemm.order, gemm.group_rows)
    cluster, cluster_columns = options.cluster or (1, 1)
    return replace(
        gemm,
        wavefront_tile=options.wavefront_tile or gemm.wavefront_tile,
        order=order,
        group_rows=group_rows,
        cluster=cluster,
        cluster_columns=cluster_columns,
        stages=options.stages,
        resident=options.resident,
        schedule=options.schedule or DYNAMIC,
        split_k=options.split_k or 1,
    )


def _fastest(
    gemm: Gemm, launching: Launching, options: KernelOptions, tiles: Sequence[Tile], most_parts: int
) -> Gemm:
    """Of those that tie, the library's first."""
    machine, chunks = launching.machine, launching.chunks
    if chunks > 1 and gemm.m < chunks * MMA_ROWS:  # no tile fits a chunk, but the lowest is near
        tiles = [*tiles, *((MMA_ROWS, width, depth) for _, width, depth in tiles)]
    sized = [_staged(gemm, launching, options, tile) for tile in tiles]
    sized = [each for each in sized if _is_possible(each, machine)] or sized[-1:]
    if chunks > 1:
        sized = [each for each in sized if gemm.m % (chunks * each.tile[0]) == 0] or sized
    timed = []
    for each in sized:
        grid = launching.grid(each)
        clustered = each if options.cluster else _clustered(each, launching)
        for variant in _variants(clustered, machine, options, most_parts):
            timed.append((estimate_us(variant, grid, machine, launching.units), variant))
    return min(timed, key=lambda pair: pair[0])[1]


def _staged(gemm: Gemm, launching: Launching, options: KernelOptions, tile: Tile) -> Gemm:
    """The listed tile for this type and these chunks, with as many stages as fit."""
    compute, most = launching.machine.compute, launching.machine.blas.max_stages
    height, width, depth = tile
    if compute.shared_memory:  # a stage has the same bytes in every type
        depth = max(depth * LISTED_BITS // DTYPE_BITS[gemm.dtype], 1)
    height = _dividing_height(height, gemm.m, launching.chunks)
    gemm = _as_stated(with_tile(gemm, (height, width, depth)), options)
    if options.stages:
        return gemm
    stages = most and max(stages_that_fit(gemm, compute, most), 1)
    return replace(gemm, stages=stages, adapts=True)


def _dividing_height(height: int, m: int, chunks: int) -> int:
    """The nearest height below that divides a chunk, so that every rank has the same work."""
    rows, uneven = divmod(m, chunks)
    if chunks == 1 or uneven:
        return height
    lowest = min(2 * MMA_ROWS, rows)  # lower still would cost more than symmetry saves
    return next((h for h in range(height, lowest - 1, -MMA_ROWS) if rows % h == 0), height)


def _is_possible(gemm: Gemm, machine: Machine) -> bool:
    """Whether it fits, and has room for what was stated."""
    compute = machine.compute
    stages = FEWEST_STAGES if gemm.adapts or not gemm.stages else gemm.stages
    return (
        workgroups_that_fit(gemm, compute, stages) >= min(gemm.resident or 1, compute.workgroups)
        and gemm.split_k <= ceil_div(gemm.k, gemm.tile[2])
        and all(part <= whole for part, whole in zip(gemm.wavefront_tile, gemm.tile, strict=False))
    )


def _clustered(gemm: Gemm, launching: Launching) -> Gemm:
    """Of the clusters that leave no tile over, the one whose workgroups load least."""
    most = min(launching.machine.blas.cluster, launching.units)
    if most == 1:
        return gemm
    tile_m, tile_n, _ = gemm.tile
    bands = int(np.gcd.reduce(np.bincount(launching.bands(gemm).section)))
    height, width = min(tile_m, int(launching.runs.rows.max())), min(tile_n, gemm.n)
    shapes = [
        (rows, columns)
        for rows in range(1 if gemm.order == ROW_MAJOR else most, 0, -1)
        for columns in range(1, most // rows + 1)
        if bands % rows == 0 and ceil_div(gemm.n, tile_n) % columns == 0
    ]
    rows, columns = min(shapes, key=lambda shape: height / shape[1] + width / shape[0])
    return replace(gemm, cluster=rows, cluster_columns=columns)


def _variants(
    gemm: Gemm, machine: Machine, options: KernelOptions, most_parts: int
) -> Iterator[Gemm]:
    schedules = [options.schedule] if options.schedule else list(machine.blas.schedules)
    if options.split_k:
        whole_tiles = [each for each in schedules if each != STREAM_K or options.split_k == 1]
        schedules = whole_tiles or [options.schedule or DYNAMIC]
    for schedule in schedules:
        yield replace(gemm, schedule=schedule)
        if not options.split_k and schedule != STREAM_K:
            for parts in range(2, min(most_parts, ceil_div(gemm.k, gemm.tile[2])) + 1):
                yield replace(gemm, schedule=schedule, split_k=parts)


def _group_rows(gemm: Gemm, launching: Launching) -> int:
    """The group for which a wave of tiles touches the fewest rows of A and columns of B."""
    tile_m, tile_n, _ = gemm.tile
    wave = launching.units * occupancy(gemm, launching.machine.compute).resident
    bands = int(np.bincount(launching.bands(gemm).section).max())
    columns = ceil_div(gemm.n, tile_n)

    def touched(group_rows: int) -> float:
        across = min(wave / min(group_rows, bands), columns)
        return min(wave / across, bands) * tile_m + across * tile_n

    return min(launching.machine.blas.group_rows, key=touched)
