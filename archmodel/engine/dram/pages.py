"""Close a row that no request has asked to close, when the page policy says."""

from archmodel.engine.dram.offers import delay_cycles
from archmodel.engine.dram.policies import KEEP_OPEN, close_after
from archmodel.engine.dram.state import Channel, Controllers, Page
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import inline, kernel, lowest_bit, without_lowest_bit

CLOSING = -2  # as `row_key`: the next row command closes `closing_bank`


@inline
def page_of(dram: Controllers, channel: Channel, number: int) -> Page:
    return dram.pages[channel.number * dram.layout.banks + number]


@inline
def forget_row(dram: Controllers, channel: Channel, number: int) -> None:
    page_of(dram, channel, number).bursts = 0
    channel.closing_banks &= ~(1 << number)
    channel.spent_banks &= ~(1 << number)


@kernel
def use_row(dram: Controllers, channel: Channel, number: int, ends_request: bool) -> None:
    """A burst stops the row's timer, and after a request's last the policy sets it anew."""
    bank, page = channel.banks[number], page_of(dram, channel, number)
    page.bursts += 1
    channel.closing_banks &= ~(1 << number)
    if not ends_request:
        return
    view = page.shown
    view.cycle, view.channel, view.bank = channel.cycle, channel.number, number
    view.row, view.row_bursts = bank.open_row, page.bursts
    view.waiting_hits = view.waiting_misses = 0
    for direction in range(len(bank.queues)):
        item = bank.queues[direction].head
        while item:
            view.waiting_hits += dram.requests[item].place.row == bank.open_row
            view.waiting_misses += dram.requests[item].place.row != bank.open_row
            item = dram.request_lists.next[item]
    cycles = close_after(dram.paging, view)
    if cycles != KEEP_OPEN:
        page.close_cycle = channel.cycle + cycles
        channel.closing_banks |= 1 << number
    if cycles == 0:  # as an auto-precharge: no later request hits
        channel.spent_banks |= 1 << number


@kernel
def pick_closing_command(dram: Controllers, channel: Channel) -> None:
    """It takes the row bus only if no request's command can have that cycle."""
    banks = channel.closing_banks & ~(channel.column_banks | channel.refreshing_banks)
    while banks:
        number = lowest_bit(banks)
        cycle = channel.cycle + delay_cycles(dram, channel, number, Command.PRE)
        cycle = max(cycle, page_of(dram, channel, number).close_cycle)
        if cycle < channel.row_cycle:
            channel.row_cycle, channel.row_key, channel.closing_bank = cycle, CLOSING, number
        banks = without_lowest_bit(banks)
