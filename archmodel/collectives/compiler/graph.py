"""Turn operations into instructions on single ranks, joined by their dependencies."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from archmodel.collectives.program import Connection, Kind, Place
from archmodel.collectives.source import Transfer


@dataclass(eq=False)
class Instruction:
    """A send, a receive or a local operation."""

    number: int  # in the order written, which is always a valid order to run in
    rank: int
    kind: Kind
    operation: Transfer
    source: Place | None
    destination: Place | None
    block_hint: int | None
    after: set["Instruction"] = field(default_factory=set)  # on the same rank
    producers: set["Instruction | None"] = field(default_factory=set)  # of what it reads
    readers: list["Instruction"] = field(default_factory=list)  # of what it writes
    partner: "Instruction" = field(init=False)  # a send's receive, and the reverse
    forward: "Instruction | None" = None  # the send that is fused to this receive
    channel: int = 0
    stores: bool = True  # False if nothing but the fused send needs its result

    @property
    def connection(self) -> Connection:
        return Connection(self.operation.sender, self.operation.receiver, self.channel)

    @property
    def parts(self) -> tuple["Instruction", ...]:
        """The instructions that make up this one's step."""
        return (self, self.forward) if self.forward else (self,)

    def slots(self, place: Place | None) -> list[tuple[int, Place]]:
        return [(self.rank, one) for one in place.span(self.operation.count)] if place else []


def build(operations: Iterable[Transfer]) -> list[Instruction]:
    """They are yet to be linked."""
    instructions: list[Instruction] = []
    for operation in operations:
        instructions += _instructions(operation, len(instructions))
    return instructions


def _instructions(operation: Transfer, number: int) -> list[Instruction]:
    reduces, sender, source, receiver, destination, *_ = operation
    send_block, receive_block = operation.send_block, operation.receive_block
    if sender == receiver:
        kind = Kind.REDUCE if reduces else Kind.COPY
        block = receive_block if send_block is None else send_block
        return [Instruction(number, sender, kind, operation, source, destination, block)]
    send = Instruction(number, sender, Kind.SEND, operation, source, None, send_block)
    # The runtime takes a reduction's local operand from `source`, not from `destination`.
    kind, local = (Kind.RECEIVE_REDUCE_COPY, destination) if reduces else (Kind.RECEIVE, None)
    receive = Instruction(number + 1, receiver, kind, operation, local, destination, receive_block)
    send.partner, receive.partner = receive, send
    return [send, receive]


def link(instructions: list[Instruction]) -> None:
    """Add an edge for each read after a write, write after a read and write after a write."""
    writers: dict[tuple[int, Place], Instruction] = {}
    readers: dict[tuple[int, Place], list[Instruction]] = defaultdict(list)
    for one in instructions:
        written = one.slots(one.destination)
        for slot in one.slots(one.source) + (written if one.kind is Kind.REDUCE else []):
            writer = writers.get(slot)
            if writer and writer not in one.producers:
                writer.readers.append(one)
                one.after.add(writer)
            one.producers.add(writer)
            readers[slot].append(one)
        for slot in written:
            one.after.update(readers.pop(slot, ()))
            if slot in writers:
                one.after.add(writers[slot])
            writers[slot] = one
        one.after.discard(one)


def heights(instructions: list[Instruction]) -> list[int]:
    """The longest path from each instruction to the end, by its number."""
    height = [0] * len(instructions)
    for one in reversed(instructions):
        for earlier in (*one.after, one.partner) if one.kind.receives else one.after:
            height[earlier.number] = max(height[earlier.number], height[one.number] + 1)
    return height
