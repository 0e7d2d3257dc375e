"""A running task: each repeat waits, loads, computes, stores and signals, `depth` at a time."""

from archmodel.engine.compute.counters import raise_counter, wait_for_counter
from archmodel.engine.compute.dispatch import end_task
from archmodel.engine.compute.ports import kick, queue_at_port
from archmodel.engine.compute.program import Context, Stage, StepRow
from archmodel.engine.compute.state import Compute
from archmodel.engine.compute.ties import read_limits, tell_progress
from archmodel.engine.compute.units import LOADS, STORES, Unit, account, count_communication_wait
from archmodel.engine.core.batches import Batch
from archmodel.engine.core.lists import pop, push
from archmodel.engine.core.wheel import TICK_BITS, Happening, cycle_after, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.engine.network.links import send_signal
from archmodel.engine.stages import count_flops
from archmodel.plan.tables import LOCAL, MAX_DEPTH, Op, UnitKind


@inline
def _stage(context: Context, sequence: int) -> Stage:
    return context.stages[sequence & (MAX_DEPTH - 1)]


@inline
def _is_quiet(context: Context) -> bool:
    return context.retired == context.started and not context.trailing_stores


@kernel
def _waits_are_over(compute: Compute, item: int, step: StepRow) -> bool:
    context = compute.contexts[item]
    for index in range(step.first_wait, step.end_wait):
        wait = compute.waits[index]
        number = wait.counter + context.repeat * wait.counter_stride
        if compute.counters[number].value < wait.level:
            wait_for_counter(compute, number, wait.level, item)
            context.parked = True
            break
    if context.parked != context.waits_for_counter:
        context.waits_for_counter = context.parked
        change = 1 if context.parked else -1
        count_communication_wait(compute.units[context.unit], change, compute.wheel.now)
    return not context.parked


@inline
def _fits_window(unit: Unit, size_bytes: int) -> bool:
    return not unit.unsent_bytes or unit.unsent_bytes + size_bytes <= unit.window_bytes


@inline
def _begin_repeat(compute: Compute, context: Context) -> None:
    stage = _stage(context, context.started)
    stage.step, stage.repeat = context.step, context.repeat
    stage.outstanding[LOADS] = stage.outstanding[STORES] = 0
    context.started += 1
    context.repeat += 1
    if context.repeat == compute.steps[context.step].repeat:
        context.step += 1
        context.repeat = 0


@inline
def _start(compute: Compute, item: int) -> None:
    context = compute.contexts[item]
    task, unit = compute.tasks[context.task], compute.units[context.unit]
    while context.step < task.end_step and context.started - context.retired < task.depth:
        if context.started >= context.start_limit:
            return
        step = compute.steps[context.step]
        if context.parked or (step.sync and not _is_quiet(context)):
            return
        if step.first_wait < step.end_wait and not _waits_are_over(compute, item, step):
            return
        if unit.kind == UnitKind.COPY and step.store_bytes:
            if unit.window_waiters.head or not _fits_window(unit, step.store_bytes):
                context.parked = True
                push(compute.context_lists, unit.window_waiters, item)
                return
            unit.unsent_bytes += step.store_bytes
        _begin_repeat(compute, context)


@kernel
def free_window(compute: Compute, batch: Batch) -> None:
    """A copy engine has sent this batch, so the descriptors that wait may read on."""
    unit = compute.units[compute.contexts[batch.context].unit]
    unit.unsent_bytes -= batch.size_bytes
    while unit.window_waiters.head:
        context = compute.contexts[unit.window_waiters.head]
        size_bytes = compute.steps[context.step].store_bytes
        if not _fits_window(unit, size_bytes):
            return
        unit.unsent_bytes += size_bytes
        context.parked = False
        _begin_repeat(compute, context)
        item = pop(compute.context_lists, unit.window_waiters)
        schedule(compute.wheel, compute.wheel.now, Happening.WAKE, item)


@inline
def _issue(compute: Compute, item: int, direction: int, end: int) -> None:
    """Take the next repeat before `end` that has loads, or stores, to the unit's port."""
    context = compute.contexts[item]
    cursor = context.cursors[direction]
    while cursor.sequence < end and not cursor.at_port:
        stage = _stage(context, cursor.sequence)
        first = compute.steps[stage.step].first_access
        if direction == STORES and stage.done_cycle > compute.wheel.now:
            return
        if first[direction] < first[direction + 1]:
            queue_at_port(compute, item, direction, first[direction])
        else:
            cursor.sequence += 1


@inline
def _compute(compute: Compute, item: int) -> None:
    context, now = compute.contexts[item], compute.wheel.now
    while context.computed < min(context.cursors[LOADS].sequence, context.compute_limit):
        stage = _stage(context, context.computed)
        if stage.outstanding[LOADS]:
            return
        step, done = compute.steps[stage.step], max(now, context.last_done_cycle)
        if step.flops:
            task, unit = compute.tasks[context.task], compute.units[context.unit]
            account(unit, now)
            count_flops(compute.stages, task.stage, task.in_kernel, step.flops)
            ticks = int(step.flops * unit.ticks_per_flop)
            unit.matrix_free_tick = max(unit.matrix_free_tick, now << TICK_BITS) + ticks
            done = max(done, cycle_after(unit.matrix_free_tick))
        stage.done_cycle = context.last_done_cycle = done + step.delay_cycles
        context.computed += 1
        if stage.done_cycle > now:
            schedule(compute.wheel, stage.done_cycle, Happening.WAKE, item)


@kernel
def _signal(compute: Compute, step: StepRow) -> None:
    for index in range(step.first_signal, step.end_signal):
        signal = compute.signals[index]
        if signal.peer == LOCAL:
            raise_counter(compute, signal.counter, signal.amount)
        else:
            send_signal(compute.network, signal.peer, signal.counter, signal.amount)


@inline
def _retire(compute: Compute, context: Context) -> None:
    while context.retired < context.cursors[STORES].sequence:
        stage = _stage(context, context.retired)
        step = compute.steps[stage.step]
        if step.fence and (stage.outstanding[STORES] or context.trailing_stores):
            return
        context.trailing_stores += stage.outstanding[STORES]
        context.retired += 1
        compute.repeats_done += 1
        if stage.repeat == step.repeat - 1:
            _signal(compute, step)


@kernel
def advance(compute: Compute, item: int) -> None:
    """Move a task on as far as it can go in one pass."""
    context = compute.contexts[item]
    if not context.running:
        return
    task = compute.tasks[context.task]
    if task.is_tied:
        read_limits(compute, context)
    _compute(compute, item)
    _issue(compute, item, STORES, context.computed)
    _retire(compute, context)
    _start(compute, item)
    _issue(compute, item, LOADS, context.started)
    if task.is_tied:
        tell_progress(compute, context)
    if context.computed < context.cursors[LOADS].sequence:
        has_arrived = not _stage(context, context.computed).outstanding[LOADS]
        if has_arrived and context.computed < context.compute_limit:
            schedule(compute.wheel, compute.wheel.now, Happening.WAKE, item)
    elif context.step == task.end_step and _is_quiet(context):
        end_task(compute, item)


@inline
def complete(compute: Compute, batch: Batch) -> None:
    """A task's batch of loads has returned, or its batch of stores has landed."""
    item, direction = batch.context, int(batch.op != Op.READ)
    context = compute.contexts[item]
    compute.units[context.unit].ports[direction].credit_lines += batch.lines
    kick(compute, context.unit, direction)
    if batch.sequence < context.retired:
        context.trailing_stores -= 1
        left = context.trailing_stores
    else:
        stage = _stage(context, batch.sequence)
        stage.outstanding[direction] -= 1
        left = stage.outstanding[direction]
    if not left:
        advance(compute, item)
