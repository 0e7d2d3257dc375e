"""Run a program without a clock: only FIFOs and dependencies order its steps.

Which blocks finish does not depend on the order in which they take turns, so one run decides
whether the program can deadlock.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from archmodel.collectives.program import Connection, Position, Program

BlockId = tuple[int, int]  # (rank, block)


class Event(NamedTuple):
    """One message's worth of a step. A step that moves nothing is one event too."""

    position: Position
    part: int
    is_last: bool


class Obstacle(NamedTuple):
    reason: str
    block: BlockId | None  # the block that could remove it


def block_ends(program: Program, sending: bool) -> dict[Connection, list[BlockId]]:
    """The blocks at one end of each connection. A sound program has one."""
    ends = defaultdict(list)
    for rank, share in enumerate(program.ranks):
        for number, block in enumerate(share.blocks):
            if any(step.kind.sends if sending else step.kind.receives for step in block.steps):
                connection = block.outgoing(rank) if sending else block.incoming(rank)
                ends[connection].append((rank, number))
    return dict(ends)


class Execution:
    """`capacity` is the messages that a FIFO holds; None for any number."""

    def __init__(self, program: Program, chunks_per_message: int, capacity: int | None) -> None:
        self._program = program
        self._chunks_per_message = chunks_per_message
        self._capacity = capacity
        self._senders = block_ends(program, sending=True)
        self._receivers = block_ends(program, sending=False)
        self._queued: dict[Connection, int] = defaultdict(int)
        self._published: dict[BlockId, int] = {}
        self._parts_done: dict[BlockId, int] = defaultdict(int)
        self.unfinished = {
            (rank, number): Position(rank, number, 0)
            for rank, share in enumerate(program.ranks)
            for number, block in enumerate(share.blocks)
            if block.steps
        }

    def events(self) -> Iterator[Event]:
        """Until no block can go on. What is then `unfinished` is deadlocked."""
        ready = deque(self.unfinished)
        waiting: dict[BlockId | None, list[BlockId]] = defaultdict(list)
        while ready:
            block = ready.popleft()
            if obstacle := self.obstacle(block):
                waiting[obstacle.block].append(block)
                continue
            yield self._advance(block)
            ready.extend(waiting.pop(block, ()))
            if block in self.unfinished:
                ready.append(block)

    def obstacle(self, block_id: BlockId) -> Obstacle | None:
        position = self.unfinished[block_id]
        rank, block = position.rank, self._program.block_at(position)
        kind, after = block.steps[position.step].kind, block.steps[position.step].after
        if after and self._published.get((rank, after.block), -1) < after.step:
            return Obstacle(f"block {after.block}, step {after.step}", (rank, after.block))
        if kind.receives and not self._queued[block.incoming(rank)]:
            [sender] = self._senders.get(block.incoming(rank), [None])
            return Obstacle(f"a message from rank {block.receive_peer}", sender)
        if kind.sends and self._queued[block.outgoing(rank)] == self._capacity:
            [receiver] = self._receivers.get(block.outgoing(rank), [None])
            return Obstacle(f"room in its FIFO to rank {block.send_peer}", receiver)
        return None

    def _advance(self, block_id: BlockId) -> Event:
        position = self.unfinished[block_id]
        block = self._program.block_at(position)
        step = block.steps[position.step]
        self._queued[block.incoming(position.rank)] -= step.kind.receives
        self._queued[block.outgoing(position.rank)] += step.kind.sends
        part = self._parts_done[block_id]
        is_last = (part + 1) * self._chunks_per_message >= step.count
        self._parts_done[block_id] = 0 if is_last else part + 1
        if is_last:
            if step.signals:
                self._published[block_id] = position.step
            self.unfinished[block_id] = position._replace(step=position.step + 1)
            if position.step + 1 == len(block.steps):
                del self.unfinished[block_id]
        return Event(position, part, is_last)


def chunk_events(program: Program) -> list[Event]:
    """One order in which the program can run, a chunk at a time."""
    return list(Execution(program, 1, None).events())
