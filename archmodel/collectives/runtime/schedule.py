"""Bind a program's steps to addresses, and pair each send with its receive."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archmodel.collectives.chunks import Span, chunk_size
from archmodel.collectives.execution import chunk_events
from archmodel.collectives.program import (
    CUSTOM,
    NO_PEER,
    Block,
    Buffer,
    Dependency,
    Kind,
    Place,
    Position,
    Program,
    Step,
)
from archmodel.collectives.runtime.call import Call
from archmodel.errors import NotApplicableError
from archmodel.trace.model import ALL_GATHER

MAX_MERGED_SOURCES = 16  # of consecutive local reductions that MSCCL makes in one pass


@dataclass(eq=False)
class Move:
    """One chunk of an operation: the sum of what it receives and reads is written and sent."""

    reads: list[int]
    write: int | None
    size_bytes: int
    receiver: "Move | None" = field(default=None, repr=False)


@dataclass(eq=False)
class BoundStep:
    """A step with the nops before it, or several local reductions in one."""

    kind: Kind
    moves: list[Move]
    after: list[Dependency]
    last_step: int
    signals: bool


class Connection(NamedTuple):
    """Named alike from both ends and on every rank, as a mirrored plan needs."""

    channel: int
    distance: int  # from the receiver to the sender


class Schedule:
    def __init__(self, program: Program, call: Call, aligned: bool) -> None:
        """`aligned` rounds chunks to whole sectors even where they divide the buffer."""
        self.program = program
        self.call = call
        self._by_owner = call.input.chunk_bytes > 0 and program.chunks % program.gpus == 0
        if self._by_owner:
            whole, count = call.chunk(call.input, 0).size_bytes, program.layout.chunks_per_rank
        elif call.part:
            raise NotApplicableError(f"{program.name} cannot run on a part of each rank's chunk")
        else:
            whole, count = call.input.size_bytes, program.chunks
        self.chunk_bytes = chunk_size(whole, count) if aligned or whole % count else whole // count
        scratch_chunks = max(rank.scratch_chunks for rank in program.distinct_ranks)
        self._scratch = call.staging(
            f"{program.collective} scratch", scratch_chunks * self.chunk_bytes
        )
        # [rank][block]
        self.operations = {
            rank: [list(self._operations(rank, block)) for block in program.ranks[rank].blocks]
            for rank in self._needed_ranks()
        }
        if program.collective == ALL_GATHER and program.layout.in_place:
            for rank in self.operations:
                self._fetch_own_chunk(rank)
        elif program.layout.in_place and call.input != call.output and program.collective != CUSTOM:
            self._leave_input_alone()
        self._pair_messages()

    def _needed_ranks(self) -> Sequence[int]:
        """A mirrored plan needs only rank 0, and the addresses of its peers."""
        if not (self.program.is_folded and self.call.plan.mirrored):
            return range(self.program.gpus)
        peers = {peer for block in self.program.ranks[0].blocks for peer in block[:2]}
        return sorted({0, *peers} - {NO_PEER})

    def incoming(self, rank: int, block: Block) -> Connection:
        return Connection(block.channel, (block.receive_peer - rank) % self.program.gpus)

    def outgoing(self, rank: int, block: Block) -> Connection:
        return Connection(block.channel, (rank - block.send_peer) % self.program.gpus)

    def span(self, rank: int, place: Place) -> Span:
        """A chunk at the end of a buffer may be short or empty."""
        layout, call, size_bytes = self.program.layout, self.call, self.chunk_bytes
        name, index = layout.resolve(rank, place)
        if name is Buffer.scratch:
            return Span(self._scratch.address + index * size_bytes, size_bytes)
        buffer = call.input if name is Buffer.input else call.output
        if layout.buffer_chunks(name) < layout.chunks:
            index += rank * layout.chunks_per_rank
        if not self._by_owner:
            return Span(buffer.address, buffer.size_bytes).part(index * size_bytes, size_bytes)
        owner, index = divmod(index, layout.chunks_per_rank)
        return call.chunk(buffer, owner).part(index * size_bytes, size_bytes)

    def _operations(self, rank: int, block: Block) -> Iterator[BoundStep]:
        after: list[Dependency] = []
        for index, step, merged in _merge_reductions(block.steps):
            after += [step.after] if step.after else []
            signals = (merged[-1] if merged else step).signals
            if step.kind is Kind.NOP and not signals:
                continue
            reads = [*step.reads, *(later.reads[0] for later in merged)]
            count = 0 if step.kind is Kind.NOP else step.count
            moves = [self._move(rank, reads, step.destination, chunk) for chunk in range(count)]
            yield BoundStep(step.kind, moves, after, index + len(merged), signals)
            after = []

    def _move(self, rank: int, reads: list[Place], write: Place | None, chunk: int) -> Move:
        places = [*reads, write] if write else reads
        spans = [self.span(rank, place.plus(chunk)) for place in places]
        addresses = [span.address for span in spans]
        size_bytes = min(span.size_bytes for span in spans)
        return Move(addresses[: len(reads)], addresses[-1] if write else None, size_bytes)

    def _fetch_own_chunk(self, rank: int) -> None:
        """Out of place, the first send of a rank's own chunk also copies it to the output."""
        own, copied = self.call.chunk(self.call.output, rank), set()
        shift = self.call.input.address - self.call.output.address
        operations = [operation for block in self.operations[rank] for operation in block]
        for move in (move for operation in operations for move in operation.moves):
            if shift and move.reads and own.address <= (address := move.reads[0]) < own.end:
                move.reads[0] += shift
                if move.write is None and address not in copied:
                    move.write = address
                    copied.add(address)

    def _leave_input_alone(self) -> None:
        """Run an in-place program out of place: what it writes, it later reads from the output."""
        source, shift = self.call.input, self.call.output.address - self.call.input.address
        ending = {
            (rank, block, operation.last_step): operation.moves
            for rank, blocks in self.operations.items()
            for block, operations in enumerate(blocks)
            for operation in operations
        }
        written: set[tuple[int, int]] = set()
        for position in self._in_order():
            for move in ending.get(position, ()):
                move.reads = [at + shift * ((position.rank, at) in written) for at in move.reads]
                if move.write is not None and source.address <= move.write < source.end:
                    written.add((position.rank, move.write))
                    move.write += shift

    def _in_order(self) -> list[Position]:
        """The steps, in an order in which each rank can run its own."""
        program = self.program
        events = chunk_events(program.looped_back() if program.is_folded else program)
        ends = [event.position for event in events if event.is_last]
        if program.is_folded:
            return [end._replace(rank=rank) for rank in self.operations for end in ends]
        return ends

    def _pair_messages(self) -> None:
        sent: dict[tuple[int, int, int], list[Move]] = defaultdict(list)
        received: dict[tuple[int, int, int], list[Move]] = defaultdict(list)
        for rank, blocks in self.operations.items():
            for block, operations in zip(self.program.ranks[rank].blocks, blocks, strict=True):
                for operation in operations:
                    if operation.kind.sends:
                        sent[rank, block.send_peer, block.channel] += operation.moves
                    if operation.kind.receives:
                        received[block.receive_peer, rank, block.channel] += operation.moves
        whole = [key for key in sent if key[1] in self.operations]
        pairs = [pair for key in whole for pair in zip(sent[key], received[key], strict=True)]
        for sender, receiver in pairs:
            sender.receiver = receiver
        # A short chunk stays short on its way through scratch.
        while uneven := [pair for pair in pairs if pair[0].size_bytes != pair[1].size_bytes]:
            for sender, receiver in uneven:
                shorter = min(sender.size_bytes, receiver.size_bytes)
                sender.size_bytes = receiver.size_bytes = shorter


def _merge_reductions(steps: tuple[Step, ...]) -> list[tuple[int, Step, list[Step]]]:
    """Each step's index, the step, and the later reductions that join its pass."""
    groups: list[tuple[int, Step, list[Step]]] = []
    for index, step in enumerate(steps):
        if index and _joins(steps[index - 1], step) and len(groups[-1][2]) + 1 < MAX_MERGED_SOURCES:
            groups[-1][2].append(step)
        else:
            groups.append((index, step, []))
    return groups


def _joins(before: Step, step: Step) -> bool:
    return (
        before.kind is step.kind is Kind.REDUCE
        and (before.destination, before.count) == (step.destination, step.count)
        and before.reads[0].buffer is step.reads[0].buffer
        and step.source != step.destination  # it would read the sum before the pass has made it
        and not (before.signals or step.after)
    )
