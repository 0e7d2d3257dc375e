"""One GPU's plan in the form that kernels read, and the state of a task that runs."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.compute.units import GRAINS
from archmodel.engine.core.lists import Queue
from archmodel.engine.jit import I32, U8, Arena, Rows, Struct
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import MAX_DEPTH, NONE, Op


class TaskRow(Struct):
    after_level: int
    released_cycle: int
    start_cycle: int
    end_cycle: int
    start_cycles: int
    slots: int  # these two in GRAINS
    memory: I32
    first_step: I32
    end_step: I32
    pool: I32
    done: I32
    depth: I32
    unit: I32
    traffic_class: I32
    stage: I32
    in_kernel: bool
    context: I32  # while it runs

    # Its ties to other tasks; see `ties.py`.
    first_mate: I32  # its cluster, or itself alone
    end_mate: I32
    follows: I32
    successor: I32
    awaited: I32  # releases and hand-overs still to come before it, or its cluster, starts
    loaded: int  # repeats whose loads have arrived; NEVER once all have
    retired: int  # likewise
    is_tied: bool
    handed_over: bool


class StepRow(Struct):
    flops: int
    delay_cycles: int
    repeat: int
    store_bytes: int
    first_access: Annotated[Rows[I32], 3]  # of its loads, of its stores, and their end
    first_wait: I32
    end_wait: I32
    first_signal: I32
    end_signal: I32
    sync: bool
    fence: bool


class AccessRow(Struct):
    address: int
    row_bytes: int
    rows: int
    row_stride: int
    repeat_stride: int
    peer: I32
    tile: I32
    landed: I32
    landed_stride: I32
    source: I32
    op: U8
    cached: bool
    overhead: bool
    watched: bool


class WaitRow(Struct):
    counter: int
    level: int
    counter_stride: int


class SignalRow(Struct):
    counter: int
    peer: int
    amount: int


class Lane(Struct):
    """Released tasks that wait for room on any of some units."""

    first: int  # of `Compute.lane_units`
    units: int
    priority: int
    ready: Queue  # tasks, each plus one
    next_unit: int


class PoolState(Struct):
    """Its first lane has all its units. If it deals, a lane for each partition follows."""

    lane: int
    deals: bool
    turn: int  # the unit whose partition gets the next workgroup


class Stage(Struct):
    """One repeat of one step, in a task's pipeline."""

    repeat: int
    done_cycle: int
    step: I32
    outstanding: Annotated[Rows[I32], 2]  # batches of loads and of stores


class Cursor(Struct):
    """How far a task's loads, or its stores, have issued."""

    sequence: int  # repeats that have issued all of theirs
    access: int
    row: int
    byte: int
    at_port: bool


class Context(Struct):
    """A running task. Its repeats are numbered in one sequence, and pass each point in order."""

    started: int
    computed: int
    retired: int
    compute_limit: int  # how far `computed` and `started` may rise until a tied task moves on
    start_limit: int
    cursors: Annotated[Rows[Cursor], 2]
    step: int  # the next to start
    repeat: int
    last_done_cycle: int
    trailing_stores: int  # batches of retired repeats that have not landed
    task: int
    unit: int
    wait_counter: int
    wait_level: int
    running: bool
    parked: bool  # on a counter's or a window's list
    waits_for_counter: bool
    stages: Annotated[Rows[Stage], MAX_DEPTH]


def _bounds(owners: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    return np.searchsorted(owners, np.arange(count + 1))


def copy_table(arena: Arena, struct: Any, rows: NDArray[np.void], /, **more: Any) -> Rows[Any]:
    """The columns that `rows` shares with `struct`, and `more`."""
    shared = {name: rows[name] for name, _ in struct._fields_ if name in (rows.dtype.names or ())}
    return arena.table(struct, **{**shared, **more})


def _room(tasks: NDArray[np.void], unit_slots: NDArray[np.int64]) -> dict[str, Any]:
    """A workgroup that states more residents than a unit has slots takes less than a slot."""
    resident = tasks["resident"].clip(1)
    return {
        "slots": np.minimum(tasks["slots"] * GRAINS, unit_slots // resident),
        "memory": np.where(tasks["resident"], GRAINS // resident, 0),
    }


def _ties(tasks: NDArray[np.void]) -> dict[str, Any]:
    cluster, follows = tasks["cluster"], tasks["follows"]
    number = np.cumsum((cluster == NONE) | (cluster != np.append(NONE, cluster[:-1])))
    first, end = (np.searchsorted(number, number, side) for side in ("left", "right"))
    is_heir = follows != NONE
    successor = np.full(len(tasks), NONE)
    successor[follows[is_heir]] = np.flatnonzero(is_heir)
    # An heir awaits its release, its predecessor's last load, and the end of the task before that.
    awaited = np.where(is_heir, 2 + is_heir[follows], end - first)
    return {
        "first_mate": first,
        "end_mate": end,
        "successor": successor,
        "awaited": awaited,
        "is_tied": is_heir | (successor != NONE) | (end - first > 1),
    }


def _cycles(time_ps: NDArray[np.int64], plan: Plan) -> NDArray[np.int64]:
    return np.rint(time_ps * (plan.machine.compute.clock_mhz / 1e6)).astype(np.int64)


def load_tasks(
    arena: Arena, plan: Plan, part: GpuPlan, unit_slots: NDArray[np.int64]
) -> Rows[TaskRow]:
    """`unit_slots` are those of the kind of unit that each task runs on."""
    bounds, not_yet = _bounds(part.steps["task"], len(part.tasks)), np.full(len(part.tasks), -1)
    return copy_table(
        arena,
        TaskRow,
        part.tasks,
        first_step=bounds[:-1],
        end_step=bounds[1:],
        after_level=np.where(part.tasks["after_counter"] == NONE, 0, part.tasks["after_level"]),
        released_cycle=not_yet,
        start_cycle=not_yet,
        end_cycle=not_yet,
        start_cycles=_cycles(part.tasks["start_ps"], plan),
        **_room(part.tasks, unit_slots),
        **_ties(part.tasks),
    )


def load_steps(arena: Arena, plan: Plan, part: GpuPlan) -> Rows[StepRow]:
    count, accesses = len(part.steps), part.accesses
    stores = accesses["op"] != Op.READ
    first = _bounds(2 * accesses["step"] + stores, 2 * count)
    waits, signals = _bounds(part.waits["step"], count), _bounds(part.signals["step"], count)
    stored = np.concatenate([[0], np.cumsum(accesses["row_bytes"] * accesses["rows"])])
    return copy_table(
        arena,
        StepRow,
        part.steps,
        delay_cycles=_cycles(part.steps["delay_ps"], plan),
        store_bytes=stored[first[2::2]] - stored[first[1::2]],
        first_access=np.stack([first[:-1:2], first[1::2], first[2::2]], axis=1),
        first_wait=waits[:-1],
        end_wait=waits[1:],
        first_signal=signals[:-1],
        end_signal=signals[1:],
    )


def load_accesses(arena: Arena, plan: Plan, part: GpuPlan, *, watching: bool) -> Rows[AccessRow]:
    rows = part.accesses
    task_source = part.tasks["source"][part.steps["task"][rows["step"]]]
    watched = np.zeros(len(rows), bool)
    for buffer in plan.buffers if watching else ():
        watched |= (
            buffer.watched & (rows["address"] >= buffer.address) & (rows["address"] < buffer.end)
        )
    joined = rows["row_stride"] == rows["row_bytes"]  # so that no line is visited twice
    return copy_table(
        arena,
        AccessRow,
        rows,
        row_bytes=np.where(joined, rows["row_bytes"] * rows["rows"], rows["row_bytes"]),
        rows=np.where(joined, 1, rows["rows"]),
        source=np.where(rows["source"] == NONE, task_source, rows["source"]),
        watched=watched & (rows["op"] != Op.FLUSH),
    )
