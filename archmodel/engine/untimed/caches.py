"""What a cache would read again, given sampled visits: under LRU, and at best."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.engine.cache.lines import fetched_with
from archmodel.engine.cache.partitions import Partitions, home_of, make_partitions, set_of
from archmodel.engine.jit import I32, U8, Arena, Rows, Struct, count_bits, entry, inline
from archmodel.engine.untimed.sampling import Party, Visit, Visits
from archmodel.machine.model import Machine
from archmodel.plan.tables import NONE

NO_USE = -1


class Copy(Struct):
    """A line in one partition."""

    way: I32  # plus one; 0 while it is not there
    present: U8


class Way(Struct):
    last_use: int  # 0 while it is empty
    copy: I32


class LruPass(Struct):
    visits: Rows[Visit]
    line_of: Rows[I32]  # each visit's, numbered without gaps
    seen: Rows[U8]  # by line, the sectors that have ever been cached
    copies: Rows[Copy]  # by line, and then by partition
    partitions: Partitions
    ways: Rows[Way]
    ways_in_set: int
    fetched_with: Rows[U8]
    parties: int  # those from this one on are left out
    reread_sectors: Rows[int]  # by party


@inline
def _empty(lru: LruPass, copy: Copy) -> None:
    lru.ways[copy.way - 1].last_use = 0
    copy.way = copy.present = 0


@inline
def _use(lru: LruPass, index: int, partition: int) -> Copy:
    row = lru.line_of[index] * len(lru.partitions.rows) + partition
    copy = lru.copies[row]
    if not copy.way:
        oldest = first = set_of(lru.partitions, partition, lru.visits[index].line) * lru.ways_in_set
        for way in range(first, first + lru.ways_in_set):
            oldest = way if lru.ways[way].last_use < lru.ways[oldest].last_use else oldest
        if lru.ways[oldest].last_use:
            _empty(lru, lru.copies[lru.ways[oldest].copy])
        lru.ways[oldest].copy, copy.way = row, oldest + 1
    lru.ways[copy.way - 1].last_use = index + 1
    return copy


@entry
def run_lru(lru: LruPass) -> None:
    """The rules of `cache/fabric.py`, with every fill there at once."""
    for index in range(len(lru.visits)):
        visit, line = lru.visits[index], lru.line_of[index]
        if visit.party >= lru.parties:
            continue
        home, sectors = home_of(lru.partitions, visit.line), visit.sectors
        if visit.partition != NONE and visit.partition != home:
            near = _use(lru, index, visit.partition)
            sectors &= sectors if visit.is_store else ~near.present
            near.present |= visit.overwritten if visit.is_store else sectors
            if not sectors:
                continue
        own = _use(lru, index, home)
        fetched = lru.fetched_with[sectors & ~visit.overwritten & ~own.present] & ~own.present
        lru.reread_sectors[visit.party] += count_bits(fetched & lru.seen[line])
        own.present |= fetched | sectors
        lru.seen[line] |= own.present
        for other in range(lru.partitions.with_units if visit.is_store else 0):
            copy = lru.copies[line * len(lru.partitions.rows) + other]
            if copy.way and other != home and (other != visit.partition or not visit.overwritten):
                _empty(lru, copy)


class OptimalPass(Struct):
    next_use: Rows[int]  # for each use of a sector, the next that needs its data
    is_kept: Rows[U8]  # by use: the sector is cached for it
    heap: Rows[int]  # uses that are awaited, the furthest on top; past ones sink
    capacity: int


@inline
def _push(best: OptimalPass, size: int, use: int) -> None:
    heap = best.heap
    while size and heap[size - 1 >> 1] < use:
        heap[size] = heap[size - 1 >> 1]
        size = size - 1 >> 1
    heap[size] = use


@inline
def _replace_top(best: OptimalPass, size: int, use: int) -> None:
    heap, at = best.heap, 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= use:
            break
        heap[at], at = heap[child], child
    heap[at] = use


@entry
def run_optimal(best: OptimalPass) -> int:
    """Belady's rule: drop the sector that is needed last. Returns how many had to be dropped."""
    kept = size = dropped = 0
    for now in range(len(best.next_use)):
        kept -= best.is_kept[now]
        use = best.next_use[now]
        if use == NO_USE:
            continue
        if kept < best.capacity:
            _push(best, size, use)
            kept, size, best.is_kept[use] = kept + 1, size + 1, 1
            continue
        dropped += 1
        if use < best.heap[0]:
            best.is_kept[best.heap[0]], best.is_kept[use] = 0, 1
            _replace_top(best, size, use)
    return dropped


class Rereads:
    """In bytes of the whole run. A size is the real cache's, and is scaled here."""

    def __init__(self, visits: Visits, stride: int, machine: Machine) -> None:
        self._arena, self._machine, self._stride = Arena(), machine, stride
        line_of, lines = pd.factorize(visits["line"])
        self._visits = self._arena.table(Visit, **{n: visits[n] for n in visits.dtype.names or ()})
        self._line_of, self._lines = self._arena.holding(I32, line_of), len(lines)
        self._fetched_with = self._arena.holding(U8, fetched_with(machine))
        self._next_use: Rows[int] | None = None

    def under_lru(self, size_bytes: int, without: int = len(Party)) -> NDArray[np.int64]:
        """By party, as if those from `without` on had never used the cache."""
        cache, arena = self._machine.cache, Arena()
        set_bytes = cache.line_bytes * cache.ways

        def shrunk(whole_bytes: int, fewest_sets: int) -> int:
            return max(round(whole_bytes / self._stride / set_bytes), fewest_sets) * set_bytes

        private_size = cache.private_size and shrunk(cache.private_size, 1)
        sizes = {"size": shrunk(size_bytes, cache.homes), "private_size": private_size}
        partitions = make_partitions(arena, cache.model_copy(update=sizes))
        lru = LruPass(
            visits=self._visits,
            line_of=self._line_of,
            seen=arena.rows(U8, self._lines),
            copies=arena.rows(Copy, self._lines * len(partitions.rows)),
            partitions=partitions,
            ways=arena.rows(Way, int(partitions.rows.array["sets"].sum()) * cache.ways),
            ways_in_set=cache.ways,
            fetched_with=self._fetched_with,
            parties=without,
            reread_sectors=arena.rows(int, len(Party)),
        )
        run_lru(lru)
        return lru.reread_sectors.array * cache.sector_bytes * self._stride

    def at_best(self, size_bytes: int) -> int:
        """Any sector may lie anywhere or pass the cache by, so no real policy reads less."""
        cache, arena = self._machine.cache, Arena()
        unit_bytes = cache.sector_bytes * self._stride
        size_bytes += cache.partitions * (cache.private_size or 0)
        if self._next_use is None:
            self._next_use = self._arena.holding(int, self._next_uses())
        best = OptimalPass(
            next_use=self._next_use,
            is_kept=arena.rows(U8, len(self._next_use)),
            heap=arena.rows(int, len(self._next_use)),
            capacity=-(-size_bytes // unit_bytes),
        )
        return run_optimal(best) * unit_bytes

    def _next_uses(self) -> NDArray[np.int64]:
        cache, visits = self._machine.cache, self._visits.array
        bits = np.unpackbits(visits["sectors"][:, None], axis=1, bitorder="little")
        visit, sector = np.nonzero(bits[:, : cache.line_bytes // cache.sector_bytes])
        key = self._line_of.array[visit].astype(np.int64) * 8 + sector
        order = np.argsort(key, kind="stable")
        needs_data = (visits["overwritten"][visit] >> sector & 1 == 0)[order]
        follows = (np.diff(key[order]) == 0) & needs_data[1:]
        next_use = np.full(len(key), NO_USE)
        next_use[order[:-1][follows]] = order[1:][follows]
        return next_use
