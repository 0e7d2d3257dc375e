"""The chunk language: say where chunks go, and the compiler decides which block moves them.

The words are those of MSCCLang (Cowan et al., GC3, arXiv 2201.11840).
"""

import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from types import FrameType
from typing import Any, ClassVar, NamedTuple, SupportsIndex

from archmodel import limits
from archmodel.collectives import contents
from archmodel.collectives.contents import Contents
from archmodel.collectives.program import CUSTOM, Buffer, BufferLayout, Place, find_protocol
from archmodel.collectives.source import Source, Transfer
from archmodel.errors import InputError
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

__all__ = [
    "AllGather",
    "AllReduce",
    "AllToAll",
    "Buffer",
    "ChunkProgram",
    "Custom",
    "ReduceScatter",
    "chunk",
]

_current: ContextVar["ChunkProgram | None"] = ContextVar("current program", default=None)


class ProgramError(InputError):
    """A mistake in a program. The message starts with the author's file and line."""

    def __init__(self, message: str, line: str | None = None) -> None:
        super().__init__(f"{line or _author_line()}: {message}")


def _author_line() -> str:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def _integer(what: str, value: SupportsIndex, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise ProgramError(f"{what} is {value!r}; it must be an integer from {least} to {most}")
    return operator.index(value)


def _hint(what: str, value: int | None) -> int | None:
    if value is None or value == -1:  # MSCCLang's "no hint"
        return None
    return _integer(what, value, 0, limits.PROGRAM_CHUNKS.most)


class Collective:
    """`chunk_factor` counts the chunks of each rank's share; for an all-reduce, all of them."""

    name: ClassVar[str]

    def __init__(self, num_ranks: int, chunk_factor: int = 1, inplace: bool = False) -> None:
        gpus = _integer("num_ranks", num_ranks, 1, limits.GPUS.most)
        shares = 1 if self.name in (ALL_REDUCE, CUSTOM) else gpus
        factor = _integer("chunk_factor", chunk_factor, 1, limits.PROGRAM_CHUNKS.most // shares)
        self.layout = BufferLayout(self.name, gpus, factor * shares, bool(inplace))

    def expected(self, rank: int) -> dict[Place, Contents]:
        return contents.expected(self.layout, rank)

    @cached_property
    def destinations(self) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """For each (rank, input index), every (rank, output index) that must include it."""
        found: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for rank in range(self.layout.gpus):
            wanted = self.expected(rank)
            for index, place in enumerate(contents.places(self.layout, rank, Buffer.output)):
                for term in wanted.get(place, ()):
                    found.setdefault(term, []).append((rank, index))
        return found


class AllReduce(Collective):
    name = ALL_REDUCE


class AllGather(Collective):
    name = ALL_GATHER


class ReduceScatter(Collective):
    name = REDUCE_SCATTER


class AllToAll(Collective):
    name = ALL_TO_ALL


class Custom(Collective):
    """A collective with an input and an output of `chunks` chunks each.

    `postcondition(rank, index)` lists the (rank, input index) whose sum that output chunk must
    hold, or is None if it may hold anything.
    """

    name = CUSTOM

    def __init__(
        self,
        num_ranks: int,
        chunks: int,
        postcondition: Callable[[int, int], Iterable[tuple[int, int]] | None] | None = None,
    ) -> None:
        super().__init__(num_ranks, chunks)
        self._postcondition = postcondition or (lambda rank, index: None)

    def expected(self, rank: int) -> dict[Place, Contents]:
        outputs = contents.places(self.layout, rank, Buffer.output)
        sums = ((place, self._postcondition(rank, place.offset) or ()) for place in outputs)
        return {place: terms for place, found in sums if (terms := tuple(sorted(found)))}


class _Slot(NamedTuple):
    rank: int
    buffer: Buffer | str  # any other string names a scratch buffer
    offset: int

    def span(self, count: int) -> list["_Slot"]:
        rank, buffer, first = self
        return [_Slot(rank, buffer, offset) for offset in range(first, first + count)]

    def __str__(self) -> str:
        name = self.buffer.name if isinstance(self.buffer, Buffer) else self.buffer[1:]
        return f"rank {self.rank}'s {name}[{self.offset}]"


class _Value(NamedTuple):
    """What a slot holds. A reference is stale once its slot holds another of these."""

    terms: Contents
    line: str


class ChunkProgram:
    """The body of `with ChunkProgram(...)` is traced, and checked as it ends."""

    def __init__(
        self, name: str, collective: Collective, instances: int = 1, protocol: str = "Simple"
    ) -> None:
        if not isinstance(collective, Collective):
            raise ProgramError("the second argument is the collective, like AllReduce(8, 8)")
        self.name = str(name)
        self.collective = collective
        self.layout = collective.layout
        most = limits.PROGRAM_CHUNKS.most // self.layout.chunks
        self.instances = _integer("instances", instances, 1, most)
        try:
            self.protocol = find_protocol(protocol)
        except InputError as error:
            raise ProgramError(str(error)) from None
        self._line = _author_line()
        self._values = self._initial_values()
        self._scratch_sizes: dict[tuple[int, str], int] = {}
        self._moves: list[tuple[bool, _Slot, _Slot, tuple[Any, ...]]] = []

    def _initial_values(self) -> dict[_Slot, _Value]:
        return {
            _Slot(rank, *place): _Value(terms, self._line)
            for rank in range(self.layout.gpus)
            for place, terms in contents.initial(self.layout, rank).items()
        }

    def __enter__(self) -> "ChunkProgram":
        if _current.get():
            raise ProgramError("a program cannot start inside another")
        _current.set(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _current.set(None)
        if error_type is None:
            self._check()
            if (found := finished.get()) is not None:
                found.append(self)

    def source(self) -> Source:
        """The traced operations, with each rank's named scratch buffers packed into one."""
        starts, sizes = {}, [0] * self.layout.gpus
        for (rank, name), size in sorted(self._scratch_sizes.items()):
            starts[rank, name] = sizes[rank]
            sizes[rank] += size

        def locate(slot: _Slot) -> tuple[int, Place]:
            if isinstance(slot.buffer, Buffer):
                return slot.rank, Place(slot.buffer, slot.offset)
            return slot.rank, Place(Buffer.scratch, starts[slot.rank, slot.buffer] + slot.offset)

        operations = tuple(
            Transfer(reduces, *locate(source), *locate(destination), *rest)
            for reduces, source, destination, rest in self._moves
        )
        return Source(
            self.name, self.layout, self.protocol, self.instances, operations, tuple(sizes)
        )

    def _check(self) -> None:
        for rank in range(self.layout.gpus):
            for place, wanted in self.collective.expected(rank).items():
                slot = _Slot(rank, *place)
                found = self._values.get(slot, _Value((), self._line))
                if found.terms != wanted:
                    fault = contents.difference(found.terms, wanted)
                    raise ProgramError(f"at the end, {slot} {fault}", found.line)

    def _slot(self, rank: int, buffer: Buffer | str, index: int | None, size: int) -> _Slot:
        rank = _integer("the rank", rank, 0, self.layout.gpus - 1)
        if not isinstance(buffer, str | tuple):  # MSCCLang programs also name scratch by tuples
            raise ProgramError(f"{buffer!r} is not Buffer.input, Buffer.output or a scratch name")
        if buffer is Buffer.input or buffer is Buffer.output:
            chunks = self.layout.buffer_chunks(buffer)
            _integer("the size", size, 1, chunks)
            if index is None:
                raise ProgramError(f"give an index in the {buffer.name} buffer")
            index = _integer(f"the {buffer.name} index", index, 0, chunks - size)
            return _Slot(rank, *self.layout.resolve(rank, Place(buffer, index)))
        # The prefix keeps a scratch buffer named "i" apart from Buffer.input, which equals "i".
        name = "_" + (buffer.name if isinstance(buffer, Buffer) else str(buffer))
        most = limits.PROGRAM_CHUNKS.most
        index = self._scratch_sizes.get((rank, name), 0) if index is None else index
        _integer("the size", size, 1, most)
        return _Slot(rank, name, _integer("the scratch index", index, 0, most - size))

    def _read(self, first: _Slot, size: int) -> list[_Value]:
        for slot in first.span(size):
            try:
                self._values[slot]
            except KeyError:
                raise ProgramError(
                    f"{slot} is uninitialised: nothing has been copied there"
                ) from None
        return [self._values[slot] for slot in first.span(size)]

    def _move(
        self, reduces: bool, source: "Chunk", target: _Slot, hints: tuple[int | None, ...]
    ) -> None:
        if _current.get() is not self:
            raise ProgramError(f"this chunk belongs to {self.name!r}, which has ended")
        size, line = source.size, _author_line()
        values = source._fresh_values()
        if source._first == target and not reduces:
            return
        if source._first[:2] == target[:2] and 0 < abs(source._first.offset - target.offset) < size:
            raise ProgramError(f"the {size} chunks from {source._first} and {target} overlap")
        limits.PROGRAM_STEPS.check(len(self._moves) * self.instances, line)
        for slot, value in zip(target.span(size), values, strict=True):
            earlier = self._values[slot].terms if reduces else ()
            self._values[slot] = _Value(contents.add(earlier, value.terms), line)
        if not isinstance(target.buffer, Buffer):
            key = target.rank, target.buffer
            self._scratch_sizes[key] = max(self._scratch_sizes.get(key, 0), target.offset + size)
        checked = map(_hint, ("ch", "sendtb", "recvtb"), hints)
        self._moves.append((reduces, source._first, target, (size, *checked, line)))


class FoldedProgram(ChunkProgram):
    """Only the operations on rank 0's share, which stand for all. It cannot be checked."""

    def _initial_values(self) -> dict[_Slot, _Value]:
        return defaultdict(lambda: _Value((), self._line))

    def _check(self) -> None:
        pass

    def source(self) -> Source:
        return replace(super().source(), folded=True)


finished: ContextVar[list[ChunkProgram] | None] = ContextVar("finished programs", default=None)


class Chunk:
    """A reference to `size` consecutive chunks, valid until something else overwrites one."""

    def __init__(
        self, program: ChunkProgram, rank: int, buffer: Buffer | str, index: int, size: int
    ) -> None:
        self._program = program
        self._first = program._slot(rank, buffer, index, size)
        self._values = program._read(self._first, size)
        # In place, a chunk goes by its name in the larger buffer, which all ranks agree on.
        self.buffer = self._first.buffer if isinstance(self._first.buffer, Buffer) else buffer
        self.rank, self.index, self.size = self._first.rank, self._first.offset, size

    def __repr__(self) -> str:
        return f"<{self.size} from {self._first}>"

    def copy(
        self,
        dst: int,
        buffer: Buffer | str | None = None,
        index: int | None = None,
        sendtb: int | None = None,
        recvtb: int | None = None,
        ch: int | None = None,
    ) -> "Chunk":
        """Copy to rank `dst`, and return the copy.

        The buffer and index default to this chunk's; a scratch name with no index appends.
        """
        index = None if index == -1 else index  # MSCCLang's default
        if index is None and (buffer is None or buffer is Buffer.input or buffer is Buffer.output):
            index = self.index
        buffer = self.buffer if buffer is None else buffer
        target = self._program._slot(dst, buffer, index, self.size)
        self._program._move(False, self, target, (ch, sendtb, recvtb))
        index = target.offset if index is None else index
        return Chunk(self._program, dst, buffer, index, self.size)

    def reduce(
        self,
        other: "Chunk",
        sendtb: int | None = None,
        recvtb: int | None = None,
        ch: int | None = None,
    ) -> "Chunk":
        """Add `other` into this chunk, on this chunk's rank, and return this chunk."""
        if not isinstance(other, Chunk) or other.size != self.size:
            raise ProgramError(f"cannot add {other!r} to {self!r}: it needs a chunk of its size")
        if other._program is not self._program:
            raise ProgramError("the two chunks belong to different programs")
        self._fresh_values()
        self._program._move(True, other, self._first, (ch, sendtb, recvtb))
        self._values = self._program._read(self._first, self.size)
        return self

    def split(self, parts: int) -> list["Chunk"]:
        """References to `parts` equal runs of these chunks."""
        if self.size % _integer("the number of parts", parts, 1, self.size):
            raise ProgramError(f"{self.size} chunks do not split into {parts} equal parts")
        self._fresh_values()
        size = self.size // parts
        starts = range(self.index, self.index + self.size, size)
        return [Chunk(self._program, self.rank, self.buffer, start, size) for start in starts]

    def group(self, other: "Chunk") -> "Chunk":
        """One reference to these chunks and their neighbours, to be moved in one step."""
        low, high = sorted((self, other), key=lambda part: part._first.offset)
        if high._first != low._first.span(low.size + 1)[-1]:
            raise ProgramError(f"cannot group {low!r} and {high!r}: they are not neighbours")
        size = len(low._fresh_values() + high._fresh_values())
        return Chunk(self._program, low.rank, low.buffer, low.index, size)

    def get_origin_rank(self, index: int = 0) -> int:
        """The rank in whose input the `index`-th of these chunks began."""
        return self._only("origin", {rank for rank, _ in self._terms(index)})

    def get_origin_index(self, index: int = 0) -> int:
        return self._only("origin", {offset for _, offset in self._terms(index)})

    def get_dst_rank(self, index: int = 0) -> int:
        """The rank in whose output the postcondition wants the `index`-th of these chunks."""
        return self._only("destination", {rank for rank, _ in self._destinations(index)})

    def get_dst_index(self, index: int = 0) -> int:
        return self._only("destination", {offset for _, offset in self._destinations(index)})

    def _terms(self, index: int) -> Contents:
        return self._fresh_values()[_integer("the index", index, 0, self.size - 1)].terms

    def _destinations(self, index: int) -> list[tuple[int, int]]:
        destinations = self._program.collective.destinations
        return [output for term in self._terms(index) for output in destinations.get(term, ())]

    def _only(self, what: str, found: set[int]) -> int:
        if len(found) != 1:
            raise ProgramError(f"{self!r} has {'more than one' if found else 'no'} {what}")
        return found.pop()

    def _fresh_values(self) -> list[_Value]:
        for slot, value in zip(self._first.span(self.size), self._values, strict=True):
            if (now := self._program._values[slot]) is not value:
                line = now.line.rpartition(", ")[2]
                raise ProgramError(f"the reference to {slot} is stale: {line} overwrote it")
        return self._values


def chunk(rank: int, buffer: Buffer | str, index: int, size: int = 1) -> Chunk:
    """What `size` chunks of a buffer hold now. Any string names a scratch buffer."""
    program = _current.get()
    if program is None:
        raise ProgramError("chunk() belongs inside `with ChunkProgram(...):`")
    return Chunk(program, rank, buffer, index, size)
