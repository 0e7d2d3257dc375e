"""Seeded request patterns for the pseudo-channels under validation/dram/.

The peers' results there are for exactly these requests, so none may change.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from archmodel.plan.tables import Op
from archmodel.trace.requests import REQUEST

GROUPS, BANKS, COLUMNS = 4, 4, 32
BURSTS = 1 << 24  # 512 MiB, with more groups in fewer rows
ROWS = BURSTS // (GROUPS * BANKS * COLUMNS)
BURST_BYTES = 32
LINE_BURSTS = 4

Requests = NDArray[np.void]
Integers = NDArray[np.int64]
Stream = tuple[Integers, ArrayLike]  # the bursts' numbers, and which of them are written


def pattern(name: str, count: int = 100_000, groups: int = GROUPS) -> Requests:
    """One of PATTERNS, with every request ready at cycle 0."""
    return _placed(PATTERNS[name](np.arange(count)), groups)


def paced_reads(gap_cycles: int, count: int = 20_000) -> Requests:
    """Random reads at a fixed interval."""
    requests = _placed(_random(np.arange(count), seed=8), GROUPS)
    requests["cycle"] = np.arange(count) * gap_cycles
    return requests


def at(group: ArrayLike, bank: ArrayLike, row: ArrayLike, column: ArrayLike) -> Requests:
    """Reads of these places."""
    return _placed(_reads(group, bank, row, column), GROUPS)


def _reads(group: ArrayLike, bank: ArrayLike, row: ArrayLike, column: ArrayLike) -> Stream:
    places = np.broadcast_arrays(row, bank, column, group)
    return np.ravel_multi_index(places, (ROWS, BANKS, COLUMNS, GROUPS), mode="wrap"), False


def _placed(stream: Stream, groups: int) -> Requests:
    """Consecutive bursts alternate between bank groups, then fill a row, then a bank."""
    bursts, writes = stream
    upper, column, group = np.unravel_index(bursts % BURSTS, (BURSTS, COLUMNS, groups))
    requests = np.zeros(np.size(bursts), REQUEST)
    requests["address"] = ((upper * groups + group) * COLUMNS + column) * BURST_BYTES
    requests["op"] = np.where(writes, Op.WRITE, Op.READ)
    return requests


def splitmix64(seed: int, count: int) -> Integers:
    """Steele, Lea and Flood's generator, less its lowest bit. NumPy's may change by version."""
    state = np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15 + seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ state >> shift) * multiplier
    return (state >> 1).astype(np.int64)


def _streams(index: Integers, reading: int, writing: int, seed: int) -> Stream:
    """Sequential streams take turns, a line each, from random starts in their own shares."""
    streams = reading + writing
    share_lines = BURSTS // streams // LINE_BURSTS
    starts = np.arange(streams) * share_lines + splitmix64(seed, streams) % (share_lines // 2)
    turn = index // LINE_BURSTS
    line = starts[turn % streams] + turn // streams
    return line * LINE_BURSTS + index % LINE_BURSTS, turn % streams >= reading


def _random(index: Integers, seed: int, write_percent: int = 0) -> Stream:
    """Writes have a half of memory to themselves, so hazard rules play no part."""
    writes = splitmix64(seed + 1000, len(index)) % 100 < write_percent
    span = BURSTS // 2 if write_percent else BURSTS
    return splitmix64(seed, len(index)) % span + writes * span, writes


def _gemm_tiles(index: Integers) -> Stream:
    """128 x 64 fp16 tiles of A and of B in turn, stepping along K = 3072."""
    tile_rows, pitch_lines = 128, 48
    shape = (BURSTS, pitch_lines, 2, tile_rows, LINE_BURSTS)
    panel, k_step, operand, row, burst = np.unravel_index(index, shape)
    line = (panel * tile_rows + row) * pitch_lines + k_step
    return operand * (BURSTS // 2) + line * LINE_BURSTS + burst, False


PATTERNS: dict[str, Callable[[Integers], Stream]] = {
    "seq_read": lambda i: (i, False),
    "seq_write": lambda i: (i, True),
    "rw_2to1": lambda i: _streams(i, 2, 1, seed=1),
    "copy_1to1": lambda i: _streams(i, 1, 1, seed=2),
    "rand_read": lambda i: _random(i, seed=3),
    "rand_rw50": lambda i: _random(i, seed=4, write_percent=50),
    "bank_conflict": lambda i: _reads(0, 0, i, i // ROWS),
    "one_group_hits": lambda i: _reads(0, i // COLUMNS, i // (COLUMNS * BANKS), i),
    "streams_4": lambda i: _streams(i, 4, 0, seed=5),
    "streams_16": lambda i: _streams(i, 16, 0, seed=6),
    "streams_64": lambda i: _streams(i, 64, 0, seed=7),
    "gemm_tile": _gemm_tiles,
}
