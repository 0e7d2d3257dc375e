"""Only for speed: find a line, or a set's oldest, without reading the records of all its ways.

The records of a large cache do not fit in the host's own, and a search of one set would take eight
of its lines. So each way has a short mark of its tag, packed with the set's others, and each set
remembers which ways were the oldest at its last search.
"""

from typing import Annotated

from archmodel.engine.jit import U16, Arena, Rows, Struct, inline, matches

MARKS = 16  # compared at once
WAY_BITS, LISTED_WAYS = 9, 7


class Marks(Struct):
    of_ways: Annotated[Rows[U16], MARKS]


class Oldest(Struct):
    ways: int  # each plus one, in WAY_BITS, from the oldest up
    horizon: int  # a listed way has been used since, unless its rank is still below this


class Index(Struct):
    marks: Rows[Marks]
    marks_per_set: int
    oldest: Rows[Oldest]  # by set


def make_index(arena: Arena, sets: int, ways: int) -> Index:
    marks_per_set = -(-ways // MARKS)
    return Index(
        marks=arena.rows(Marks, sets * marks_per_set),
        marks_per_set=marks_per_set,
        oldest=arena.rows(Oldest, sets),
    )


@inline
def mark_of(number: int) -> int:
    """Never 0, which is the mark of a way that was never filled or does not exist."""
    return (number ^ number >> 15) & 0x7FFF | 0x8000


@inline
def set_mark(index: Index, cache_set: int, way: int, number: int) -> None:
    marks = index.marks[cache_set * index.marks_per_set + way // MARKS]
    marks.of_ways[way & (MARKS - 1)] = mark_of(number)


@inline
def marked_ways(index: Index, cache_set: int, part: int, number: int) -> int:
    """Of this run of MARKS ways, those that may hold the line: one bit each."""
    return matches(index.marks[cache_set * index.marks_per_set + part].of_ways, mark_of(number))


@inline
def first_listed(oldest: Oldest) -> int:
    """-1 if none is."""
    return (oldest.ways & ((1 << WAY_BITS) - 1)) - 1
