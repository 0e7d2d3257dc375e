"""Say what a machine that has stopped with work left is waiting for."""

from collections.abc import Sequence

import numpy as np

from archmodel.engine.core.lists import NEVER
from archmodel.engine.gpu import Gpu
from archmodel.errors import StallError
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import TrafficClass

MAX_CAUSES_SHOWN = 4


def _held_requests(gpu: Gpu, policy: str) -> list[str]:
    held = gpu.dram.channels.array["head_arrival_cycle"] < NEVER
    return [
        f"the arbiter policy {policy} starves {kind.name.lower()}: it admits none of the requests "
        f"in that queue on {count} of GPU {gpu.rank}'s {len(held)} channels"
        for kind in TrafficClass
        if (count := held[:, kind].sum())
    ]


def _waiting_tasks(plan: Plan, part: GpuPlan, gpu: Gpu) -> list[tuple[bool, str]]:
    """(whether it has not started, what it waits for), for the first few of each kind."""

    def waits(task: int, where: str, counter: int, level: int) -> str:
        return (
            f"{name(task)}{where} waits for counter {plan.counters[counter]!r} "
            f"to rise from {gpu.compute.counters[counter].value} to {level}"
        )

    def name(task: int) -> str:
        return f"GPU {gpu.rank}, {plan.phases[part.tasks['phase'][task]]} task {task}"

    tasks, contexts, causes = gpu.compute.tasks.array, gpu.compute.contexts.array, []
    for context in contexts[contexts["running"] & contexts["waits_for_counter"]][:MAX_CAUSES_SHOWN]:
        task = context["task"]
        where = f", step {context['step'] - tasks['first_step'][task]}"
        causes.append((False, waits(task, where, context["wait_counter"], context["wait_level"])))
    for task in np.flatnonzero((tasks["released_cycle"] >= 0) & (tasks["start_cycle"] < 0))[:1]:
        causes.append((False, f"{name(task)} waits for room on a unit"))
    for task in np.flatnonzero(tasks["released_cycle"] < 0)[:MAX_CAUSES_SHOWN]:
        counter, level = part.tasks[["after_counter", "after_level"]][task]
        causes.append((True, waits(task, "", counter, level)))
    return causes


def raise_if_stalled(plan: Plan, gpus: Sequence[Gpu], policy: str) -> None:
    held = [cause for gpu in gpus for cause in _held_requests(gpu, policy)]
    tasks_left = sum(gpu.compute.tasks_left for gpu in gpus)
    if not (held or tasks_left):
        return
    waiting = [
        cause
        for part, gpu in zip(plan.parts, gpus, strict=True)
        for cause in _waiting_tasks(plan, part, gpu)
    ]
    causes = held[:2] + [cause for _, cause in sorted(waiting, key=lambda pair: pair[0])]
    time_us = gpus[0].wheel.now / plan.machine.compute.clock_mhz
    raise StallError(
        f"stalled at {time_us:.1f} us with {tasks_left} tasks left: "
        + "; ".join(causes[:MAX_CAUSES_SHOWN])
    )
