"""Place released tasks on units. Waves of workgroups emerge from this."""

from typing import TYPE_CHECKING

from archmodel.engine.counters import ask_for_dispatch, raise_counter
from archmodel.engine.jit import inline, kernel
from archmodel.engine.lists import give_back, pop, take
from archmodel.engine.program import PoolState, TaskRow
from archmodel.engine.units import Unit, account
from archmodel.engine.wheel import Happening, schedule
from archmodel.plan.tables import NONE, TrafficClass

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu

DISPATCHES_PER_EVENT = 64


@inline
def _occupy(unit: Unit, task: TaskRow, change: int, now: int) -> None:
    account(unit, now)
    unit.used_slots += change * min(task.slots, unit.capacity)
    unit.tasks += change
    unit.compute_tasks += change * (task.traffic_class == TrafficClass.COMPUTE)


@kernel
def _emptiest_unit(gpu: "Gpu", pool: PoolState, slots: int) -> int:
    """The search starts after the unit that was filled last."""
    best = NONE
    for offset in range(pool.next_unit, pool.next_unit + pool.units):
        number = pool.first + (offset if offset < pool.units else offset - pool.units)
        unit = gpu.units[number]
        fits = unit.used_slots + min(slots, unit.capacity) <= unit.capacity
        taken = (
            unit.reserved_in_pass == gpu.dispatch_pass and unit.reserved_priority > pool.priority
        )
        if fits and not taken and (best == NONE or unit.used_slots < gpu.units[best].used_slots):
            best = number
    return best


@kernel
def _start_task(gpu: "Gpu", index: int, unit: int) -> None:
    task, item = gpu.tasks[index], take(gpu.context_lists)
    task.unit, task.start_cycle = unit, gpu.wheel.now
    _occupy(gpu.units[unit], task, 1, gpu.wheel.now)
    context = gpu.contexts[item]
    context.task, context.unit, context.running = index, unit, True
    context.step, context.repeat = task.first_step, 0
    schedule(gpu.wheel, gpu.wheel.now, Happening.WAKE, item)


@kernel
def dispatch(gpu: "Gpu") -> None:
    gpu.dispatch_scheduled = False
    gpu.dispatch_pass += 1
    started = 0
    for position in range(len(gpu.pools)):
        pool = gpu.pools[gpu.pool_order[position]]
        while pool.ready.head:
            if started == DISPATCHES_PER_EVENT:
                ask_for_dispatch(gpu)
                return
            unit = _emptiest_unit(gpu, pool, gpu.tasks[pool.ready.head - 1].slots)
            if unit == NONE:
                _reserve(gpu, pool)
                break
            pool.next_unit = (unit - pool.first + 1) % pool.units
            _start_task(gpu, pop(gpu.task_lists, pool.ready) - 1, unit)
            started += 1


@kernel
def _reserve(gpu: "Gpu", pool: PoolState) -> None:
    """Keep pools of lower priority off these units, or a large task would never find room."""
    for number in range(pool.first, pool.first + pool.units):
        unit = gpu.units[number]
        if unit.reserved_in_pass != gpu.dispatch_pass:
            unit.reserved_in_pass, unit.reserved_priority = gpu.dispatch_pass, pool.priority


@kernel
def end_task(gpu: "Gpu", item: int) -> None:
    context = gpu.contexts[item]
    task = gpu.tasks[context.task]
    task.end_cycle = gpu.last_end_cycle = gpu.wheel.now
    _occupy(gpu.units[context.unit], task, -1, gpu.wheel.now)
    context.running = False
    give_back(gpu.context_lists, item)
    gpu.tasks_left -= 1
    if task.done != NONE:
        raise_counter(gpu, task.done, 1)
    ask_for_dispatch(gpu)
