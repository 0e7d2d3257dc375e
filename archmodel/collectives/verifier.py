"""Prove a compiled or imported program right, or name the rank, block and step that is wrong."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from archmodel.collectives import contents
from archmodel.collectives.contents import Contents
from archmodel.collectives.dataflow import Dataflow, accesses
from archmodel.collectives.execution import BlockId, Event, Execution, block_ends, chunk_events
from archmodel.collectives.program import MAX_COUNT, NO_PEER, Buffer, Place, Position, Program, Step
from archmodel.collectives.races import find_races
from archmodel.units import format_size

CHECKS = ("structure", "messages", "deadlock", "race", "uninitialised", "postcondition")
MAX_FAILURES = 100  # from one check
_WAITS_SHOWN = 3


class Failure(NamedTuple):
    check: str  # one of CHECKS
    rank: int
    block: int | None  # None if the fault is that no step does something
    step: int | None
    cause: str

    def __str__(self) -> str:
        step = "" if self.block is None else f", block {self.block}, step {self.step}"
        return f"{self.check}: rank {self.rank}{step}: {self.cause}"


def verify(program: Program, chunk_bytes: int | None = None) -> list[Failure]:
    """The failures, if any.

    Deadlock depends on the size, since large chunks travel one to a message. It is judged at
    `chunk_bytes`; by default at the program's `max_bytes`, or at any size if it has none.
    """
    if chunk_bytes is None and program.max_bytes:
        chunk_bytes = max(1, program.max_bytes // program.chunks)
    failures = _first(_structure(program)) or _first(_messages(program))
    if failures:  # the other checks would be meaningless
        return failures
    failures += _deadlock(program, chunk_bytes or program.protocol.tile_bytes)
    unbounded = Execution(program, 1, None)
    events = list(unbounded.events())
    if unbounded.unfinished:
        return failures
    for call in _calls(program):
        found = _first(_races(call, events)) + _first(_Meaning(call).failures(events))
        note = "" if call is program else " (when called out of place)"
        failures += [failure._replace(cause=failure.cause + note) for failure in found]
    return list(dict.fromkeys(failures))


def skipped_checks(program: Program, failures: list[Failure]) -> tuple[str, ...]:
    """The checks that `verify` could not make, because of these failures."""
    failed = [CHECKS.index(failure.check) for failure in failures]
    if not failed or min(failed) > CHECKS.index("deadlock"):
        return ()
    if failures[0].check == "deadlock" and not _run(program, 1, None).unfinished:
        return ()
    return CHECKS[min(failed) + 1 :]


def _first(failures: Iterator[Failure]) -> list[Failure]:
    return list(itertools.islice(failures, MAX_FAILURES))


def _calls(program: Program) -> Iterator[Program]:
    yield program
    if program.also_out_of_place:
        yield replace(program, layout=replace(program.layout, in_place=False))


def final_contents(program: Program) -> list[dict[Place, Contents]]:
    """What each rank's results hold after a sound program: a custom one's only specification."""
    meaning = _Meaning(program)
    meaning.run(chunk_events(program))
    return [
        {
            place: memory[place]
            for place in contents.results(program.layout, rank)
            if place in memory
        }
        for rank, memory in enumerate(meaning.memories)
    ]


def largest_safe_chunk(program: Program) -> int | None:
    """The bytes of a chunk above which the FIFOs are too shallow. None: no size is too large."""
    most = max((step.count for _, step in program.steps()), default=1)
    for per_message in range(1, min(most, MAX_COUNT) + 1):
        if not _run(program, per_message, program.protocol.messages_in_flight).unfinished:
            return None if per_message == 1 else program.protocol.tile_bytes // per_message
    return 0


def _structure(program: Program) -> Iterator[Failure]:
    if program.gaps:  # later steps are misnumbered, so any other message would mislead
        yield from (Failure("structure", *gap, "the file lacks this step") for gap in program.gaps)
        return
    for position, step in program.steps():
        for cause in _step_faults(program, position, step):
            yield Failure("structure", *position, cause)
    for sending, verb in ((True, "sends to"), (False, "receives from")):
        for connection, (first, *others) in block_ends(program, sending).items():
            peer = connection.receiver if sending else connection.sender
            for block in others:
                cause = f"block {first[1]} also {verb} rank {peer} on channel {connection.channel}"
                yield Failure("structure", *_transfers(program, block, sending)[0], cause)


def _step_faults(program: Program, position: Position, step: Step) -> Iterator[str]:
    rank, block, layout = program.ranks[position.rank], program.block_at(position), program.layout
    if step.kind.sends and block.send_peer == NO_PEER:
        yield "it sends, but its block has no peer to send to"
    if step.kind.receives and block.receive_peer == NO_PEER:
        yield "it receives, but its block has no peer to receive from"
    places = [place for place in (step.source, step.destination) if place]
    for place in dict.fromkeys(places):
        is_scratch = place.buffer is Buffer.scratch
        size = rank.scratch_chunks if is_scratch else layout.buffer_chunks(place.buffer)
        if not 0 <= place.offset <= size - step.count:
            outside = place if place.offset < 0 else place.plus(step.count - 1)
            yield f"{outside} is outside the buffer, which has {size} chunks"
    if len(places) == 2:
        source, destination = (layout.resolve(position.rank, place) for place in places)
        distance = abs(source.offset - destination.offset)
        if source.buffer is destination.buffer and 0 < distance < step.count:
            yield f"its {step.count} chunks from {source} and from {destination} overlap"
    if step.after:
        number, index = step.after
        awaited = f"it waits for block {number}, step {index}"
        if number >= len(rank.blocks) or index >= len(rank.blocks[number].steps):
            yield f"{awaited}, which does not exist"
        elif rank.blocks[number].releasing_step(index) is None:
            yield f"{awaited}, but neither that step nor a later one has hasdep"


def _transfers(program: Program, block: BlockId, sending: bool) -> list[Position]:
    steps = program.ranks[block[0]].blocks[block[1]].steps
    return [
        Position(*block, index)
        for index, step in enumerate(steps)
        if (step.kind.sends if sending else step.kind.receives)
    ]


def _messages(program: Program) -> Iterator[Failure]:
    """Messages carry no tags, so the two ends of a connection must agree on every one."""
    senders, receivers = block_ends(program, sending=True), block_ends(program, sending=False)
    for connection in sorted(senders.keys() | receivers.keys()):
        sends, receives = (
            _transfers(program, ends[connection][0], ends is senders) if connection in ends else []
            for ends in (senders, receivers)
        )
        tally = f"(sends: {len(sends)}, receives: {len(receives)}, channel {connection.channel})"
        for send, receive in itertools.zip_longest(sends, receives):
            if receive is None:
                position, cause = (
                    send,
                    f"rank {connection.receiver} never receives this message {tally}",
                )
            elif send is None:
                position, cause = (
                    receive,
                    f"rank {connection.sender} never sends this message {tally}",
                )
            elif (sent := program.step_at(send).count) != program.step_at(receive).count:
                position, cause = receive, f"its cnt differs from the {sent} of its sender, {send}"
            else:
                continue
            yield Failure("messages", position.rank, position.block, position.step, cause)
            break


def _run(program: Program, chunks_per_message: int, capacity: int | None) -> Execution:
    execution = Execution(program, chunks_per_message, capacity)
    for _ in execution.events():
        pass
    return execution


def _deadlock(program: Program, chunk_bytes: int) -> Iterator[Failure]:
    protocol = program.protocol
    execution = _run(program, protocol.chunks_per_message(chunk_bytes), protocol.messages_in_flight)
    if not execution.unfinished:
        return
    # Follow the waits until they come round: the blocks on the way there are only victims.
    waits: dict[BlockId, str] = {}
    block: BlockId | None = min(execution.unfinished)
    while block in execution.unfinished and block not in waits:
        obstacle = execution.obstacle(block)
        assert obstacle
        waits[block], block = obstacle.reason, obstacle.block
    first, *others = list(itertools.dropwhile(lambda one: one != block, waits)) or list(waits)
    links = [f"waits for {waits[first]}"]
    links += [f"{execution.unfinished[one]} waits for {waits[one]}" for one in others]
    if len(links) > _WAITS_SHOWN:
        links[_WAITS_SHOWN - 1 :] = [f"and so on round {len(links)} blocks"]
    if safe_bytes := largest_safe_chunk(program):
        links.append(
            f"a {protocol.name} FIFO holds {protocol.messages_in_flight} messages, too few for "
            f"buffers above {format_size(safe_bytes * program.chunks)}"
        )
    yield Failure("deadlock", *execution.unfinished[first], "; ".join(links))


def _races(program: Program, events: list[Event]) -> Iterator[Failure]:
    for conflict in find_races(program, events):
        later, earlier = events[conflict.later], events[conflict.earlier]
        mine, theirs = (
            "writes" if accesses(program, event)[1] == conflict.place else "reads"
            for event in (later, earlier)
        )
        _, block, step = earlier.position
        cause = f"it {mine} {conflict.place}, which block {block}, step {step} {theirs}"
        yield Failure("race", *later.position, f"{cause}; nothing orders the two")


class _Meaning(Dataflow[Contents]):
    def __init__(self, program: Program) -> None:
        memories = [contents.initial(program.layout, rank) for rank in range(program.gpus)]
        super().__init__(program, memories)
        self._failures: list[Failure] = []

    def add(self, first: Contents, second: Contents, position: Position) -> Contents:
        return contents.add(first, second)

    def uninitialised(self, place: Place, position: Position) -> Contents:
        cause = f"it reads {place}, which nothing has written"
        self._failures.append(Failure("uninitialised", *position, cause))
        return ()

    def failures(self, events: list[Event]) -> Iterator[Failure]:
        self.run(events)
        yield from self._failures
        for rank, memory in enumerate(self.memories):
            for place, wanted in contents.expected(self.program.layout, rank).items():
                if (found := memory.get(place)) == wanted:
                    continue
                fault = contents.difference(found, wanted)
                if writer := self.writers[rank].get(place):
                    yield Failure("postcondition", *writer, f"the {place} that it leaves {fault}")
                else:
                    cause = f"no step writes {place}, which {fault}"
                    yield Failure("postcondition", rank, None, None, cause)
