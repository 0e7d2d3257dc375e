"""Counters, and the tasks and steps that wait for them."""

from archmodel.engine.compute.program import TaskRow
from archmodel.engine.compute.state import Compute
from archmodel.engine.core.lists import NEVER, pop, push
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.plan.tables import NONE


@inline
def ask_for_dispatch(compute: Compute) -> None:
    if not compute.dispatch_scheduled:
        compute.dispatch_scheduled = True
        schedule(compute.wheel, compute.wheel.now, Happening.DISPATCH, 0)


@inline
def _lane_for(compute: Compute, task: TaskRow) -> int:
    """A kernel's workgroups are dealt unit by unit, so that a full grid fits every partition."""
    pool = compute.pools[task.pool]
    if not (pool.deals and task.in_kernel) or task.end_mate - task.first_mate > 1:
        return pool.lane
    whole = compute.lanes[pool.lane]
    unit = compute.units[compute.lane_units[whole.first + pool.turn]]
    pool.turn = (pool.turn + 1) % whole.units
    return pool.lane + 1 + unit.partition


@inline
def count_down(compute: Compute, index: int) -> None:
    """One of the things that a task awaits before it starts has happened."""
    task = compute.tasks[index]
    task.awaited -= 1
    if not task.awaited:
        if task.follows == NONE:
            push(compute.task_lists, compute.lanes[_lane_for(compute, task)].ready, index + 1)
        else:
            push(compute.task_lists, compute.continuing, index + 1)
        ask_for_dispatch(compute)


@kernel
def wait_for_counter(compute: Compute, number: int, level: int, item: int) -> None:
    counter, context = compute.counters[number], compute.contexts[item]
    counter.lowest_level = min(counter.lowest_level, level) if counter.waiters.head else level
    context.wait_counter = number
    context.wait_level = level
    push(compute.context_lists, counter.waiters, item)


@kernel
def raise_counter(compute: Compute, number: int, amount: int) -> None:
    counter = compute.counters[number]
    counter.value += amount
    while counter.next_release < counter.end_release:
        index = compute.releases[counter.next_release]
        task = compute.tasks[index]
        if task.after_level > counter.value:
            break
        counter.next_release += 1
        task.released_cycle = compute.wheel.now
        count_down(compute, task.first_mate if task.follows == NONE else index)

    if counter.waiters.head and counter.value >= counter.lowest_level:
        last, item = counter.waiters.tail, 0
        counter.lowest_level = NEVER
        while item != last:
            item = pop(compute.context_lists, counter.waiters)
            level = compute.contexts[item].wait_level
            if level <= counter.value:
                compute.contexts[item].parked = False
                schedule(compute.wheel, compute.wheel.now, Happening.WAKE, item)
            else:
                counter.lowest_level = min(counter.lowest_level, level)
                push(compute.context_lists, counter.waiters, item)
