"""Place released tasks on units. Waves of workgroups emerge from this."""

from archmodel.engine.compute.counters import ask_for_dispatch, raise_counter
from archmodel.engine.compute.program import PoolState, TaskRow
from archmodel.engine.compute.state import Compute
from archmodel.engine.compute.units import Unit, account
from archmodel.engine.core.lists import give_back, pop, take
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.engine.stages import task_ends, task_starts
from archmodel.plan.tables import NONE, TrafficClass

DISPATCHES_PER_EVENT = 64


@inline
def _occupy(unit: Unit, task: TaskRow, change: int, now: int) -> None:
    account(unit, now)
    unit.used_slots += change * min(task.slots, unit.capacity)
    unit.tasks += change
    unit.compute_tasks += change * (task.traffic_class == TrafficClass.COMPUTE)


@kernel
def _emptiest_unit(compute: Compute, pool: PoolState, slots: int) -> int:
    """The search starts after the unit that was filled last."""
    best = NONE
    for offset in range(pool.next_unit, pool.next_unit + pool.units):
        number = pool.first + (offset if offset < pool.units else offset - pool.units)
        unit = compute.units[number]
        fits = unit.used_slots + min(slots, unit.capacity) <= unit.capacity
        taken = (
            unit.reserved_in_pass == compute.dispatch_pass
            and unit.reserved_priority > pool.priority
        )
        if (
            fits
            and not taken
            and (best == NONE or unit.used_slots < compute.units[best].used_slots)
        ):
            best = number
    return best


@kernel
def _start_task(compute: Compute, index: int, unit: int) -> None:
    task, item = compute.tasks[index], take(compute.context_lists)
    task.unit, task.start_cycle = unit, compute.wheel.now
    _occupy(compute.units[unit], task, 1, compute.wheel.now)
    task_starts(compute.stages, task.stage, task.in_kernel)
    context = compute.contexts[item]
    context.task, context.unit, context.running = index, unit, True
    context.step, context.repeat = task.first_step, 0
    schedule(compute.wheel, compute.wheel.now, Happening.WAKE, item)


@kernel
def dispatch(compute: Compute) -> None:
    compute.dispatch_scheduled = False
    compute.dispatch_pass += 1
    started = 0
    for position in range(len(compute.pools)):
        pool = compute.pools[compute.pool_order[position]]
        while pool.ready.head:
            if started == DISPATCHES_PER_EVENT:
                ask_for_dispatch(compute)
                return
            unit = _emptiest_unit(compute, pool, compute.tasks[pool.ready.head - 1].slots)
            if unit == NONE:
                _reserve(compute, pool)
                break
            pool.next_unit = (unit - pool.first + 1) % pool.units
            _start_task(compute, pop(compute.task_lists, pool.ready) - 1, unit)
            started += 1


@kernel
def _reserve(compute: Compute, pool: PoolState) -> None:
    """Keep pools of lower priority off these units, or a large task would never find room."""
    for number in range(pool.first, pool.first + pool.units):
        unit = compute.units[number]
        if unit.reserved_in_pass != compute.dispatch_pass:
            unit.reserved_in_pass, unit.reserved_priority = compute.dispatch_pass, pool.priority


@kernel
def end_task(compute: Compute, item: int) -> None:
    context = compute.contexts[item]
    task = compute.tasks[context.task]
    task.end_cycle = compute.last_end_cycle = compute.wheel.now
    _occupy(compute.units[context.unit], task, -1, compute.wheel.now)
    context.running = False
    give_back(compute.context_lists, item)
    compute.tasks_left -= 1
    task_ends(compute.stages, task.stage, task.in_kernel)
    if task.done != NONE:
        raise_counter(compute, task.done, 1)
    ask_for_dispatch(compute)
