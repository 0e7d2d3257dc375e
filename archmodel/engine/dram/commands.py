"""Pick and issue commands. Row and column commands have a bus each."""

from archmodel.engine.dram.queues import BANK_BITS, choose_request, dequeue_burst
from archmodel.engine.dram.state import CLOSED, OPS, Channel, Controllers
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import (
    copy_struct,
    inline,
    kernel,
    lowest_bit,
    raise_all,
    without_lowest_bit,
)
from archmodel.engine.lists import NEVER
from archmodel.engine.logs import next_command_event, next_data_event
from archmodel.plan.tables import NONE, Op

_DELAY_SHIFT = 44  # leaves 38 bits for a request's age


@inline
def ready_cycle(channel: Channel, number: int, command: int) -> int:
    bank = channel.banks[number]
    shared = max(channel.groups[bank.group].ready[command], channel.ready[command])
    return max(max(bank.ready[command], shared), channel.cycle)


@inline
def _earliest(channel: Channel, banks: int) -> int:
    """The least (delay, age, bank) of these banks' commands, packed so that no branch is needed."""
    best = NEVER
    while banks:
        number = lowest_bit(banks)
        bank = channel.banks[number]
        delay = ready_cycle(channel, number, bank.command) - channel.cycle
        best = min(best, delay << _DELAY_SHIFT | bank.rank_key)
        banks = without_lowest_bit(banks)
    return best


@inline
def pick_column_command(channel: Channel) -> None:
    best = _earliest(channel, channel.column_banks)
    channel.column_cycle = NEVER if best == NEVER else channel.cycle + (best >> _DELAY_SHIFT)
    channel.column_bank = best & ((1 << BANK_BITS) - 1)
    channel.column_stale = False


@inline
def pick_row_command(channel: Channel) -> None:
    best = _earliest(channel, channel.row_banks)
    channel.row_cycle = NEVER if best == NEVER else channel.cycle + (best >> _DELAY_SHIFT)
    channel.row_bank = best & ((1 << BANK_BITS) - 1)
    channel.row_stale = False


@kernel
def _log(dram: Controllers, channel: Channel, number: int, command: int) -> None:
    bank, event = channel.banks[number], next_command_event(dram.logs)
    event.cycle = channel.cycle
    event.gpu = dram.gpu
    event.channel = channel.number
    event.command = command
    event.group = NONE if command == Command.REF else bank.group
    event.bank = NONE if command == Command.REF else number >> dram.layout.group_bits
    event.row = NONE if command == Command.PRE else bank.open_row
    event.column = event.address = NONE
    if Command.RD <= command <= Command.UPD:
        request = dram.requests[bank.request]
        burst = lowest_bit(request.burst_mask)
        event.column = request.place.column + burst
        event.address = request.address + (burst << dram.layout.burst_shift)


@inline
def issue(dram: Controllers, channel: Channel, number: int, command: int) -> None:
    """Apply the command's timing rules."""
    bank, gaps = channel.banks[number], dram.gaps[command]
    raise_all(bank.ready, channel.cycle, gaps.bank)
    raise_all(channel.groups[bank.group].ready, channel.cycle, gaps.group)
    raise_all(channel.ready, channel.cycle, gaps.channel)
    if len(dram.logs.commands):
        _log(dram, channel, number, command)


@inline
def count_in_activate_window(dram: Controllers, channel: Channel) -> None:
    channel.window_ends[channel.window_index] = channel.cycle + dram.faw
    channel.window_index = (channel.window_index + 1) & 3
    end = channel.window_ends[channel.window_index]
    channel.ready[Command.ACT] = max(channel.ready[Command.ACT], end)
    channel.ready[Command.REFB] = max(channel.ready[Command.REFB], end)


@inline
def precharge(dram: Controllers, channel: Channel, number: int) -> None:
    issue(dram, channel, number, Command.PRE)
    channel.banks[number].open_row = CLOSED
    channel.open_banks &= ~(1 << number)


@inline
def issue_row_command(dram: Controllers, channel: Channel) -> None:
    number = channel.row_bank
    bank = channel.banks[number]
    if bank.command == Command.ACT:
        bank.open_row = dram.requests[bank.request].place.row
        bank.just_opened = True
        channel.open_banks |= 1 << number
        channel.activates += 1
        issue(dram, channel, number, Command.ACT)
        count_in_activate_window(dram, channel)
    else:
        precharge(dram, channel, number)
    choose_request(dram, channel, number)


@inline
def notify(dram: Controllers, owner: int, cycle: int) -> None:
    if owner:
        notice = dram.notices[dram.notice_count]
        notice.owner = owner
        notice.cycle = cycle
        dram.notice_count += 1


@inline
def issue_column_command(dram: Controllers, channel: Channel) -> None:
    number = channel.column_bank
    bank = channel.banks[number]
    request = dram.requests[bank.request]
    issue(dram, channel, number, bank.command)
    channel.column_stale = True
    request.burst_mask &= request.burst_mask - 1

    channel.bursts[request.op] += 1
    dram.bursts_by_source[request.source * OPS + request.op] += 1
    channel.row_misses += bank.just_opened
    bank.just_opened = False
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
