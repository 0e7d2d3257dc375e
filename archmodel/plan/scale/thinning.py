"""1/S of a plan's bytes. Tasks, steps, FLOPs and delays stay, and address a moves to about a/S.

A block of a matrix keeps one row in S, at its own column and pitch, so it meets DRAM's rows and
shares cache lines as it did. Rows that are left over, as all of a skinny operand's are, become one
run of 1/S of their bytes. A contiguous run becomes S times shorter. All three put a band of rows in
the same place, so a collective still finds what a kernel has written.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import NotApplicableError
from archmodel.plan.model import Buffer, GpuPlan, Plan
from archmodel.plan.scale.machine import shrunk
from archmodel.plan.tables import LOCAL, NONE, Op, UnitKind

Numbers = NDArray[np.int64]
Rows = NDArray[np.void]
_BATCH_ROWS = 1 << 14
_PACKET_COSTS = ("header_bytes", "request_bytes")


def thinned(plan: Plan, scale: int) -> Plan:
    """Raises NotApplicableError if the plan or its machine cannot be thinned."""
    machine, counts_bytes = shrunk(plan.machine, scale), _byte_counters(plan)
    line_bytes = machine.cache.line_bytes
    thin = replace(
        plan,
        machine=machine,
        parts=tuple(_part(part, scale, line_bytes, counts_bytes) for part in plan.parts),
        buffers=tuple(_buffer(buffer, scale) for buffer in plan.buffers),
    )
    # A shortened run may end in a packet that is not full. The headers' total stays 1/S.
    share = _packets(plan) / scale / (_packets(thin) or 1)
    costs = {key: round(getattr(machine.link, key) * share) for key in _PACKET_COSTS}
    link = machine.link.model_copy(update=costs)
    return replace(thin, machine=machine.model_copy(update={"link": link}))


def _packets(plan: Plan) -> float:
    link, total = plan.machine.link, 0.0
    copies = np.array([pool.kind == UnitKind.COPY for pool in plan.pools], bool)
    for part in plan.parts:
        remote = part.accesses[part.accesses["peer"] != LOCAL]
        steps = part.steps[remote["step"]]
        by_engine = copies[part.tasks["pool"][steps["task"]]]
        packet_bytes = np.where(by_engine, link.dma_packet_bytes, link.packet_bytes)
        total += (np.ceil(remote["row_bytes"] / packet_bytes) * remote["rows"]) @ steps["repeat"]
    return total


def _up(size_bytes: Numbers, scale: int) -> Numbers:
    """Sizes round up, so that the pieces of a message always reach the level that awaits it."""
    return -(-size_bytes // scale)


def _buffer(buffer: Buffer, scale: int) -> Buffer:
    return buffer._replace(
        address=buffer.address // scale,
        size_bytes=-(-buffer.size_bytes // scale),
        chunk_bytes=-(-buffer.chunk_bytes // scale),
    )


def _byte_counters(plan: Plan) -> NDArray[np.bool_]:
    """Which counters landed bytes raise. The last entry, which NONE finds, is False."""
    found = np.zeros(len(plan.counters) + 1, bool)
    for part in plan.parts:
        counted = part.accesses[part.accesses["landed"] != NONE]
        strides = counted["landed_stride"]
        counts = np.where(strides, part.steps["repeat"][counted["step"]], 1)
        repeat = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        found[np.repeat(counted["landed"], counts) + repeat * np.repeat(strides, counts)] = True
    for part in plan.parts:
        others = part.tasks["done"], part.signals["counter"], part.tiles["counter"]
        if any(found[counters].any() for counters in others):
            raise NotApplicableError("one of its counters adds events to bytes")
    return found


def _part(part: GpuPlan, scale: int, line_bytes: int, counts_bytes: NDArray[np.bool_]) -> GpuPlan:
    tasks, waits, tiles = part.tasks.copy(), part.waits.copy(), part.tiles.copy()
    for rows, counter, level in (
        (tasks, "after_counter", "after_level"),
        (waits, "counter", "level"),
    ):
        rows[level] = np.where(counts_bytes[rows[counter]], _up(rows[level], scale), rows[level])
    tiles["expected_bytes"] = _up(tiles["expected_bytes"], scale)
    accesses = _accesses(part.accesses, scale, line_bytes)
    return replace(part, tasks=tasks, waits=waits, tiles=tiles, accesses=accesses)


def _accesses(whole: Rows, scale: int, line_bytes: int) -> Rows:
    """A block with both whole groups of S rows and some left over becomes two accesses."""
    is_block = (whole["rows"] > 1) & (whole["row_stride"] > whole["row_bytes"])
    is_split = is_block & (whole["rows"] > scale) & (whole["rows"] % scale > 0)
    counts = 1 + is_split
    column = _columns(whole, is_block).repeat(counts)
    thin, is_block = whole.repeat(counts), is_block.repeat(counts)
    keeps_rows = is_block & (thin["rows"] >= scale)
    keeps_rows[np.cumsum(counts)[is_split] - 1] = False
    for own in _in_batches(keeps_rows):
        thin[own] = _kept_rows(thin[own], column[own], scale, line_bytes)
    for own in _in_batches(is_block & ~keeps_rows):
        thin[own] = _packed_rest(thin[own], column[own], scale, line_bytes)
    for own in _in_batches(~is_block & (thin["op"] != Op.FLUSH)):
        thin[own] = _shortened(thin[own], scale, line_bytes)
    return thin


def _in_batches(chosen: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """So that a large plan is not copied whole once more."""
    rows = np.flatnonzero(chosen)
    return [rows[first : first + _BATCH_ROWS] for first in range(0, len(rows), _BATCH_ROWS)]


def _columns(accesses: Rows, is_block: NDArray[np.bool_]) -> Numbers:
    """How far into its matrix's rows each block begins. Blocks that interleave share a matrix."""
    column = np.zeros(len(accesses), np.int64)
    for pitch in np.unique(accesses["row_stride"][is_block]):
        own = np.flatnonzero(is_block & (accesses["row_stride"] == pitch))
        own = own[np.argsort(accesses["address"][own], kind="stable")]
        firsts = accesses["address"][own]
        ends = firsts + (accesses["rows"][own] - 1) * pitch + accesses["row_bytes"][own]
        begins_matrix = np.append(True, firsts[1:] >= np.maximum.accumulate(ends)[:-1])
        column[own] = (firsts - np.maximum.accumulate(firsts * begins_matrix)) % pitch
    return column


def _moved(address: Numbers, scale: int, line_bytes: int) -> Numbers:
    """To 1/S of the address, at the same place in its line."""
    return address // line_bytes // scale * line_bytes + address % line_bytes


def _repeat_stride(blocks: Rows, rows: Numbers | int, scale: int) -> Numbers:
    """A move down the matrix shrinks. One along its rows is multiplied by `rows` / S."""
    stride = blocks["repeat_stride"]
    along = np.fmod(stride, blocks["row_stride"])
    return (stride - along + along * rows) // scale


def _kept_rows(blocks: Rows, column: Numbers, scale: int, line_bytes: int) -> Rows:
    blocks["address"] = _moved(blocks["address"] - column, scale, line_bytes) + column
    blocks["repeat_stride"] = _repeat_stride(blocks, scale, scale)
    blocks["rows"] //= scale
    return blocks


def _packed_rest(blocks: Rows, column: Numbers, scale: int, line_bytes: int) -> Rows:
    kept, rest = np.divmod(blocks["rows"], scale)
    band = _moved(blocks["address"] - column, scale, line_bytes)
    blocks["address"] = band + kept * blocks["row_stride"] + column * rest // scale
    blocks["repeat_stride"] = _repeat_stride(blocks, rest, scale)
    blocks["row_bytes"] = _up(blocks["row_bytes"] * rest, scale)
    blocks["rows"], blocks["row_stride"] = 1, 0
    return blocks


def _shortened(runs: Rows, scale: int, line_bytes: int) -> Rows:
    joined = runs["row_stride"] == runs["row_bytes"]
    size_bytes = _up(runs["row_bytes"] * np.where(joined, runs["rows"], 1), scale)
    aligned = _moved(runs["address"], scale, line_bytes)
    runs["address"] = np.where(size_bytes >= line_bytes, aligned, runs["address"] // scale)
    runs["row_bytes"], runs["rows"] = size_bytes, np.where(joined, 1, runs["rows"])
    for stride in ("row_stride", "repeat_stride"):
        runs[stride] = np.sign(runs[stride]) * (np.abs(runs[stride]) // scale)
    return runs
