"""Issue a command: apply its timing rules, and count it."""

from archmodel.engine.core.logs import next_command_event, next_data_event
from archmodel.engine.dram.offers import bank_of, command_of
from archmodel.engine.dram.queues import choose_request, dequeue_burst
from archmodel.engine.dram.state import CLOSED, OPS, Channel, Controllers
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import (
    copy_struct,
    count_bits,
    inline,
    kernel,
    lowest_bit,
    raise_all,
    without_lowest_bit,
)
from archmodel.plan.tables import NONE, Op

ORIGIN_REACH_CYCLES = 1 << 30


@kernel
def move_origin(channel: Channel) -> None:
    """Keep the ready cycles within their 32 bits."""
    cycles, channel.origin_cycle = channel.cycle - channel.origin_cycle, channel.cycle
    for command in range(len(channel.ready)):
        channel.ready[command] = max(channel.ready[command] - cycles, 0)
        for number in range(len(channel.groups)):
            group = channel.groups[number]
            group.ready[command] = max(group.ready[command] - cycles, 0)
        for number in range(len(channel.banks)):
            bank = channel.banks[number]
            bank.ready[command] = max(bank.ready[command] - cycles, 0)


@kernel
def _log(dram: Controllers, channel: Channel, number: int, command: int) -> None:
    bank, event = channel.banks[number], next_command_event(dram.logs)
    event.cycle = channel.cycle
    event.gpu = dram.gpu
    event.channel = channel.number
    event.command = command
    event.group = NONE if command == Command.REF else dram.group_of[number]
    event.bank = NONE if command == Command.REF else number // dram.layout.groups
    event.row = NONE if command == Command.PRE else bank.open_row
    event.column = event.address = NONE
    if Command.RD <= command <= Command.UPD:
        request = dram.requests[bank.request]
        burst = lowest_bit(request.burst_mask)
        event.column = request.place.column + burst
        event.address = request.address + (burst << dram.layout.burst_shift)


@kernel
def _hold_partner(dram: Controllers, channel: Channel, command: int) -> None:
    partner = dram.channels[channel.number ^ 1]
    partner.cycle = max(partner.cycle, channel.cycle)
    if partner.cycle - partner.origin_cycle > ORIGIN_REACH_CYCLES:
        move_origin(partner)
    raise_all(partner.ready, channel.cycle - partner.origin_cycle, dram.gaps[command].partner)
    is_column = Command.RD <= command <= Command.UPD
    partner.column_stale |= is_column
    partner.row_stale |= not is_column


@inline
def issue(dram: Controllers, channel: Channel, number: int, command: int) -> None:
    """Apply the command's timing rules."""
    gaps, now = dram.gaps[command], channel.cycle - channel.origin_cycle
    raise_all(channel.banks[number].ready, now, gaps.bank)
    raise_all(channel.groups[dram.group_of[number]].ready, now, gaps.group)
    raise_all(channel.ready, now, gaps.channel)
    if gaps.reaches_other_stacks:
        groups = dram.other_stacks[dram.group_of[number]]
        while groups:
            raise_all(channel.groups[lowest_bit(groups)].ready, now, gaps.other_stacks)
            groups = without_lowest_bit(groups)
    if dram.shared_buses:
        _hold_partner(dram, channel, command)
    if len(dram.logs.commands):
        _log(dram, channel, number, command)


@inline
def count_in_activate_window(dram: Controllers, channel: Channel) -> None:
    channel.window_ends[channel.window_index] = channel.cycle + dram.faw
    channel.window_index = (channel.window_index + 1) & 3
    end = channel.window_ends[channel.window_index] - channel.origin_cycle
    channel.ready[Command.ACT] = max(channel.ready[Command.ACT], end)
    channel.ready[Command.REFB] = max(channel.ready[Command.REFB], end)


@inline
def precharge(dram: Controllers, channel: Channel, number: int) -> None:
    issue(dram, channel, number, Command.PRE)
    channel.banks[number].open_row = CLOSED
    channel.open_banks &= ~(1 << number)


@inline
def issue_row_command(dram: Controllers, channel: Channel) -> None:
    number = bank_of(channel.row_key)
    bank = channel.banks[number]
    if command_of(channel.row_key) == Command.ACT:
        bank.open_row = dram.requests[bank.request].place.row
        channel.fresh_banks |= 1 << number
        channel.open_banks |= 1 << number
        channel.activates += 1
        issue(dram, channel, number, Command.ACT)
        count_in_activate_window(dram, channel)
    else:
        precharge(dram, channel, number)
    choose_request(dram, channel, number)


@kernel
def issue_closing_command(dram: Controllers, channel: Channel) -> None:
    precharge(dram, channel, channel.closing_bank)
    choose_request(dram, channel, channel.closing_bank)


@inline
def notify(dram: Controllers, owner: int, cycle: int) -> None:
    if owner:
        notice = dram.notices[dram.notice_count]
        notice.owner = owner
        notice.cycle = cycle
        dram.notice_count += 1


@inline
def run_train(dram: Controllers, channel: Channel, end_cycle: int) -> None:
    """Only for speed: while nothing competes, all but a request's last burst need only counting."""
    number = bank_of(channel.column_key)
    bank = channel.banks[number]
    request, direction = dram.requests[bank.request], channel.direction
    bursts, gap = count_bits(request.burst_mask) - 1, dram.gaps[Command.RD + request.op].train
    last_cycle = channel.cycle + bursts * gap
    arrival = min(channel.head_arrival_cycle[0], channel.head_arrival_cycle[1])
    ask_cycle = max(arrival, channel.admit_free_cycle)  # any burst may make room
    limit = min(min(channel.row_cycle, ask_cycle), min(channel.refresh_cycle, end_cycle))
    is_alone = (bank.queues[direction].head == bank.request) & (channel.queued[direction ^ 1] == 0)
    if not (is_alone & (last_cycle < limit) & (bursts > 0)):
        return
    cycles = bursts * channel.cycle + gap * (bursts * (bursts - 1) >> 1)
    channel.bursts[request.op] += bursts
    dram.bursts_by_source[request.source * OPS + request.op] += bursts
    channel.residency_cycles += cycles
    channel.queued[direction] -= bursts
    if request.op == Op.READ:
        channel.reads_owed -= bursts
        channel.read_latency_cycles += cycles + bursts * (dram.read_cycles - request.arrival_cycle)
    request.burst_mask = 1  # only the command log would care which burst is left
    channel.cycle = last_cycle


@inline
def issue_column_command(dram: Controllers, channel: Channel) -> None:
    number = bank_of(channel.column_key)
    bank = channel.banks[number]
    request = dram.requests[bank.request]
    issue(dram, channel, number, command_of(channel.column_key))
    channel.column_stale = True
    request.burst_mask &= request.burst_mask - 1

    channel.bursts[request.op] += 1
    dram.bursts_by_source[request.source * OPS + request.op] += 1
    channel.row_misses += channel.fresh_banks >> number & 1
    channel.fresh_banks &= ~(1 << number)
    channel.residency_cycles += channel.cycle
    if request.op == Op.READ:
        channel.last_data_cycle = channel.cycle + dram.read_cycles
        channel.read_latency_cycles += channel.last_data_cycle - request.arrival_cycle
        if not request.burst_mask:
            notify(dram, request.owner, channel.last_data_cycle)
    else:
        channel.last_data_cycle = channel.cycle + dram.write_cycles
    if request.watched and not request.burst_mask:
        copy_struct(next_data_event(dram.logs), dram.payloads[bank.request])
    dequeue_burst(dram, channel, number)
