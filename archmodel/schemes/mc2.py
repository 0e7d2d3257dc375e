"""MC2, from Huawei's Ascend C guide: one launch, cut along M into long tiles and a short one,
while an engine that adds, and takes no compute unit, communicates."""

from functools import partial
from typing import NamedTuple

import numpy as np

from archmodel.errors import InputError
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.pilots import collective_us, kernel_us
from archmodel.schemes.lowering.pipeline import pipeline
from archmodel.schemes.pieces import row_bytes, tile_rows
from archmodel.workloads.tables import ceil_div

ENGINE = "copy-add"
SAMPLE_SHARE = 8  # the short run that shows each part's fixed cost is this many times shorter


class Cost(NamedTuple):
    """A straight line through two timings. It chooses tiles, and is never reported."""

    fixed_us: float
    row_us: float

    def of(self, rows: int) -> float:
        return self.fixed_us + self.row_us * rows


def scheme(job: Job) -> Waits:
    job.refuse_kernel_only("MC2's engine")
    job, lengths = job.retiled(), []
    if not job.independent:
        ends = np.minimum(np.cumsum([0, *tiles(job)]) * row_bytes(job), job.cut_bytes)
        lengths = np.diff(ends).tolist()
    return pipeline(Draft(job, lengths), relaunch=False, guarded=True, engine=ENGINE)


def tiles(job: Job) -> list[int]:
    """The rows of each tile, in order."""
    config, unit = job.machine.mc2, tile_rows(job)
    rows = ceil_div(job.cut_bytes, row_bytes(job))
    if config.tiles:
        if sum(config.tiles) != rows:
            whole = "M" if job.is_cut_whole else "one GPU's share of M"
            raise InputError(f"mc2.tiles add up to {sum(config.tiles)} rows; {whole} is {rows}")
        return list(config.tiles)
    if config.short_tile and config.short_tile > rows:
        raise InputError(f"mc2.short_tile is {config.short_tile} rows, but there are only {rows}")
    if rows <= unit:
        return [rows]
    matmul, collective = _time_alone(job, rows, unit)
    first, second = (collective, matmul) if job.gathers else (matmul, collective)
    shorts = [config.short_tile] if config.short_tile else range(unit, rows + unit, unit)
    cuts = [long_and_short(rows, short, unit, first, second, config.contention) for short in shorts]
    # Rounding the long tiles down can leave a rest that is longer than they are.
    short_at = 0 if second.of(rows) > first.of(rows) else -1
    cuts = [cut for cut in cuts if cut[short_at] == min(cut)] or cuts
    return min(cuts, key=lambda cut: (_pipelined_us(cut, first, second), len(cut)))


def long_and_short(
    rows: int, short: int, unit: int, first: Cost, second: Cost, contention: float
) -> list[int]:
    """The guide's rule, for a pipeline of two stages.

    The faster stage is exposed for one tile, so that tile is the short one. A long tile is as long
    as the faster stage can handle while the slower one is on the short tile.
    """
    second_bounds = second.of(rows) > first.of(rows)
    fast, slow = (first, second) if second_bounds else (second, first)
    wanted = (slow.of(short) * contention - fast.fixed_us) / fast.row_us
    count = (rows - short) // max(round(wanted / unit) * unit, unit)
    if rows - short < unit:
        return [rows]
    count = max(count, 1)
    longs = [(rows - short) // count // unit * unit] * count
    rest = rows - sum(longs)
    return [rest, *longs] if second_bounds else [*longs, rest]


def _pipelined_us(cut: list[int], first: Cost, second: Cost) -> float:
    first_end_us = end_us = 0.0
    for rows in cut:
        first_end_us += first.of(rows)
        end_us = max(end_us, first_end_us) + second.of(rows)
    return end_us


def _time_alone(job: Job, rows: int, unit: int) -> tuple[Cost, Cost]:
    """Simulate the matmul and the collective, each alone, at two sizes."""
    few = max(rows // SAMPLE_SHARE // unit, 1) * unit
    costs = []
    for part in (kernel_us, partial(collective_us, engine=ENGINE)):
        few_us, all_us = (part(job, n / rows) for n in (few, rows))
        row_us = max(all_us - few_us, all_us / rows) / (rows - few)
        costs.append(Cost(max(all_us - row_us * rows, 0), row_us))
    return costs[0], costs[1]
