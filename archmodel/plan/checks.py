"""Refuse a plan that names something it does not have. The engine checks no index itself."""

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import EVERY_GPU, LOCAL, MAX_DEPTH, NONE
from archmodel.trace.checks import MAX_RESIDENT

MAX_ADDRESS = 1 << 60
MAX_STAGES = 1 << 20


def _check_part(plan: Plan, part: GpuPlan) -> None:
    def within(what: str, values: NDArray[np.generic], low: int, end: float) -> None:
        numbers = np.asarray(values, np.float64)
        for row in np.flatnonzero((numbers < low) | (numbers >= end))[:1]:
            raise InputError(
                f"the plan of GPU {part.rank}: {what} is {numbers[row]:.0f} in row {row}, "
                f"outside {low} to {end - 1:.0f}"
            )

    tasks, steps, accesses, waits = part.tasks, part.steps, part.accesses, part.waits
    counters = len(plan.counters)
    within("a task's pool", tasks["pool"], 0, len(plan.pools))
    within("a task's source", tasks["source"], 0, len(plan.sources))
    within("a task's depth", tasks["depth"], 1, MAX_DEPTH + 1)
    within("a task's stage", tasks["stage"], 0, MAX_STAGES)
    within("a task's slots", tasks["slots"], 0, 1 << 31)
    within("a task's resident", tasks["resident"], 0, MAX_RESIDENT + 1)
    within("a task's start", tasks["start_ps"], 0, np.inf)
    _check_ties(part)
    _check_shared_room(part)
    within("a task's counter", tasks["after_counter"], NONE, counters)
    within("a task's done counter", tasks["done"], NONE, counters)
    within("a step's repeat", steps["repeat"], 1, np.inf)
    within("a step's flops", steps["flops"], 0, np.inf)
    within("a step's delay", steps["delay_ps"], 0, np.inf)
    within("a tile's counter", part.tiles["counter"], 0, counters)
    within("a signal's counter", part.signals["counter"], 0, counters)

    last = steps["repeat"][waits["step"]] - 1
    for repeat in (0, last):
        within("a wait's counter", waits["counter"] + repeat * waits["counter_stride"], 0, counters)

    within("an access's row_bytes", accesses["row_bytes"], 1, MAX_ADDRESS)
    within("an access's rows", accesses["rows"], 1, MAX_ADDRESS)
    within("an access's source", accesses["source"], NONE, len(plan.sources))
    last = steps["repeat"][accesses["step"]] - 1.0
    for repeat in (0, last):
        landed = accesses["landed"] + repeat * accesses["landed_stride"]
        within(
            "an access's counter", np.where(accesses["landed"] == NONE, 0, landed), 0, counters or 1
        )
        for row in (0, accesses["rows"] - 1.0):
            address = accesses["address"] + repeat * accesses["repeat_stride"]
            within("an access's address", address + row * accesses["row_stride"], 0, MAX_ADDRESS)

    lowest_peer = EVERY_GPU if plan.machine.link.topology == "switch" else LOCAL
    within("an access's peer", accesses["peer"], lowest_peer, plan.gpus)
    within("a signal's peer", part.signals["peer"], EVERY_GPU, plan.gpus)
    tiles = np.array([len(plan.parts[0 if plan.mirrored else r].tiles) for r in range(plan.gpus)])
    tiles = np.append(tiles, [tiles.min(), len(part.tiles)])  # indexed by EVERY_GPU and LOCAL too
    beyond = accesses["tile"] >= tiles[accesses["peer"]]
    within("an access's tile", np.where(beyond, accesses["tile"], NONE), NONE, 0)


def _check_ties(part: GpuPlan) -> None:
    follows, cluster = part.tasks["follows"], part.tasks["cluster"]
    heirs = np.flatnonzero(follows != NONE)
    is_earlier = (follows[heirs] >= 0) & (follows[heirs] < heirs)
    if not is_earlier.all() or len(np.unique(follows[heirs])) < len(heirs):
        raise InputError(f"the plan of GPU {part.rank}: a task must follow an earlier one, alone")
    mates = (cluster[1:] == cluster[:-1]) & (cluster[1:] != NONE)
    if (mates & ((follows[1:] == NONE) != (follows[:-1] == NONE))).any():
        raise InputError(
            f"the plan of GPU {part.rank}: only some of a cluster's tasks follow others"
        )


def _check_shared_room(part: GpuPlan) -> None:
    """A task of no slots runs on the unit of the task before it, so that one must start first."""
    release = part.tasks[["pool", "after_counter", "after_level"]]
    is_led = np.append(False, release[1:] == release[:-1]) & (part.tasks["follows"] == NONE)
    if ((part.tasks["slots"] == 0) & ~is_led).any():
        raise InputError(
            f"the plan of GPU {part.rank}: a task of no slots needs the pool and the release "
            "of the task before it"
        )


def check_plan(plan: Plan) -> None:
    for part in plan.parts:
        _check_part(plan, part)
