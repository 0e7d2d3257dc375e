"""Work out from a plan which cells the data audit needs, and what each access does to them."""

import math

import numpy as np
from numpy.typing import NDArray

from archmodel.audit import flow
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import NONE, Op, UnitKind


def lay_out(plan: Plan) -> tuple[flow.CellMap, int]:
    """The layout, and the number of cells in it."""
    watched = [_touches_watched(plan, part) for part in plan.parts]
    cell_bytes = _cell_bytes(plan, watched)
    rows, cells_per_gpu = _number_cells(plan, cell_bytes)
    first_role = np.cumsum([0, *(len(part.accesses) for part in plan.parts)])
    cell_count, roles = cells_per_gpu * len(plan.parts), []
    for index, part in enumerate(plan.parts):
        role, carried = _roles(plan, part, watched[index])
        sizes = carried * role["repeats"] * role["repeat_bytes"] // cell_bytes
        role["first_cell"] = np.where(carried, cell_count + np.cumsum(sizes) - sizes, -1)
        role["first_load"] += first_role[index]
        cell_count += int(sizes.sum())
        roles.append(role)
    layout = flow.CellMap(
        plan.gpus,
        bool(plan.mirrored),
        cell_bytes,
        int(cells_per_gpu),
        np.array(rows, flow.BUFFER),
        np.concatenate(roles),
        first_role,
        *_labels(plan),
    )
    return layout, cell_count


def _labels(plan: Plan) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """The runs of vectors that kernels make for tokens, and the origins of all those vectors."""
    made = [(index, each) for index, part in enumerate(plan.parts) for each in part.made_tokens]
    rows, first = [], 0
    for index, (address, vector_bytes, origins, _) in made:
        rows.append((index, address, address + len(origins) * vector_bytes, vector_bytes, first))
        first += len(origins)
    joined = np.concatenate([np.zeros(0, np.int64), *(each.origins for _, each in made)])
    return np.array(rows, flow.LABEL), joined


def _number_cells(plan: Plan, cell_bytes: int) -> tuple[list[tuple[int, ...]], int]:
    """Each buffer's row, and the cells of one GPU. Buffers of different stages may share cells."""
    rows: list[tuple[int, ...]] = []
    cells = covered_end = 0  # `cells` reach up to that address
    for buffer in sorted(plan.buffers, key=lambda buffer: buffer.address):
        first_cell = -1
        if buffer.watched:
            first_cell = cells - max(covered_end - buffer.address, 0) // cell_bytes
            count = -(-buffer.size_bytes // cell_bytes)
            cells = max(cells, first_cell + count)
            covered_end = max(covered_end, buffer.address + count * cell_bytes)
        rows.append((buffer.address, buffer.end, buffer.chunk_bytes, first_cell))
    return rows, cells


def _touches_watched(plan: Plan, part: GpuPlan) -> NDArray[np.bool_]:
    accesses = part.accesses
    inside = np.zeros(len(accesses), bool)
    for buffer in plan.buffers:
        if buffer.watched:
            inside |= (accesses["address"] >= buffer.address) & (accesses["address"] < buffer.end)
    return inside & (accesses["op"] != Op.FLUSH) & (accesses["overhead"] == 0)


def _cell_bytes(plan: Plan, watched: list[NDArray[np.bool_]]) -> int:
    """The largest size that no line, DRAM row, access or declared range cuts."""
    dram = plan.machine.dram
    lowest = dram.address_fields()[0]
    neighbours = lowest.size if lowest.name == "column" else 1  # bursts in a row, side by side
    edges = [plan.machine.cache.line_bytes, neighbours * dram.burst_bytes]
    for buffer in plan.buffers:
        edges += [buffer.address, buffer.chunk_bytes] if buffer.watched else []
    for part, inside in zip(plan.parts, watched, strict=True):
        for name in ("address", "row_bytes", "row_stride", "repeat_stride"):
            edges.append(int(np.gcd.reduce(part.accesses[name][inside])))
        for contents in (*part.initial, *part.expected):
            edges += [contents.address, contents.size_bytes]
        edges += [each.vector_bytes for each in (*part.made_tokens, *part.expected_tokens)]
    return math.gcd(*edges)


def _roles(
    plan: Plan, part: GpuPlan, watched: NDArray[np.bool_]
) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
    """Each access's role, and whether it is a load that some store carries."""
    accesses = part.accesses
    steps = part.steps[accesses["step"]]
    roles = np.zeros(len(accesses), flow.ROLE)
    for name in ("row_bytes", "row_stride", "repeat_stride", "origin", "sums"):
        roles[name] = accesses[name]
    for op, kind in ((Op.READ, flow.LOAD), (Op.WRITE, flow.WRITE), (Op.UPDATE, flow.UPDATE)):
        roles["kind"][watched & (accesses["op"] == op)] = kind
    # A kernel's store makes data of its own, also outside the output that it declares.
    plain = (accesses["origin"] == NONE) & (accesses["sums"] == 0)
    made = plain & (part.tasks["in_kernel"][steps["task"]] > 0) & (accesses["op"] == Op.WRITE)
    roles["origin"][made] = accesses["address"][made]
    roles["repeat_bytes"] = accesses["rows"] * accesses["row_bytes"]
    roles["repeats"] = steps["repeat"]
    roles["tracked"] = accesses["tile"] >= 0
    roles["first_load"] = np.searchsorted(accesses["step"], accesses["step"])

    carried = np.zeros(len(accesses), bool)
    for bit in range(int(roles["sums"].max(initial=0)).bit_length()):
        carried[roles["first_load"][roles["sums"] >> bit & 1 == 1] + bit] = True
    unit_kinds = np.array([pool.kind for pool in plan.pools], np.int64)
    copies = unit_kinds[part.tasks["pool"][steps["task"]]] == UnitKind.COPY
    roles["marks"] = flow.COPIED * copies + flow.USED * ((steps["flops"] > 0) & ~carried)
    return roles, carried & (roles["kind"] == flow.LOAD)
