"""A running task: each repeat waits, loads, computes, stores and signals, `depth` at a time."""

from typing import TYPE_CHECKING

from archmodel.engine.adaptive import count_flops
from archmodel.engine.batches import Batch
from archmodel.engine.counters import raise_counter, wait_for_counter
from archmodel.engine.dispatch import end_task
from archmodel.engine.jit import inline, kernel
from archmodel.engine.links import send_signal
from archmodel.engine.lists import pop, push
from archmodel.engine.ports import kick, queue_at_port
from archmodel.engine.program import Context, Stage, StepRow
from archmodel.engine.threshold import apply_control
from archmodel.engine.units import LOADS, STORES, Unit, account, count_communication_wait
from archmodel.engine.wheel import TICK_BITS, Happening, cycle_after, schedule
from archmodel.plan.tables import LOCAL, MAX_DEPTH, Op, UnitKind

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


@inline
def _stage(context: Context, sequence: int) -> Stage:
    return context.stages[sequence & (MAX_DEPTH - 1)]


@inline
def _is_quiet(context: Context) -> bool:
    return context.retired == context.started and not context.trailing_stores


@kernel
def _waits_are_over(gpu: "Gpu", item: int, step: StepRow) -> bool:
    context = gpu.contexts[item]
    for index in range(step.first_wait, step.end_wait):
        wait = gpu.waits[index]
        number = wait.counter + context.repeat * wait.counter_stride
        if gpu.counters[number].value < wait.level:
            wait_for_counter(gpu, number, wait.level, item)
            context.parked = True
            break
    if context.parked != context.waits_for_counter:
        context.waits_for_counter = context.parked
        change = 1 if context.parked else -1
        count_communication_wait(gpu.units[context.unit], change, gpu.wheel.now)
    return not context.parked


@inline
def _fits_window(unit: Unit, size_bytes: int) -> bool:
    return not unit.unsent_bytes or unit.unsent_bytes + size_bytes <= unit.window_bytes


@inline
def _begin_repeat(gpu: "Gpu", context: Context) -> None:
    stage = _stage(context, context.started)
    stage.step, stage.repeat = context.step, context.repeat
    stage.outstanding[LOADS] = stage.outstanding[STORES] = 0
    context.started += 1
    context.repeat += 1
    if context.repeat == gpu.steps[context.step].repeat:
        context.step += 1
        context.repeat = 0


@inline
def _start(gpu: "Gpu", item: int) -> None:
    context = gpu.contexts[item]
    task, unit = gpu.tasks[context.task], gpu.units[context.unit]
    while context.step < task.end_step and context.started - context.retired < task.depth:
        step = gpu.steps[context.step]
        if context.parked or (step.sync and not _is_quiet(context)):
            return
        if step.first_wait < step.end_wait and not _waits_are_over(gpu, item, step):
            return
        if unit.kind == UnitKind.COPY and step.store_bytes:
            if unit.window_waiters.head or not _fits_window(unit, step.store_bytes):
                context.parked = True
                push(gpu.context_lists, unit.window_waiters, item)
                return
            unit.unsent_bytes += step.store_bytes
        _begin_repeat(gpu, context)


@kernel
def free_window(gpu: "Gpu", batch: Batch) -> None:
    """A copy engine has sent this batch, so the descriptors that wait may read on."""
    unit = gpu.units[gpu.contexts[batch.context].unit]
    unit.unsent_bytes -= batch.size_bytes
    while unit.window_waiters.head:
        context = gpu.contexts[unit.window_waiters.head]
        size_bytes = gpu.steps[context.step].store_bytes
        if not _fits_window(unit, size_bytes):
            return
        unit.unsent_bytes += size_bytes
        context.parked = False
        _begin_repeat(gpu, context)
        item = pop(gpu.context_lists, unit.window_waiters)
        schedule(gpu.wheel, gpu.wheel.now, Happening.WAKE, item)


@inline
def _issue(gpu: "Gpu", item: int, direction: int, end: int) -> None:
    """Take the next repeat before `end` that has loads, or stores, to the unit's port."""
    context = gpu.contexts[item]
    cursor = context.cursors[direction]
    while cursor.sequence < end and not cursor.at_port:
        stage = _stage(context, cursor.sequence)
        first = gpu.steps[stage.step].first_access
        if direction == STORES and stage.done_cycle > gpu.wheel.now:
            return
        if first[direction] < first[direction + 1]:
            queue_at_port(gpu, item, direction, first[direction])
        else:
            cursor.sequence += 1


@inline
def _compute(gpu: "Gpu", item: int) -> None:
    context, now = gpu.contexts[item], gpu.wheel.now
    while context.computed < context.cursors[LOADS].sequence:
        stage = _stage(context, context.computed)
        if stage.outstanding[LOADS]:
            return
        step, done = gpu.steps[stage.step], max(now, context.last_done_cycle)
        if step.flops:
            unit = gpu.units[context.unit]
            account(unit, now)
            count_flops(gpu, step.flops)
            ticks = int(step.flops * unit.ticks_per_flop)
            unit.matrix_free_tick = max(unit.matrix_free_tick, now << TICK_BITS) + ticks
            done = max(done, cycle_after(unit.matrix_free_tick))
        stage.done_cycle = context.last_done_cycle = done + step.delay_cycles
        context.computed += 1
        if stage.done_cycle > now:
            schedule(gpu.wheel, stage.done_cycle, Happening.WAKE, item)


@kernel
def _signal(gpu: "Gpu", step: StepRow) -> None:
    for index in range(step.first_signal, step.end_signal):
        signal = gpu.signals[index]
        if signal.peer == LOCAL:
            raise_counter(gpu, signal.counter, signal.amount)
        else:
            send_signal(gpu, signal.peer, signal.counter, signal.amount)
    if step.control:
        apply_control(gpu, step.control)


@inline
def _retire(gpu: "Gpu", context: Context) -> None:
    while context.retired < context.cursors[STORES].sequence:
        stage = _stage(context, context.retired)
        step = gpu.steps[stage.step]
        if step.fence and (stage.outstanding[STORES] or context.trailing_stores):
            return
        context.trailing_stores += stage.outstanding[STORES]
        context.retired += 1
        gpu.repeats_done += 1
        if stage.repeat == step.repeat - 1:
            _signal(gpu, step)


@kernel
def advance(gpu: "Gpu", item: int) -> None:
    """Move a task on as far as it can go in one pass."""
    context = gpu.contexts[item]
    if not context.running:
        return
    _compute(gpu, item)
    _issue(gpu, item, STORES, context.computed)
    _retire(gpu, context)
    _start(gpu, item)
    _issue(gpu, item, LOADS, context.started)
    if context.computed < context.cursors[LOADS].sequence:
        if not _stage(context, context.computed).outstanding[LOADS]:
            schedule(gpu.wheel, gpu.wheel.now, Happening.WAKE, item)
    elif context.step == gpu.tasks[context.task].end_step and _is_quiet(context):
        end_task(gpu, item)


@inline
def complete(gpu: "Gpu", batch: Batch) -> None:
    """A task's batch of loads has returned, or its batch of stores has landed."""
    item, direction = batch.context, int(batch.op != Op.READ)
    context = gpu.contexts[item]
    gpu.units[context.unit].ports[direction].credit_lines += batch.lines
    kick(gpu, context.unit, direction)
    if batch.sequence < context.retired:
        context.trailing_stores -= 1
        left = context.trailing_stores
    else:
        stage = _stage(context, batch.sequence)
        stage.outstanding[direction] -= 1
        left = stage.outstanding[direction]
    if not left:
        advance(gpu, item)
