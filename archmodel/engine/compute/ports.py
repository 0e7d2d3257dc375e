"""Cut a task's accesses into batches, and issue them as its unit's rate and credits allow."""

from archmodel.engine.cache.access import access_memory
from archmodel.engine.cache.lines import flush_some
from archmodel.engine.compute.program import AccessRow, Cursor
from archmodel.engine.compute.state import Compute
from archmodel.engine.compute.units import count_communication_wait
from archmodel.engine.core.batches import Batch, Role, settle
from archmodel.engine.core.lists import pop, push, take
from archmodel.engine.core.recorder import blame
from archmodel.engine.core.wheel import TICK_BITS, Happening, schedule
from archmodel.engine.jit import inline, kernel
from archmodel.engine.network.links import send
from archmodel.plan.tables import LOCAL, MAX_DEPTH, NONE, Op, UnitKind


@inline
def kick(compute: Compute, unit: int, direction: int) -> None:
    port = compute.units[unit].ports[direction]
    if port.waiting.head and not port.scheduled and port.credit_lines >= port.batch_lines:
        port.scheduled = True
        schedule(compute.wheel, port.free_tick >> TICK_BITS, Happening.ISSUE, 2 * unit + direction)


@inline
def queue_at_port(compute: Compute, item: int, direction: int, first_access: int) -> None:
    context = compute.contexts[item]
    cursor = context.cursors[direction]
    cursor.at_port, cursor.access, cursor.row, cursor.byte = True, first_access, 0, 0
    push(
        compute.port_lists,
        compute.units[context.unit].ports[direction].waiting,
        2 * item + direction,
    )
    kick(compute, context.unit, direction)


@inline
def _cut(access: AccessRow, cursor: Cursor, batch: Batch, most_lines: int, shift: int) -> None:
    """Give the batch as many whole rows as fit, or else a run of one row's lines."""
    start, last_byte = batch.address, access.row_bytes - cursor.byte - 1
    lines = ((start + last_byte) >> shift) - (start >> shift) + 1
    batch.row_stride, batch.row_bytes, rows = access.row_stride, last_byte + 1, 1
    if lines > most_lines:
        lines = most_lines
        batch.row_bytes = ((start >> shift) + lines << shift) - start
        cursor.byte += batch.row_bytes
    else:
        while not cursor.byte and cursor.row + rows < access.rows:
            start += access.row_stride
            more = ((start + last_byte) >> shift) - (start >> shift) + 1
            if lines + more > most_lines:
                break
            lines += more
            rows += 1
        cursor.row += rows
        cursor.byte = 0
    batch.rows, batch.lines, batch.size_bytes = rows, lines, rows * batch.row_bytes


@inline
def _label(access: AccessRow, repeat: int, batch: Batch) -> None:
    batch.role, batch.op, batch.source, batch.tile = Role.OWN, access.op, access.source, access.tile
    batch.cached, batch.watched, batch.overhead = access.cached, access.watched, access.overhead
    batch.counter = NONE if access.landed == NONE else access.landed + repeat * access.landed_stride
    batch.destination, batch.repeat = access.peer, repeat


@kernel
def issue_batch(compute: Compute, unit_number: int, direction: int) -> int:
    """Returns the task if this was the last batch of its repeat, else 0."""
    unit, now = compute.units[unit_number], compute.wheel.now
    port = unit.ports[direction]
    owner = port.waiting.head >> 1
    context = compute.contexts[owner]
    cursor = context.cursors[direction]
    stage = context.stages[cursor.sequence & (MAX_DEPTH - 1)]
    access = compute.accesses[cursor.access]

    item = take(compute.batches.lists)
    batch = compute.batches.rows[item]
    _label(access, stage.repeat, batch)
    batch.context, batch.sequence, batch.sender = owner, cursor.sequence, compute.rank
    batch.traffic_class = compute.tasks[context.task].traffic_class
    batch.copied = unit.kind == UnitKind.COPY
    stage.outstanding[direction] += 1
    if access.op == Op.FLUSH:
        batch.lines, batch.size_bytes, batch.pending, batch.ready_cycle = port.batch_lines, 0, 1, 0
        batch.access = cursor.access
        blame(compute.cache.crossbar.dram.recorder, batch)
        cursor.byte = flush_some(compute.cache, item, cursor.byte, port.batch_lines)
        cursor.row = 0 if cursor.byte else access.rows
        settle(compute.batches, item, now)
    else:
        batch.access, batch.offset = cursor.access, cursor.row * access.row_bytes + cursor.byte
        first_row = access.address + stage.repeat * access.repeat_stride
        batch.address = first_row + cursor.row * access.row_stride + cursor.byte
        _cut(access, cursor, batch, port.batch_lines, compute.cache.crossbar.line_shift)
        issue_ticks = int(batch.size_bytes * port.ticks_per_byte)
        port.free_tick = max(port.free_tick, now << TICK_BITS) + issue_ticks
        batch.ready_cycle = port.free_tick >> TICK_BITS
        if access.peer == LOCAL:
            access_memory(compute.cache, item, unit.partition)
        else:
            batch.packet_bytes = unit.packet_bytes
            count_communication_wait(unit, 1, now)
            send(compute.network, item)
    port.credit_lines -= batch.lines

    finished = 0
    if cursor.row == access.rows:
        cursor.access += 1
        cursor.row = 0
        if cursor.access == compute.steps[stage.step].first_access[direction + 1]:
            pop(compute.port_lists, port.waiting)
            cursor.at_port = False
            cursor.sequence += 1
            finished = owner
    port.scheduled = False
    kick(compute, unit_number, direction)
    return finished
