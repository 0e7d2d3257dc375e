"""Stream-K, as in CUTLASS: the workgroups divide the first tiles' steps evenly among themselves.

A workgroup that ends within a tile stores its partial sums. The one that has the tile's last step
waits for them, adds them and stores the tile.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from archmodel.plan import tables
from archmodel.plan.builder import GpuBuilder
from archmodel.plan.rows import TaskRows, joined
from archmodel.plan.tables import Access, Op, Step

FEWEST_STEPS = 8  # that are worth a workgroup's share

Indices = NDArray[np.int64]


def divide(
    gpu: GpuBuilder, rows: TaskRows, teams: int, team_size: int, partial_bytes: int
) -> tuple[TaskRows, Indices]:
    """The tasks that compute these tiles, and the team of each. A team runs a cluster at a time.

    `tasks["cluster"]` counts from 0 and up, both in `rows` and in the result.
    """
    cluster = rows.tasks["cluster"]
    count = int(cluster[-1]) + 1
    shared = count - teams * max(count // teams - 1, 0)
    loops = rows.steps[rows.steps["flops"] > 0]
    lengths = np.bincount(loops["task"], loops["repeat"], len(cluster))[cluster < shared]
    steps = int(lengths[0])
    if count % teams == 0 or steps <= FEWEST_STEPS or (lengths != steps).any():
        return rows, cluster % teams

    sharers = min(teams, shared * steps // FEWEST_STEPS)
    edges = np.arange(sharers + 1) * shared * steps // sharers
    size_bytes = teams * team_size * partial_bytes
    workspace = gpu.plan.buffer(f"stream-k sums of {size_bytes} bytes", size_bytes).address
    slots = [
        Access(workspace + team * team_size * partial_bytes, partial_bytes) for team in range(teams)
    ]
    first_tiles = rows.select(np.flatnonzero(cluster < shared))
    parts: list[list[TaskRows]] = [[] for _ in range(sharers)]
    for number in reversed(range(shared)):  # so that each stores its partial sums first
        tile = first_tiles.select(np.flatnonzero(first_tiles.tasks["cluster"] == number))
        for team, part in _parts(gpu, tile, edges - number * steps, steps, slots):
            parts[team].append(part)

    listed = [part for own in parts for part in own]
    for number, part in enumerate(listed):
        part.tasks["cluster"] = number
    rest = rows.select(np.flatnonzero(cluster >= shared))
    rest_teams = (rest.tasks["cluster"] - shared) % teams
    rest.tasks["cluster"] += len(listed) - shared
    first_teams = np.repeat(range(sharers), [sum(len(part.tasks) for part in own) for own in parts])
    return joined([*listed, rest]), np.append(first_teams, rest_teams)


def _parts(
    gpu: GpuBuilder, tile: TaskRows, edges: Indices, steps: int, slots: list[Access]
) -> Iterator[tuple[int, TaskRows]]:
    """Each team's work on a cluster's tiles. Team t has their steps from `edges[t]` on."""
    spans = enumerate(pairwise(np.clip(edges, 0, steps).tolist()))
    *helpers, (owner, last) = [(team, span) for team, span in spans if span[0] < span[1]]
    if not helpers:
        yield owner, tile
        return
    summed = gpu.counter()
    for team, span in (*helpers, (owner, last)):
        part = _loop(tile, *span)
        part.tasks["done"] = summed
        yield team, part if team == owner else _with_step(part, [slots[team]], Op.WRITE, at=-1)
    epilogue = tile.keep_steps(tile.steps["flops"] == 0)
    epilogue.tasks["after_counter"] = summed
    epilogue.tasks["after_level"] = len(tile.tasks) * (len(helpers) + 1)
    yield owner, _with_step(epilogue, [slots[team] for team, _ in helpers], Op.READ, at=0)


def _loop(tile: TaskRows, first: int, end: int) -> TaskRows:
    """Each task's steps along K from `first` to `end`."""
    loop = tile.keep_steps(tile.steps["flops"] > 0)
    task, repeat = loop.steps["task"], loop.steps["repeat"]
    earlier = np.tril(task[:, None] == task, -1) @ repeat
    skipped, reached = np.clip(first - earlier, 0, repeat), np.clip(end - earlier, 0, repeat)
    loop.steps["repeat"] = reached - skipped
    loop.accesses["address"] += skipped[loop.accesses["step"]] * loop.accesses["repeat_stride"]
    return loop.keep_steps(reached > skipped)


def _with_step(rows: TaskRows, slots: list[Access], op: Op, at: int) -> TaskRows:
    """A first (`at` 0) or last (-1) step for each task, on its own part of each slot."""
    members = range(len(rows.tasks))
    moves = [
        (member, *slot._replace(address=slot.address + member * slot.row_bytes, op=op))
        for member in members
        for slot in slots
    ]
    steps = np.array([tuple(Step(member)) for member in members], tables.STEP)
    added = TaskRows(rows.tasks[:0], steps, np.array(moves, tables.ACCESS))
    if at == 0:
        return joined([added, rows])
    whole = joined([rows, added])
    whole.steps["task"][-len(steps) :] = members
    return whole
