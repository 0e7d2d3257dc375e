"""Place released tasks on units. Waves of workgroups emerge from this."""

from archmodel.engine.compute.counters import ask_for_dispatch, count_down, raise_counter
from archmodel.engine.compute.program import Lane, TaskRow
from archmodel.engine.compute.state import Compute
from archmodel.engine.compute.units import GRAINS, LOADS, STORES, Unit, account
from archmodel.engine.core.lists import NEVER, give_back, pop, take
from archmodel.engine.core.wheel import Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.engine.stages import task_ends, task_starts
from archmodel.plan.tables import NONE, TrafficClass

DISPATCHES_PER_EVENT = 64


@inline
def _occupy(unit: Unit, task: TaskRow, change: int, takes_room: bool, now: int) -> None:
    account(unit, now)
    if takes_room:
        unit.used_slots += change * task.slots
        unit.used_memory += change * task.memory
    unit.tasks += change
    unit.compute_tasks += change * (task.traffic_class == TrafficClass.COMPUTE)


@inline
def _unit_at(compute: Compute, lane: Lane, place: int) -> Unit:
    return compute.units[compute.lane_units[lane.first + place]]


@inline
def _has_room(compute: Compute, lane: Lane, unit: Unit, task: TaskRow, count: int) -> bool:
    """For `count` such tasks."""
    if unit.reserved_in_pass == compute.dispatch_pass and unit.reserved_priority > lane.priority:
        return False
    has_slots = unit.used_slots + count * task.slots <= unit.slots
    return has_slots and unit.used_memory + count * task.memory <= GRAINS


@kernel
def _lane_has_room(compute: Compute, lane: Lane, task: TaskRow, count: int) -> bool:
    for place in range(lane.units):
        here = 1
        while _has_room(compute, lane, _unit_at(compute, lane, place), task, here):
            if here == count:
                return True
            here += 1
        count -= here - 1
    return False


@kernel
def _take_emptiest_unit(compute: Compute, lane: Lane, task: TaskRow) -> int:
    """Of those with room. The search starts after the unit that was filled last."""
    best, fewest_slots = NONE, NEVER
    for offset in range(lane.next_unit, lane.next_unit + lane.units):
        place = offset if offset < lane.units else offset - lane.units
        unit = _unit_at(compute, lane, place)
        if unit.used_slots < fewest_slots and _has_room(compute, lane, unit, task, 1):
            best, fewest_slots = place, unit.used_slots
    lane.next_unit = (best + 1) % lane.units
    return compute.lane_units[lane.first + best]


@kernel
def _start_task(compute: Compute, index: int, unit: int) -> None:
    task, item, now = compute.tasks[index], take(compute.context_lists), compute.wheel.now
    task.unit, task.start_cycle, task.context = unit, now, item
    is_first = task.follows == NONE  # the others inherit its room
    _occupy(compute.units[unit], task, 1, is_first, now)
    task_starts(compute.stages, task.stage, task.in_kernel)
    context = compute.contexts[item]
    context.task, context.unit, context.running = index, unit, True
    context.step, context.repeat = task.first_step, 0
    context.started = context.computed = context.retired = 0
    context.cursors[LOADS].sequence = context.cursors[STORES].sequence = 0
    context.compute_limit = context.start_limit = NEVER
    schedule(compute.wheel, now + is_first * task.start_cycles, Happening.WAKE, item)


@kernel
def dispatch(compute: Compute) -> None:
    compute.dispatch_scheduled = False
    compute.dispatch_pass += 1
    while compute.continuing.head:
        index = pop(compute.task_lists, compute.continuing) - 1
        _start_task(compute, index, compute.tasks[compute.tasks[index].follows].unit)
    started = 0
    for number in range(len(compute.lanes)):
        lane = compute.lanes[number]
        while lane.ready.head:
            if started >= DISPATCHES_PER_EVENT:
                ask_for_dispatch(compute)
                return
            task = compute.tasks[lane.ready.head - 1]
            if not _lane_has_room(compute, lane, task, task.end_mate - task.first_mate):
                _reserve(compute, lane)
                break
            pop(compute.task_lists, lane.ready)
            for index in range(task.first_mate, task.end_mate):
                if task.slots:
                    _start_task(compute, index, _take_emptiest_unit(compute, lane, task))
                else:  # a part of the task before it
                    _start_task(compute, index, compute.tasks[index - 1].unit)
                started += 1


@kernel
def _reserve(compute: Compute, lane: Lane) -> None:
    """Keep pools of lower priority off these units, or a large task would never find room."""
    for place in range(lane.units):
        unit = _unit_at(compute, lane, place)
        if unit.reserved_in_pass != compute.dispatch_pass:
            unit.reserved_in_pass, unit.reserved_priority = compute.dispatch_pass, lane.priority


@kernel
def end_task(compute: Compute, item: int) -> None:
    context = compute.contexts[item]
    task = compute.tasks[context.task]
    task.end_cycle = compute.last_end_cycle = compute.wheel.now
    _occupy(compute.units[context.unit], task, -1, task.successor == NONE, compute.wheel.now)
    context.running, task.context = False, 0
    give_back(compute.context_lists, item)
    compute.tasks_left -= 1
    task_ends(compute.stages, task.stage, task.in_kernel)
    if task.successor != NONE and compute.tasks[task.successor].successor != NONE:
        count_down(compute, compute.tasks[task.successor].successor)
    if task.done != NONE:
        raise_counter(compute, task.done, 1)
    ask_for_dispatch(compute)
