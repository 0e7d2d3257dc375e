"""From an address to its channel, bank, row and column."""

from archmodel.engine.core.hashing import scatter
from archmodel.engine.jit import I32, U8, Struct, inline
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
    group_bits: int
    banks: int
    hashed: bool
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
        group_bits=_bits(dram.bank_groups),
        banks=dram.banks,
        hashed=dram.address_hash == "rotate",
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
    return layout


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
    low_bits = layout.below_channel_bits
    stripe = burst >> low_bits
    above = stripe >> layout.channel_bits if layout.channel_bits >= 0 else stripe // layout.channels
    channel = stripe - above * layout.channels
    number = above << low_bits | burst & ((1 << low_bits) - 1)

    row = _field(layout.row, number)
    bank = _field(layout.bank, number) << layout.group_bits | _field(layout.group, number)
    if layout.hashed:
        bank = (bank + scatter(row, layout.banks)) & (layout.banks - 1)
        channel += scatter(above, layout.channels)
        channel -= layout.channels if channel >= layout.channels else 0
    low_column = number & ((1 << layout.low_column_bits) - 1)
    place.column = _field(layout.column, number) << layout.low_column_bits | low_column
    place.row = row
    place.bank = bank
    return channel
