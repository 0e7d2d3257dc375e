"""Find accesses to one chunk that nothing puts in order.

A block's own order, dependencies and messages order accesses. A full FIFO does not count, because
whether one fills depends on the size of the data.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from archmodel.collectives.dataflow import accesses
from archmodel.collectives.execution import BlockId, Event
from archmodel.collectives.program import Connection, Place, Position, Program

_BITS_PER_PASS = 1 << 13  # bounds the memory of the bit sets


class Conflict(NamedTuple):
    """Two events of different blocks, by their index, of which at least one writes `place`."""

    earlier: int
    later: int
    place: Place


def find_races(program: Program, events: list[Event]) -> Iterator[Conflict]:
    """If each conflict in one run is ordered, then every run has the same conflicts."""
    conflicts = list(_conflicts(program, events))
    sources = sorted({conflict.earlier for conflict in conflicts})
    ending_at = defaultdict(list)
    for conflict in conflicts:
        ending_at[conflict.later].append(conflict)
    for first in range(0, len(sources), _BITS_PER_PASS):
        bits = {index: bit for bit, index in enumerate(sources[first : first + _BITS_PER_PASS])}
        for index, past in enumerate(_pasts(program, events, bits)):
            for conflict in ending_at.get(index, ()):
                if conflict.earlier in bits and not past >> bits[conflict.earlier] & 1:
                    yield conflict


def _conflicts(program: Program, events: list[Event]) -> Iterator[Conflict]:
    writer: dict[tuple[int, Place], list[int]] = defaultdict(list)
    readers: dict[tuple[int, Place], list[int]] = defaultdict(list)
    for index, event in enumerate(events):
        rank, block, _ = event.position
        reads, written = accesses(program, event)
        rivals = [(other, place) for place in reads for other in writer[rank, place]]
        for place in reads:
            readers[rank, place].append(index)
        if written:
            rivals += [(other, written) for other in writer[rank, written]]
            rivals += [(other, written) for other in readers.pop((rank, written), ())]
            writer[rank, written] = [index]
        for other, place in dict.fromkeys(rivals):
            if events[other].position.block != block:
                yield Conflict(other, index, place)


def _pasts(program: Program, events: list[Event], bits: dict[int, int]) -> Iterator[int]:
    """For each event, the set of those in `bits` that always happen before it."""
    pasts: dict[BlockId, int] = defaultdict(int)
    published: dict[Position, int] = {}
    fifos: dict[Connection, deque[int]] = defaultdict(deque)
    for index, (position, part, is_last) in enumerate(events):
        rank, block, step = position.rank, program.block_at(position), program.step_at(position)
        past = pasts[position[:2]]
        if step.after and part == 0:
            awaited = program.ranks[rank].blocks[step.after.block]
            release = awaited.releasing_step(step.after.step)
            assert release is not None  # or this event would not have happened
            past |= published[Position(rank, step.after.block, release)]
        if step.kind.receives:
            past |= fifos[block.incoming(rank)].popleft()
        yield past
        if index in bits:
            past |= 1 << bits[index]
        pasts[position[:2]] = past
        if step.kind.sends:
            fifos[block.outgoing(rank)].append(past)
        if step.signals and is_last:
            published[position] = past
