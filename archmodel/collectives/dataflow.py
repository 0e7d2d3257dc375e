"""Follow a program's chunks through its buffers and FIFOs, whatever stands for their values."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from archmodel.collectives.execution import Event
from archmodel.collectives.program import Connection, Place, Position, Program

Value = TypeVar("Value")


def accesses(program: Program, event: Event) -> tuple[list[Place], Place | None]:
    """The chunks that an event of `chunk_events` reads, and the one that it writes."""
    step = program.step_at(event.position)

    def locate(place: Place) -> Place:
        return program.layout.resolve(event.position.rank, place.plus(event.part))

    return [locate(place) for place in step.reads], step.destination and locate(step.destination)


class Dataflow(Generic[Value]):
    """A subclass says what values are, and how they add up."""

    def __init__(self, program: Program, memories: list[dict[Place, Value]]) -> None:
        self.program = program
        self.memories = memories
        self.writers: list[dict[Place, Position]] = [{} for _ in memories]

    def add(self, first: Value, second: Value, position: Position) -> Value:
        raise NotImplementedError

    def uninitialised(self, place: Place, position: Position) -> Value:
        raise NotImplementedError

    def arrival(self, value: Value, position: Position) -> Value:
        """What a message is to the rank that receives it."""
        return value

    def run(self, events: Iterable[Event]) -> None:
        fifos: dict[Connection, deque[Value]] = defaultdict(deque)
        for event in events:
            position = event.position
            block, kind = self.program.block_at(position), self.program.step_at(position).kind
            memory = self.memories[position.rank]
            reads, written = accesses(self.program, event)
            terms = [
                memory[place] if place in memory else self.uninitialised(place, position)
                for place in reads
            ]
            if kind.receives:
                message = fifos[block.incoming(position.rank)].popleft()
                terms.append(self.arrival(message, position))
            if not terms:
                continue
            value = terms[0] if len(terms) == 1 else self.add(terms[0], terms[1], position)
            if written:
                memory[written] = value
                self.writers[position.rank][written] = position
            if kind.sends:
                fifos[block.outgoing(position.rank)].append(value)
