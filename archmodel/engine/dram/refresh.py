"""Refresh, of all banks at once or of one at a time: hold them, close them, refresh them."""

from archmodel.engine.core.lists import NEVER
from archmodel.engine.dram.commands import count_in_activate_window, issue, precharge
from archmodel.engine.dram.offers import delay_cycles
from archmodel.engine.dram.queues import choose_requests
from archmodel.engine.dram.state import Channel, Controllers
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import kernel, lowest_bit, without_lowest_bit

REFRESH = -1  # as `row_key`: the next row command is the refresh's


@kernel
def _due_cycle(dram: Controllers, channel: Channel) -> int:
    periods = channel.refreshes // dram.refreshes_per_refi
    within = channel.refreshes % dram.refreshes_per_refi * dram.refi // dram.refreshes_per_refi
    return channel.refresh_phase_cycle + periods * dram.refi + within


@kernel
def start_refresh(dram: Controllers, channel: Channel, end_cycle: int) -> None:
    idle = not (channel.open_banks or channel.busy_banks[0] or channel.busy_banks[1])
    periods = (min(channel.ask_cycle, end_cycle) - channel.cycle) // dram.refi - 1
    if idle and periods > 0 and not len(dram.logs.commands):
        # The periods of an idle channel are all alike, and only the last leaves a trace.
        channel.refreshes += periods * dram.refreshes_per_refi
        channel.refresh_cycle = max(_due_cycle(dram, channel), channel.cycle)
        return
    if dram.per_bank_refresh:
        channel.refreshing_banks = 1 << channel.refreshes % dram.layout.banks
    else:
        channel.refreshing_banks = (2 << (dram.layout.banks - 1)) - 1
    choose_requests(dram, channel, channel.refreshing_banks)
    channel.refresh_cycle = NEVER
    channel.row_stale = True


@kernel
def pick_refresh_command(dram: Controllers, channel: Channel) -> None:
    """Put the refresh's next command ahead of the row command just picked, unless it is later."""
    banks = channel.refreshing_banks & channel.open_banks
    delay = 0
    if not banks:
        command = Command.REFB if dram.per_bank_refresh else Command.REF
        delay = delay_cycles(dram, channel, lowest_bit(channel.refreshing_banks), command)
    while banks:
        delay = max(delay, delay_cycles(dram, channel, lowest_bit(banks), Command.PRE))
        banks = without_lowest_bit(banks)
    if channel.cycle + delay <= channel.row_cycle:
        channel.row_cycle = channel.cycle + delay
        channel.row_key = REFRESH


@kernel
def issue_refresh_command(dram: Controllers, channel: Channel) -> None:
    held = channel.refreshing_banks
    banks = held & channel.open_banks
    channel.row_stale = True
    if banks:
        while banks:
            precharge(dram, channel, lowest_bit(banks))
            banks = without_lowest_bit(banks)
        return
    if dram.per_bank_refresh:
        issue(dram, channel, lowest_bit(held), Command.REFB)
        count_in_activate_window(dram, channel)
    else:
        issue(dram, channel, 0, Command.REF)
    channel.refreshes += 1
    channel.refreshing_banks = 0
    channel.refresh_cycle = max(_due_cycle(dram, channel), channel.cycle + 1)
    choose_requests(dram, channel, held)
