"""From an address to its channel, bank, row and column."""

from typing import Annotated

from archmodel.engine.core.hashing import scatter
from archmodel.engine.jit import I32, U8, Rows, Struct, count_bits, inline, kernel
from archmodel.machine.dram import Dram


class Bits(Struct):
    shift: int
    mask: int


class AddressMap(Struct):
    """The channel is divided out of a burst's number, so any count works; the rest are bits."""

    burst_shift: int
    capacity_bursts: int
    channels: int
    channel_bits: int  # -1 unless `channels` is a power of two
    below_channel_bits: int
    low_column_bits: int  # bursts that are neighbours in memory and in a row
    column: Bits
    group: Bits
    bank: Bits
    row: Bits
    groups: int
    group_bits: int
    spreads_first: bool  # their count is no power of two, and they lie below the channel
    spreads_last: bool  # or above it
    banks: int
    rotates: bool
    xors: bool
    channel_masks: Annotated[Rows[int], 10]  # for each bit; over a burst's number in its channel
    bank_masks: Annotated[Rows[int], 6]
    folded: int  # requests beyond the capacity


class Place(Struct):
    row: I32
    column: I32
    bank: U8  # within the channel; its low bits are its group


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def make_address_map(dram: Dram) -> AddressMap:
    layout = AddressMap(
        burst_shift=_bits(dram.burst_bytes),
        capacity_bursts=min(dram.capacity_bytes // dram.burst_bytes, 1 << 62),
        channels=dram.channels,
        channel_bits=_bits(dram.channels) if dram.channels.bit_count() == 1 else -1,
        groups=dram.bank_groups,
        group_bits=_bits(dram.bank_groups),
        banks=dram.banks,
        rotates=dram.address_hash == "rotate",
        xors=dram.address_hash == "xor",
    )
    shift, contiguous = 0, True
    for name, size in dram.address_fields():
        contiguous &= name == "column" or size == 1
        if name == "channel":
            layout.below_channel_bits = shift
            continue
        if name == "column" and contiguous:
            layout.low_column_bits += _bits(size)
        else:
            setattr(layout, name, Bits(shift=shift, mask=(1 << _bits(size)) - 1))
        shift += _bits(size)
    if dram.bank_groups.bit_count() > 1:
        layout.spreads_first = layout.group.shift < layout.below_channel_bits
        layout.spreads_last = not layout.spreads_first
    _set_masks(layout, dram)
    return layout


def _set_masks(layout: AddressMap, dram: Dram) -> None:
    def without_channel(mask: int) -> int:
        bursts, low_bits = mask >> layout.burst_shift, layout.below_channel_bits
        return bursts >> low_bits + _bits(dram.channels) << low_bits | bursts % (1 << low_bits)

    for bit, mask in enumerate(dram.xor_channel):
        layout.channel_masks[bit] = without_channel(mask)
    for bit, mask in [*enumerate(dram.xor_group), *enumerate(dram.xor_bank, layout.group_bits)]:
        layout.bank_masks[bit] = without_channel(mask)


@inline
def same_place(one: Place, other: Place) -> bool:
    """Within one bank."""
    return one.column == other.column and one.row == other.row


@kernel
def _channel_flips(layout: AddressMap, number: int) -> int:
    flips = 0
    for bit in range(len(layout.channel_masks)):
        flips |= (count_bits(number & layout.channel_masks[bit]) & 1) << bit
    return flips


@kernel
def _bank_flips(layout: AddressMap, number: int) -> int:
    flips = 0
    for bit in range(len(layout.bank_masks)):
        flips |= (count_bits(number & layout.bank_masks[bit]) & 1) << bit
    return flips


@inline
def _spread_groups(layout: AddressMap, number: int) -> int:
    """Give the group a field of whole bits."""
    above = (number >> layout.group.shift) // layout.groups
    return number + (above * (layout.group.mask + 1 - layout.groups) << layout.group.shift)


@inline
def _field(bits: Bits, number: int) -> int:
    return number >> bits.shift & bits.mask


@inline
def decode(layout: AddressMap, address: int, place: Place) -> int:
    """Fill in `place` and return the channel."""
    burst = address >> layout.burst_shift
    if burst >= layout.capacity_bursts:
        burst %= layout.capacity_bursts
        layout.folded += 1
    if layout.spreads_first:
        burst = _spread_groups(layout, burst)
    low_bits = layout.below_channel_bits
    stripe = burst >> low_bits
    above = stripe >> layout.channel_bits if layout.channel_bits >= 0 else stripe // layout.channels
    channel = stripe - above * layout.channels
    number = above << low_bits | burst & ((1 << low_bits) - 1)

    if layout.spreads_last:
        number = _spread_groups(layout, number)
    row = _field(layout.row, number)
    bank = _field(layout.bank, number) * layout.groups + _field(layout.group, number)
    if layout.rotates:
        bank += scatter(row, layout.banks)
        bank -= layout.banks if bank >= layout.banks else 0
        channel += scatter(above, layout.channels)
        channel -= layout.channels if channel >= layout.channels else 0
    elif layout.xors:
        bank ^= _bank_flips(layout, number)
        channel ^= _channel_flips(layout, number)
    low_column = number & ((1 << layout.low_column_bits) - 1)
    place.column = _field(layout.column, number) << layout.low_column_bits | low_column
    place.row = row
    place.bank = bank
    return channel
