"""Each bank offers one command. On the row bus and on the column bus, the oldest ready one goes."""

from archmodel.engine.core.lists import NEVER
from archmodel.engine.dram.state import Channel, Controllers
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import inline, lowest_bit, without_lowest_bit

# An offer is one word, so that the best is a minimum: delay, age, command, bank.
_BANK_BITS, _COMMAND_BITS, _DELAY_SHIFT = 6, 3, 44
AGE_BITS = 31  # of the age, where a scheduler's rank takes the four bits above
_KEY_MASK = (1 << _DELAY_SHIFT) - 1


@inline
def make_key(age: int, command: int, bank: int) -> int:
    return (age << _COMMAND_BITS | command) << _BANK_BITS | bank


@inline
def bank_of(key: int) -> int:
    return key & ((1 << _BANK_BITS) - 1)


@inline
def command_of(key: int) -> int:
    return key >> _BANK_BITS & ((1 << _COMMAND_BITS) - 1)


@inline
def delay_cycles(dram: Controllers, channel: Channel, number: int, command: int) -> int:
    """How long this bank must still wait for this command."""
    shared = max(channel.groups[dram.group_of[number]].ready[command], channel.ready[command])
    ready = max(channel.banks[number].ready[command], shared)
    return max(ready - (channel.cycle - channel.origin_cycle), 0)


@inline
def pick_column_command(dram: Controllers, channel: Channel) -> None:
    command = Command.RD + channel.direction  # an update waits as a write does
    now, banks, best = channel.cycle - channel.origin_cycle, channel.column_banks, NEVER
    floor = max(channel.ready[command], now)
    while banks:
        number = lowest_bit(banks)
        bank, group = channel.banks[number], channel.groups[dram.group_of[number]]
        later = max(bank.ready[command], group.ready[command]) - floor
        best = min(best, max(later, 0) << _DELAY_SHIFT | bank.key)
        banks = without_lowest_bit(banks)
    cycle = channel.origin_cycle + floor + (best >> _DELAY_SHIFT)
    channel.column_cycle = NEVER if best == NEVER else cycle
    channel.column_key, channel.column_stale = best & _KEY_MASK, False


@inline
def pick_row_command(dram: Controllers, channel: Channel) -> None:
    banks, best = channel.row_banks, NEVER
    while banks:
        number = lowest_bit(banks)
        key = channel.banks[number].key
        best = min(best, delay_cycles(dram, channel, number, command_of(key)) << _DELAY_SHIFT | key)
        banks = without_lowest_bit(banks)
    channel.row_cycle = NEVER if best == NEVER else channel.cycle + (best >> _DELAY_SHIFT)
    channel.row_key, channel.row_stale = best & _KEY_MASK, False


@inline
def withdraw(channel: Channel, number: int) -> None:
    """Only the loss of a bus's best offer needs a new search."""
    key = channel.banks[number].key
    channel.column_stale |= key == channel.column_key
    channel.row_stale |= key == channel.row_key
    channel.column_banks &= ~(1 << number)
    channel.row_banks &= ~(1 << number)


@inline
def offer_column_command(dram: Controllers, channel: Channel, number: int, key: int) -> None:
    channel.banks[number].key = key
    channel.column_banks |= 1 << number
    if not channel.column_stale:
        cycle = channel.cycle + delay_cycles(dram, channel, number, command_of(key))
        better = cycle - (key < channel.column_key) < channel.column_cycle
        channel.column_cycle = cycle if better else channel.column_cycle
        channel.column_key = key if better else channel.column_key


@inline
def offer_row_command(dram: Controllers, channel: Channel, number: int, key: int) -> None:
    channel.banks[number].key = key
    channel.row_banks |= 1 << number
    channel.row_stale |= channel.refreshing_banks != 0
    cycle = channel.cycle + delay_cycles(dram, channel, number, command_of(key))
    better = cycle - (key < channel.row_key) < channel.row_cycle
    channel.row_cycle = cycle if better else channel.row_cycle
    channel.row_key = key if better else channel.row_key
