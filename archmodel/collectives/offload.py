"""Derive T3's address map, update counts and DMA table from a program.

T3 has no thread blocks. It can send a GEMM's stores to one address, add stores in memory, and
have the DMA engine send a chunk on once the tracker has counted all its updates. So the program
is first reduced to its flow of values, in which local copies vanish and local sums merge. Each
sum that is left becomes a cell: an address at which its terms arrive, in any order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from archmodel.collectives import contents
from archmodel.collectives.dataflow import Dataflow
from archmodel.collectives.execution import chunk_events
from archmodel.collectives.program import Buffer, BufferLayout, Place, Position, Program
from archmodel.collectives.turned import Turned
from archmodel.errors import NotApplicableError
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER


class Target(NamedTuple):
    rank: int
    cell: int

    def turned(self, by: int, gpus: int) -> "Target":
        return Target((self.rank + by) % gpus, self.cell)


class Cell(NamedTuple):
    place: Place
    updates: int  # stores that each element awaits; above 1 they are op-and-store
    sends: tuple[Target, ...]  # the DMA table: where the chunk goes once it is complete
    gathers: bool  # it holds a result, so its sends only spread that result


class RankMap(NamedTuple):
    order: tuple[int, ...]  # the input's chunks, in the order in which to produce them
    stores: tuple[Target, ...]  # for each input chunk; on another rank, this is `remote_map`
    cells: tuple[Cell, ...]


class Offload(NamedTuple):
    layout: BufferLayout
    ranks: Sequence[RankMap]
    scratch_chunks: int
    symmetric: bool  # every rank's map is rank 0's, turned

    def cell(self, target: Target) -> Cell:
        """Without making the whole of that rank's map."""
        if not self.symmetric:
            return self.ranks[target.rank].cells[target.cell]
        return _turned_cell(self.ranks[0].cells[target.cell], self.layout, target.rank)


@dataclass(eq=False)
class _Value:
    """One rank's own chunk, an arrival, or the sum of two values of that rank."""

    rank: int
    made_at: Position | None = None
    own: int | None = None
    sent: "_Value | None" = None
    shift: int = 0  # in a folded program, how many ranks up an arrival was sent from
    terms: tuple["_Value", ...] = ()
    # The uses that lead to a result:
    sums: list["_Value"] = field(default_factory=list)
    arrivals: list["_Value"] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    hops: int = 0  # on the longest way to a result

    @property
    def is_used(self) -> bool:
        """The GEMM must store even a chunk of its own that leads nowhere."""
        return bool(self.sums or self.arrivals or self.outputs) or self.own is not None


class _Values(Dataflow[_Value]):
    def __init__(self, program: Program) -> None:
        layout, ranks = program.layout, range(len(program.distinct_ranks))
        inputs = [contents.places(layout, rank, Buffer.input) for rank in ranks]
        memories = [
            {place: _Value(rank, own=index) for index, place in enumerate(places)}
            for rank, places in enumerate(inputs)
        ]
        super().__init__(program.looped_back() if program.is_folded else program, memories)
        self._folded = program if program.is_folded else None
        self.made = [value for memory in memories for value in memory.values()]

    def add(self, first: _Value, second: _Value, position: Position) -> _Value:
        self.made.append(_Value(position.rank, position, terms=(first, second)))
        return self.made[-1]

    def arrival(self, value: _Value, position: Position) -> _Value:
        shift = self._folded.block_at(position).receive_peer if self._folded else 0
        self.made.append(_Value(position.rank, position, sent=value, shift=shift))
        return self.made[-1]

    def uninitialised(self, place: Place, position: Position) -> _Value:
        raise NotApplicableError(f"{position} reads {place}, which nothing has written")

    def trace(self) -> list[_Value]:
        """Every value, each after those that it is made from."""
        self.run(chunk_events(self.program))
        for rank, memory in enumerate(self.memories):
            for index, place in enumerate(
                contents.places(self.program.layout, rank, Buffer.output)
            ):
                if place in memory:
                    memory[place].outputs.append(index)
        for value in reversed(self.made):
            if not value.is_used:
                continue
            for term in value.terms:
                term.sums.append(value)
                term.hops = max(term.hops, value.hops)
            if value.sent:
                value.sent.arrivals.append(value)
                value.sent.hops = max(value.sent.hops, value.hops + 1)
        return self.made


@lru_cache(maxsize=8)
def derive(program: Program) -> Offload:
    """The map of a program that has passed the verifier."""
    try:
        values = _Values(program).trace()
        for value in values:
            _require_one_address(value)
    except NotApplicableError as error:
        raise NotApplicableError(f"T3 cannot run {program.name}: {error}") from None
    in_place = program.collective in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER)
    return _Mapper(replace(program.layout, in_place=in_place), values).offload(program.is_folded)


def _require_one_address(value: _Value) -> None:
    what = f"rank {value.rank}'s input[{value.own}]"
    what = f"the chunk of {value.made_at}" if value.made_at else what
    if len(value.outputs) > 1:
        raise NotApplicableError(f"{what} is copied to two outputs, and a store has one address")
    if value.sums and len(value.sums) + len(value.arrivals) + len(value.outputs) > 1:
        use = "sent on" if value.arrivals else "kept" if value.outputs else "in a second sum"
        raise NotApplicableError(
            f"{what} is added to at {value.sums[0].made_at} and also {use}, but an update in "
            "memory destroys the value that it adds to"
        )


class _Mapper:
    def __init__(self, layout: BufferLayout, values: list[_Value]) -> None:
        self._layout = layout
        used = [value for value in values if value.is_used]
        self._total: dict[_Value, _Value] = {}  # the whole local sum that a value is a term of
        self._terms: dict[_Value, list[_Value]] = defaultdict(list)
        for value in reversed(used):
            self._total[value] = self._total[value.sums[0]] if value.sums else value
            if not value.terms:
                self._terms[self._total[value]].append(value)
        self._owned: list[list[_Value]] = [[] for _ in range(layout.gpus)]
        self._cells: list[list[_Value]] = [[] for _ in range(layout.gpus)]
        self._origin: dict[_Value, tuple[int, int]] = {}  # (rank, index) of one input in it
        for value in used:
            if value.own is not None:
                self._owned[value.rank].append(value)
                self._origin[value] = value.rank, value.own
            else:
                source, index = self._origin[value.sent or value.terms[0]]
                turned = layout.turned(Place(Buffer.input, index), value.shift)
                self._origin[value] = (source + value.shift) % layout.gpus, turned.offset
            if not value.sums and not self._is_remote(value):
                self._cells[value.rank].append(value)
        self._targets: dict[_Value, Target] = {}
        for rank, cells in enumerate(self._cells):
            cells.sort(key=self._turn)
            self._targets |= {cell: Target(rank, index) for index, cell in enumerate(cells)}

    @staticmethod
    def _is_remote(value: _Value) -> bool:
        """An own chunk that is only sent, and only once, is never stored locally."""
        return value.own is not None and len(value.arrivals) == 1 and not value.outputs

    def _turn(self, value: _Value) -> tuple[int, ...]:
        """What has furthest to go comes first. Ranks start at different peers: the stagger."""
        layout, rank = self._layout, value.rank
        source, index = self._origin[value]
        full = Place(Buffer.input, index)
        if value.outputs:
            full = Place(Buffer.output, value.outputs[0])
        offset = layout.resolve(rank if value.outputs else source, full).offset
        return -value.hops, (offset - (rank + 1) * layout.chunks_per_rank) % layout.chunks

    def _target(self, value: _Value) -> Target:
        return self._reached(value.arrivals[0]) if self._is_remote(value) else self._own(value)

    def _own(self, value: _Value) -> Target:
        return self._targets[self._total[value]]

    def _reached(self, arrival: _Value) -> Target:
        """The cell that it arrives at, as its sender sees it."""
        return self._own(arrival).turned(-arrival.shift, self._layout.gpus)

    def _home(self, total: _Value) -> Place | None:
        """Where a sum is made; None for scratch."""
        if total.outputs:
            return self._layout.resolve(total.rank, Place(Buffer.output, total.outputs[0]))
        for term in self._terms[total]:
            if term.own is not None and self._may_stay(total):
                return self._layout.resolve(total.rank, Place(Buffer.input, term.own))
        return None

    def _may_stay(self, total: _Value) -> bool:
        """In place, a result later lands on the input. It must not overtake a read of this sum.

        It cannot if the sum is read just once, since that result includes the sum.
        """
        return not self._layout.in_place or len(total.arrivals) == 1

    def _rank_map(self, rank: int) -> RankMap:
        cells, scratch = [], 0
        for total in self._cells[rank]:
            if (place := self._home(total)) is None:
                place, scratch = Place(Buffer.scratch, scratch), scratch + 1
            sends = sorted(
                map(self._reached, total.arrivals),
                key=lambda target: ((rank - target.rank) % self._layout.gpus, target.cell),
            )
            cells.append(Cell(place, len(self._terms[total]), tuple(sends), bool(total.outputs)))
        owned = self._owned[rank]
        order = sorted(range(len(owned)), key=lambda index: self._turn(owned[index]))
        return RankMap(tuple(order), tuple(map(self._target, owned)), tuple(cells))

    def offload(self, folded: bool) -> Offload:
        layout = self._layout
        ranks = tuple(map(self._rank_map, range(1 if folded else layout.gpus)))
        scratch = max(
            sum(cell.place.buffer is Buffer.scratch for cell in share.cells) for share in ranks
        )
        turns = Turned(layout.gpus, partial(_turned, ranks[0], layout))
        if folded:
            return Offload(layout, turns, scratch, symmetric=True)
        symmetric = layout.chunks % layout.gpus == 0 and ranks == tuple(turns)
        return Offload(layout, ranks, scratch, symmetric)


def _turned_cell(cell: Cell, layout: BufferLayout, by: int) -> Cell:
    sends = tuple(target.turned(by, layout.gpus) for target in cell.sends)
    return cell._replace(place=layout.turned(cell.place, by), sends=sends)


def _turned(share: RankMap, layout: BufferLayout, by: int) -> RankMap:
    def index(own: int, by: int) -> int:
        return layout.turned(Place(Buffer.input, own), by).offset

    owned = range(len(share.stores))
    return RankMap(
        tuple(index(own, by) for own in share.order),
        tuple(share.stores[index(own, -by)].turned(by, layout.gpus) for own in owned),
        tuple(_turned_cell(cell, layout, by) for cell in share.cells),
    )
