"""Where lines lie. A compute unit looks in its own partition first, and each line has one home.

Either the partitions divide the cache, and each is the home of its share of the lines, or each is
a private cache and one more, which has no units, is the home of all.
"""

from itertools import pairwise

from archmodel.engine.core.hashing import scatter
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import TICK_BITS
from archmodel.engine.jit import Arena, Rows, Struct, inline
from archmodel.machine.chip import Cache

_SLICE_HASH_BITS = 16


class Partition(Struct):
    first_set: int
    sets: int
    first_slice: int
    slices: int
    sector_ticks: int  # of one slice
    set_shift: int
    inbound_free_tick: int  # the fabric, for what this partition's units read
    outbound_free_tick: int  # and for what they store


class Partitions(Struct):
    rows: Rows[Partition]
    slice_free_tick: Rows[int]
    with_units: int  # the first rows
    homes: int  # the last rows
    home_shift: int
    fabric_cycles: int
    fabric_sector_ticks: int


def _shift(count: int) -> int:
    return count.bit_length() - 1 if count.bit_count() == 1 else -1


@inline
def _divided(number: int, count: int, shift: int) -> int:
    """The host's division is slow, and Python's rounding of negative numbers slower still."""
    return number >> shift if shift >= 0 else (number & NEVER - 1) // (count & NEVER - 1)


def make_partitions(arena: Arena, cache: Cache) -> Partitions:
    def ticks(bytes_per_cycle: float) -> int:
        return round(cache.sector_bytes / bytes_per_cycle * (1 << TICK_BITS))

    # Sets and slices that do not divide evenly keep their total size and rate.
    homes, slices = cache.homes, -(-cache.slices // cache.homes)
    slice_ticks = ticks(cache.slice_bytes_per_cycle * (cache.slices / (homes * slices)))
    bounds = [cache.sets * home // homes for home in range(homes + 1)]
    shapes = [(end - first, slices, slice_ticks) for first, end in pairwise(bounds)]
    if cache.private_size:
        private = (
            cache.private_sets,
            cache.private_slices,
            ticks(cache.private_slice_bytes_per_cycle),
        )
        shapes = [private] * cache.partitions + shapes
    rows, first_set, first_slice = [], 0, 0
    for sets, slices, sector_ticks in shapes:
        rows.append((first_set, sets, first_slice, slices, sector_ticks, _shift(sets)))
        first_set, first_slice = first_set + sets, first_slice + slices
    return Partitions(
        rows=arena.records(Partition, rows),
        slice_free_tick=arena.rows(int, first_slice),
        with_units=cache.partitions,
        homes=homes,
        home_shift=_shift(homes),
        fabric_cycles=cache.fabric_cycles,
        fabric_sector_ticks=ticks(cache.fabric_bytes_per_cycle),
    )


@inline
def home_of(partitions: Partitions, number: int) -> int:
    """Of every `homes` lines in a row, each has another home."""
    homes, last = partitions.homes, len(partitions.rows) - 1
    if homes == 1:
        return last
    run = _divided(number, homes, partitions.home_shift)
    home = number - run * homes + scatter(run, homes)
    return home - homes if home >= homes else home


@inline
def set_of(partitions: Partitions, partition: int, number: int) -> int:
    """Those lines share a set, so that a run of lines fills every home evenly."""
    own = partitions.rows[partition]
    number = _divided(number, partitions.homes, partitions.home_shift)
    wraps = _divided(number, own.sets, own.set_shift)
    index = number - wraps * own.sets + scatter(wraps, own.sets)
    return own.first_set + (index - own.sets if index >= own.sets else index)


@inline
def slice_of(partitions: Partitions, partition: int, number: int) -> int:
    own, fraction = partitions.rows[partition], scatter(number, 1 << _SLICE_HASH_BITS)
    return own.first_slice + (fraction * own.slices >> _SLICE_HASH_BITS)


@inline
def turn_at_slice(partitions: Partitions, piece: int, ticks: int, now_tick: int) -> int:
    """The tick in which that slice starts on work of so many ticks."""
    tick = max(partitions.slice_free_tick[piece], now_tick)
    partitions.slice_free_tick[piece] = tick + ticks
    return tick
