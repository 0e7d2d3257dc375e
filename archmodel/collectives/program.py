"""A compiled collective program: ranks, thread blocks and steps, as in MSCCL's XML."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from archmodel.collectives.turned import Turned
from archmodel.errors import InputError, did_you_mean
from archmodel.trace.model import ALL_GATHER, REDUCE_SCATTER

CUSTOM = "custom"

NO_PEER = -1
FIFO_SLOTS = 8  # for each connection, under every protocol
MAX_COUNT = 71  # chunks in one step
MAX_PEERS_PER_CHANNEL = 32  # of one rank, in each direction


class Protocol(NamedTuple):
    """How messages cross a connection's FIFO. The figures are NCCL's defaults."""

    name: str
    slot_bytes: int
    slots_per_message: int
    line_bytes: int  # a line carries `line_payload_bytes` of data; the rest is its flag
    line_payload_bytes: int
    threads: int

    @property
    def messages_in_flight(self) -> int:
        return FIFO_SLOTS // self.slots_per_message

    @property
    def tile_bytes(self) -> int:
        """The largest payload of a message. A larger chunk is cut into tiles."""
        return self.slots_per_message * self.slot_bytes * self.line_payload_bytes // self.line_bytes

    def chunks_per_message(self, chunk_bytes: int) -> int:
        return max(1, min(self.tile_bytes // chunk_bytes, MAX_COUNT))


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("LL", 64 << 10, 1, 16, 8, 512),
        Protocol("LL128", 614_400, 1, 128, 120, 640),
        Protocol("Simple", 512 << 10, 4, 16, 16, 512),
    )
}


def find_protocol(name: str) -> Protocol:
    """The protocol of this name, in any case."""
    for protocol in PROTOCOLS.values():
        if protocol.name.lower() == str(name).lower():
            return protocol
    raise InputError(f"unknown protocol {name!r}{did_you_mean(str(name), PROTOCOLS)}")


class Buffer(StrEnum):
    input = "i"
    output = "o"
    scratch = "s"


class Place(NamedTuple):
    """The first of a step's chunks."""

    buffer: Buffer
    offset: int

    def __str__(self) -> str:
        return f"{self.buffer.name}[{self.offset}]"

    def plus(self, chunks: int) -> "Place":
        return Place(self.buffer, self.offset + chunks)

    def span(self, count: int) -> list["Place"]:
        return [self.plus(index) for index in range(count)]


class Kind(StrEnum):
    """A step sums what it receives and what it reads, then stores and sends that sum."""

    SEND = "s"
    RECEIVE = "r"
    RECEIVE_COPY_SEND = "rcs"
    RECEIVE_REDUCE_COPY = "rrc"
    RECEIVE_REDUCE_SEND = "rrs"
    RECEIVE_REDUCE_COPY_SEND = "rrcs"
    COPY = "cpy"
    REDUCE = "re"
    NOP = "nop"

    def __init__(self, code: str) -> None:
        self.receives = code in ("r", "rcs", "rrc", "rrs", "rrcs")
        self.sends = code in ("s", "rcs", "rrs", "rrcs")
        self.reads_source = code in ("s", "rrc", "rrs", "rrcs", "cpy", "re")
        self.writes_destination = code in ("r", "rcs", "rrc", "rrcs", "cpy", "re")


class Dependency(NamedTuple):
    """A step of another thread block of the same rank."""

    block: int
    step: int


class Step(NamedTuple):
    kind: Kind
    source: Place | None = None  # None unless the kind reads one
    destination: Place | None = None  # None unless the kind writes one
    count: int = 1  # type: ignore[assignment]  # consecutive chunks
    after: Dependency | None = None  # further dependencies are nops just before this step
    signals: bool = False  # `hasdep`: it publishes its block's progress

    @property
    def reads(self) -> tuple[Place, ...]:
        places = (self.source, self.destination) if self.kind is Kind.REDUCE else (self.source,)
        return tuple(place for place in places if place)


class Connection(NamedTuple):
    """A FIFO with one sending and one receiving block. The k-th send meets the k-th receive."""

    sender: int
    receiver: int
    channel: int


class Block(NamedTuple):
    """A thread block."""

    send_peer: int
    receive_peer: int
    channel: int
    steps: tuple[Step, ...]

    def incoming(self, rank: int) -> Connection:
        return Connection(self.receive_peer, rank, self.channel)

    def outgoing(self, rank: int) -> Connection:
        return Connection(rank, self.send_peer, self.channel)

    def releasing_step(self, step: int) -> int | None:
        """The step that releases those who wait for `step`: the first from it on that signals."""
        later = range(step, len(self.steps))
        return next((index for index in later if self.steps[index].signals), None)


class Rank(NamedTuple):
    blocks: tuple[Block, ...]
    scratch_chunks: int = 0


class Position(NamedTuple):
    rank: int
    block: int
    step: int

    def __str__(self) -> str:
        return f"rank {self.rank}, block {self.block}, step {self.step}"


@dataclass(frozen=True)
class BufferLayout:
    """The input and output buffers of a collective."""

    collective: str  # one of the names above
    gpus: int
    chunks: int  # in the larger of input and output
    in_place: bool

    @property
    def chunks_per_rank(self) -> int:
        return self.chunks // self.gpus

    def buffer_chunks(self, buffer: Buffer) -> int:
        """The size of the input or the output."""
        small = {ALL_GATHER: Buffer.input, REDUCE_SCATTER: Buffer.output}.get(self.collective)
        return self.chunks_per_rank if buffer is small else self.chunks

    @property
    def main_buffer(self) -> Buffer:
        """In place, the buffer that holds the other."""
        return Buffer.output if self.collective == ALL_GATHER else Buffer.input

    def resolve(self, rank: int, place: Place) -> Place:
        """Where a place really is. The buffers of a custom collective never alias."""
        main = self.main_buffer
        if not self.in_place or self.collective == CUSTOM or place.buffer in (main, Buffer.scratch):
            return place
        is_shard = self.collective in (ALL_GATHER, REDUCE_SCATTER)
        return Place(main, place.offset + (rank * self.chunks_per_rank if is_shard else 0))

    def turned(self, place: Place, by: int) -> Place:
        """What a place is to rank 0, this one is to rank `by`. Only full-size buffers turn."""
        if place.buffer is Buffer.scratch or self.buffer_chunks(place.buffer) != self.chunks:
            return place
        return Place(place.buffer, (place.offset + by * self.chunks_per_rank) % self.chunks)


@dataclass(frozen=True)
class Program:
    name: str
    layout: BufferLayout
    protocol: Protocol
    ranks: Sequence[Rank]
    min_bytes: int | None = None  # the sizes for which a runtime would choose it
    max_bytes: int | None = None  # included; 0 for no limit, and None for the runtime's default
    threads: int | None = None  # in a block, if fewer than the protocol's
    also_out_of_place: bool = False  # an in-place program that serves both kinds of call
    gaps: tuple[Position, ...] = ()  # steps that a file's numbering skips

    @property
    def collective(self) -> str:
        return self.layout.collective

    @property
    def gpus(self) -> int:
        return self.layout.gpus

    @property
    def chunks(self) -> int:
        return self.layout.chunks

    @property
    def channels(self) -> int:
        return 1 + max((block.channel for rank in self.ranks for block in rank.blocks), default=0)

    @property
    def scratch_chunks(self) -> int:
        return max(rank.scratch_chunks for rank in self.ranks)

    @property
    def chunks_sent(self) -> int:
        """By all ranks together."""
        return sum(step.count for _, step in self.steps() if step.kind.sends)

    def chunk_bytes(self, size_bytes: int) -> int:
        """The size of a chunk when the larger buffer has `size_bytes`."""
        if size_bytes < 1 or size_bytes % self.chunks:
            nearest = max(1, -(-size_bytes // self.chunks)) * self.chunks
            raise InputError(
                f"{self.name}: its {self.chunks} chunks do not divide {size_bytes:,} bytes; "
                f"the next size that they divide is {nearest}"
            )
        return size_bytes // self.chunks

    def require_gpus(self, gpus: int) -> None:
        if gpus != self.gpus:
            raise InputError(f"{self.name}: the program is for {self.gpus} GPUs, not {gpus}")

    def block_at(self, position: Position) -> Block:
        return self.ranks[position.rank].blocks[position.block]

    def step_at(self, position: Position) -> Step:
        return self.block_at(position).steps[position.step]

    def steps(self, ranks: Sequence[Rank] = ()) -> Iterator[tuple[Position, Step]]:
        for rank, share in enumerate(ranks or self.ranks):
            for number, block in enumerate(share.blocks):
                for index, step in enumerate(block.steps):
                    yield Position(rank, number, index), step

    @property
    def is_folded(self) -> bool:
        return isinstance(self.ranks, Turned)

    @property
    def distinct_ranks(self) -> Sequence[Rank]:
        """From rank 0 on: all, or just that one if the others are its turns."""
        return [self.ranks[0]] if self.is_folded else self.ranks

    def unfolded(self) -> "Program":
        """With every rank a turn of rank 0."""
        blocks, scratch_chunks = self.ranks[0]

        def turn(rank: int) -> Rank:
            return Rank(tuple(self._turned(block, rank) for block in blocks), scratch_chunks)

        return replace(self, ranks=Turned(self.gpus, turn))

    def looped_back(self) -> "Program":
        """Rank 0 of a folded program as its own peer, with a channel for each distance."""

        def looped(block: Block) -> Block:
            receives, sends = block.receive_peer != NO_PEER, block.send_peer != NO_PEER
            distance = block.receive_peer if receives else -block.send_peer % self.gpus
            assert not (receives and sends) or distance == -block.send_peer % self.gpus
            return Block(0, 0, block.channel * self.gpus + distance, block.steps)

        return replace(self, ranks=(Rank(tuple(map(looped, self.ranks[0].blocks))),))

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether rank r's blocks are rank 0's, with peers and full-size buffers turned by r."""
        return self.is_folded or (
            self.chunks % self.gpus == 0
            and all(
                share.blocks == tuple(self._turned(block, rank) for block in self.ranks[0].blocks)
                for rank, share in enumerate(self.ranks)
            )
        )

    def _turned(self, block: Block, by: int) -> Block:
        def peer(rank: int) -> int:
            return rank if rank == NO_PEER else (rank + by) % self.gpus

        def turn(place: Place | None) -> Place | None:
            return place and self.layout.turned(place, by)

        steps = (Step(s.kind, turn(s.source), turn(s.destination), *s[3:]) for s in block.steps)
        return Block(peer(block.send_peer), peer(block.receive_peer), block.channel, tuple(steps))
