"""What the driver tells the arbiter at each launch: the kernel's work and the bytes beside it.

Both are read off the plan, whichever units communicate. Counters are followed by their numbers
alone, whatever GPU they are on: all GPUs give a counter the same meaning.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.jit import Struct
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import EVERY_GPU, LOCAL, NONE, Op

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Demand(Struct):
    """Of one stage on one GPU."""

    flops: int
    sent_bytes: int  # all that the GPU can have sent, since the run began, when the kernel ends
    link_gb_per_s: float
    feeds_kernel: bool


def _each_repeat(firsts: Numbers, strides: Numbers, repeats: Numbers) -> tuple[Numbers, Numbers]:
    """The row and the counter, for each counter that a row names in any of its repeats."""
    counts = np.where(strides == 0, 1, repeats)
    rows = np.repeat(np.arange(len(counts)), counts)
    repeat = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    return rows, firsts[rows] + repeat * strides[rows]


def _raised(plan: Plan, part: GpuPlan) -> tuple[Numbers, Numbers]:
    """Each task with each counter that it helps to raise."""
    task_of, accesses = part.steps["task"], part.accesses
    pairs = [
        (np.arange(len(part.tasks)), part.tasks["done"]),
        (task_of[part.signals["step"]], part.signals["counter"]),
    ]
    counted = accesses[accesses["landed"] != NONE]
    repeats = part.steps["repeat"][counted["step"]]
    rows, counters = _each_repeat(counted["landed"], counted["landed_stride"], repeats)
    pairs.append((task_of[counted["step"][rows]], counters))
    tracked = accesses[accesses["tile"] != NONE]
    for peer in np.unique(tracked["peer"]):
        owner, own = (
            part if plan.mirrored or peer < 0 else plan.parts[peer],
            tracked["peer"] == peer,
        )
        pairs.append((task_of[tracked["step"][own]], owner.tiles["counter"][tracked["tile"][own]]))
    tasks, counters = np.concatenate(pairs, axis=1)
    return tasks[counters != NONE], counters[counters != NONE]


class _Releases:
    """Which counters lead to which, through the tasks of one stage that they release."""

    def __init__(self, plan: Plan) -> None:
        self.width = len(plan.counters) + 1
        self.raised = [_raised(plan, part) for part in plan.parts]
        self.following: dict[int, set[int]] = defaultdict(set)
        for part, (tasks, counters) in zip(plan.parts, self.raised, strict=True):
            before = self.nodes(part, tasks, part.tasks["after_counter"][tasks])
            after = self.nodes(part, tasks, counters)
            for first, second in zip(before.tolist(), after.tolist(), strict=True):
                self.following[first].add(second)

    def nodes(self, part: GpuPlan, tasks: Numbers, counters: Numbers) -> Numbers:
        return part.tasks["stage"][tasks] * self.width + counters - NONE

    def downstream(self, plan: Plan, chosen: list[Flags]) -> Numbers:
        """The nodes that wait, in the end, for any of the chosen tasks of each GPU."""
        found: set[int] = set()
        for part, own, (tasks, counters) in zip(plan.parts, chosen, self.raised, strict=True):
            found.update(self.nodes(part, tasks, counters)[own[tasks]].tolist())
        fresh = set(found)
        while fresh:
            fresh = {node for before in fresh for node in self.following[before]} - found
            found |= fresh
        return np.array(list(found), np.int64)

    def waiting(self, part: GpuPlan, nodes: Numbers) -> Flags:
        tasks = np.arange(len(part.tasks))
        return np.isin(self.nodes(part, tasks, part.tasks["after_counter"]), nodes)


def _awaits_kernel(part: GpuPlan) -> Flags:
    """The tasks that the end of their stage's last workgroups releases."""
    tasks, found = part.tasks, np.zeros(len(part.tasks), bool)
    workgroups = np.flatnonzero(tasks["in_kernel"])
    for stage, last in dict(zip(tasks["stage"][workgroups], workgroups, strict=True)).items():
        done = tasks["done"][last]
        whole = tasks["after_level"] >= (tasks["done"] == done).sum()
        found |= (tasks["after_counter"] == done) & whole & (tasks["stage"] == stage)
    return found & (tasks["after_counter"] != NONE)


def _payload_bytes(plan: Plan, part: GpuPlan) -> Numbers:
    """Of each access. A load from a peer stands for the like load that a peer makes from here."""
    accesses = part.accesses
    sizes = accesses["row_bytes"] * accesses["rows"] * part.steps["repeat"][accesses["step"]]
    sizes[(accesses["peer"] == EVERY_GPU) & (accesses["op"] == Op.READ)] *= plan.gpus
    return np.where((accesses["peer"] == LOCAL) | (accesses["overhead"] != 0), 0, sizes)


def _senders(part: GpuPlan) -> Flags:
    """The tasks of the collective that move data between GPUs."""
    found = np.zeros(len(part.tasks), bool)
    found[part.steps["task"][part.accesses["step"][part.accesses["peer"] != LOCAL]]] = True
    return found & (part.tasks["in_kernel"] == 0)


def _fed(part: GpuPlan, releases: _Releases, delivered: Numbers) -> Flags:
    """The workgroups that wait for communication: to be released, in a step, or by loading it."""
    found, waits, accesses = releases.waiting(part, delivered), part.waits, part.accesses
    repeats = part.steps["repeat"][waits["step"]]
    rows, counters = _each_repeat(waits["counter"], waits["counter_stride"], repeats)
    tasks = part.steps["task"][waits["step"][rows]]
    found[tasks[np.isin(releases.nodes(part, tasks, counters), delivered)]] = True
    pulls = (accesses["peer"] != LOCAL) & (accesses["op"] == Op.READ)
    found[part.steps["task"][accesses["step"][pulls]]] = True
    return found & (part.tasks["in_kernel"] != 0)


def _of_part(plan: Plan, part: GpuPlan, stages: int, late: Flags, fed: Flags) -> list[Demand]:
    link, tasks, steps = plan.machine.link, part.tasks, part.steps
    owners, sizes = steps["task"][part.accesses["step"]], _payload_bytes(plan, part)
    flops = steps["flops"] * steps["repeat"] * (tasks["in_kernel"][steps["task"]] != 0)
    stage_of_access, stage_of_step = tasks["stage"][owners], tasks["stage"][steps["task"]]
    rows, earlier_bytes = [], 0
    for stage in range(stages):
        own = (stage_of_access == stage) & (sizes > 0)
        beside = own & ~late[owners]
        peers = len(np.unique(part.accesses["peer"][beside]))
        rows.append(
            Demand(
                flops=flops[stage_of_step == stage].sum(),
                sent_bytes=earlier_bytes + sizes[beside].sum(),
                link_gb_per_s=link.gb_per_s * (1 if link.topology == "switch" else max(peers, 1)),
                feeds_kernel=bool(fed[tasks["stage"] == stage].any()),
            )
        )
        earlier_bytes += sizes[own].sum()
    return rows


def demands(plan: Plan, stages: int) -> list[list[Demand]]:
    """For each simulated GPU and each stage."""
    releases, first_late = _Releases(plan), [_awaits_kernel(part) for part in plan.parts]
    after_kernel = releases.downstream(plan, first_late)
    delivered = releases.downstream(plan, [_senders(part) for part in plan.parts])
    return [
        _of_part(
            plan,
            part,
            stages,
            late | releases.waiting(part, after_kernel),
            _fed(part, releases, delivered),
        )
        for part, late in zip(plan.parts, first_late, strict=True)
    ]
