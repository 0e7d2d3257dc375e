"""Run a program as one kernel: thread blocks on compute units, joined by FIFOs.

A block loops over tiles of a chunk, and for each tile over its steps. A step is cut into messages,
which take FIFO slots; a message into slices, each with its own handshake; and a slice into pieces,
which flow through the block's pipeline.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from archmodel.collectives.chunks import Span, chunk_size
from archmodel.collectives.program import Block, Dependency, Protocol
from archmodel.collectives.runtime.blocks import (
    MIN_LANE_BYTES,
    PIECE_BYTES,
    PIECES_IN_FLIGHT,
    ThreadBlocks,
    moving_ns,
)
from archmodel.collectives.runtime.call import Run, runs, shares
from archmodel.collectives.runtime.schedule import BoundStep, Connection, Move, Schedule
from archmodel.collectives.runtime.transport import Transport
from archmodel.plan import (
    LOCAL,
    NONE,
    Access,
    GpuBuilder,
    Signal,
    TaskBuilder,
    UnitKind,
    Wait,
)

# Under LL each wavefront passes its data on alone. Large pieces would add their length to each hop.
LL_PIECE_BYTES, LL_PIECES_IN_FLIGHT = 2 << 10, 16
MIN_SLICE_BYTES = 32 << 10


class Segment(NamedTuple):
    """Bytes of one move that travel in one slice."""

    move: Move
    offset: int  # in the move's chunk
    size_bytes: int
    message_offset: int


def slice_bytes(protocol: Protocol, message_bytes: int) -> int:
    """Under Simple, half of a message that takes several slots, in whole lines."""
    if protocol.slots_per_message == 1:
        return message_bytes
    return max(chunk_size(message_bytes, 2, 128), MIN_SLICE_BYTES)


def has_flags(protocol: Protocol) -> bool:
    """Whether the data carries its own flags, so that no fence is needed."""
    return protocol.line_payload_bytes < protocol.line_bytes


class Kernel:
    def __init__(self, schedule: Schedule, transport: Transport, label: str) -> None:
        self.schedule, self.transport, self.label = schedule, transport, label
        self.call, program, protocol = schedule.call, schedule.program, transport.protocol
        self.machine = self.call.plan.machine
        self.costs, self.start_ns = transport.costs, transport.costs.start_ns
        self.blocks = max(1, *(len(self._thread_blocks(rank)) for rank in schedule.operations))
        wire_bytes, self.depth = PIECE_BYTES, PIECES_IN_FLIGHT
        if protocol.name == "LL":
            wire_bytes, self.depth = LL_PIECE_BYTES, LL_PIECES_IN_FLIGHT
        self.piece_bytes = wire_bytes * protocol.line_payload_bytes // protocol.line_bytes
        # A lane has at least one piece to move.
        lanes = min(transport.channels // self.blocks, schedule.chunk_bytes // self.piece_bytes)
        self.lanes = shares(schedule.chunk_bytes, lanes, MIN_LANE_BYTES)
        if (pass_bytes := self.machine.collective.pass_size) and not has_flags(protocol):
            self.piece_bytes, self.depth = pass_bytes // (2 if transport.split_blocks else 1), 1

        most_chunks = (
            max((step.count for _, step in program.steps(program.distinct_ranks)), default=1) or 1
        )
        self.tile_bytes = protocol.tile_bytes
        if transport.whole_steps:
            self.tile_bytes = max(self.tile_bytes // most_chunks // 128, 1) * 128
        self.tile_bytes = max(1, min(self.tile_bytes, max(size for _, size in self.lanes)))
        self.chunks_per_message = min(protocol.chunks_per_message(self.tile_bytes), most_chunks)
        self.payload_bytes = chunk_size(self.chunks_per_message * self.tile_bytes, 1, 256)
        self.slot_bytes = self.payload_bytes + chunk_size(
            self.flag_bytes(self.payload_bytes), 1, 256
        )

        connections = {
            schedule.incoming(rank, block)
            for rank in schedule.operations
            for block in program.ranks[rank].blocks
        }
        self._connections = {name: index for index, name in enumerate(sorted(connections))}
        self._fifo_bytes = protocol.messages_in_flight * self.slot_bytes
        size_bytes = len(connections) * len(self.lanes) * self._fifo_bytes
        self._fifos = self.call.staging(f"{label} FIFOs", size_bytes)

    def _thread_blocks(self, rank: int) -> list[list[int]]:
        """The numbers of the program's blocks that each thread block of a lane runs."""
        blocks, transport = self.schedule.program.ranks[rank].blocks, self.transport
        if not transport.split_blocks:
            return [[number] for number in range(len(blocks))]
        groups: dict[int, list[int]] = {}
        for number, block in enumerate(blocks):
            groups.setdefault(block.channel % transport.channels, []).append(number)
        return list(groups.values())

    def add(self, rank: int, gpu: GpuBuilder, after: Wait) -> Wait:
        """Add one rank's blocks. Returns their end."""
        blocks = ThreadBlocks(self.call, gpu, self.label, after, self.blocks * len(self.lanes))
        program = self.schedule.program.ranks[rank].blocks
        for lane in range(len(self.lanes)):
            for numbers in self._thread_blocks(rank):
                # Half of a channel's threads send, or sum upwards; the others work the other way.
                parts = min(len(numbers), 2 * len({program[number].channel for number in numbers}))
                for number, task in zip(numbers, blocks.add(self.depth, len(numbers)), strict=True):
                    _BlockWriter(self, task, rank, number, lane, parts).write()
        return blocks.close()

    def flag_bytes(self, payload_bytes: int) -> int:
        protocol = self.transport.protocol
        lines = -(-payload_bytes // protocol.line_payload_bytes)
        return lines * (protocol.line_bytes - protocol.line_payload_bytes)

    def fifo(self, connection: Connection, lane: int, rank: int, peer: int) -> "_Fifo":
        index = self._connections.get(connection, 0) * len(self.lanes) + lane
        gpus, per_node = self.call.gpus, self.machine.nodes.gpus_per_node or self.call.plan.gpus
        proxied = gpus[rank] // per_node != gpus[peer] // per_node
        counted = proxied or not has_flags(self.transport.protocol)
        pulled = self.machine.collective.pull and counted and not proxied
        name = (
            f"{self.label} FIFO on channel {connection.channel}.{lane} from rank +{connection[1]}"
        )
        fifos = self._fifos
        if proxied:  # it is never pulled, and must not share its memory with one that is
            fifos = self.call.staging(f"{self.label} network FIFOs", fifos.size_bytes)
        address = fifos.address + index * self._fifo_bytes
        return _Fifo(self, name, address, gpus[peer], pulled, proxied, counted)


@dataclass
class _Fifo:
    """One end of a connection. Both ends count alike, and so name the same counters."""

    kernel: Kernel
    name: str
    address: int
    peer: int
    pulled: bool  # it lies at the sender
    proxied: bool  # it joins two nodes, so the host's proxy thread posts each slice
    counted: bool  # the receiver waits for a counter of slices, not only for flags
    messages: int = 0  # that took a slot
    slices: int = 0
    runs: int = 0

    @property
    def slot(self) -> int:
        depth = self.kernel.transport.protocol.messages_in_flight
        return self.address + self.messages % depth * self.kernel.slot_bytes

    def counter(self, purpose: str) -> int:
        return self.kernel.call.counter(self.name, purpose)

    def room(self) -> list[Wait]:
        needed = self.messages + 1 - self.kernel.transport.protocol.messages_in_flight
        return [Wait(self.counter("room"), needed)] if needed > 0 else []

    def announce(self, gpu: GpuBuilder) -> Signal:
        """What the sender raises behind its next slice."""
        arrived = Signal(self.counter("slices"), self.peer)
        if not self.proxied:
            return arrived
        self.slices += 1
        written = Wait(self.counter("written"), self.slices)
        post = gpu.task(
            gpu.plan.pool(UnitKind.PROXY), "host", phase=self.kernel.label, after=written
        )
        post.step(delay_ns=self.kernel.machine.nodes.post_ns, signals=[arrived])
        return Signal(written.counter)

    def flags(self, run: Run) -> int:
        """The first of a counter for each piece of the next run, which rises as the piece lands."""
        self.runs += 1
        return self.kernel.call.counter(self.name, "flags", self.runs, run, count=run.repeat)

    def accesses(self, offset: int, run: Run, peer: int) -> list[Access]:
        """The data of a run, then its flags."""
        kernel = self.kernel
        data = kernel.call.access(self.slot + offset, run)._replace(peer=peer)
        flag_bytes = kernel.flag_bytes(run.piece_bytes)
        address = self.slot + kernel.payload_bytes + kernel.flag_bytes(offset + run.offset)
        flags = data._replace(
            address=address, row_bytes=flag_bytes, repeat_stride=flag_bytes, overhead=True
        )
        return [data, flags] if flag_bytes else [data]


class _BlockWriter:
    def __init__(
        self, kernel: Kernel, task: TaskBuilder, rank: int, number: int, lane: int, parts: int
    ) -> None:
        self.parts = parts  # of its thread block, which share the unit's rate
        self.busy_parts = parts
        self.kernel, self.task, self.rank, self.number, self.lane = kernel, task, rank, number, lane
        schedule, self.call, self.protocol = kernel.schedule, kernel.call, kernel.transport.protocol
        self.blocks: Sequence[Block] = schedule.program.ranks[rank].blocks
        block = self.blocks[number]
        self.incoming = kernel.fifo(schedule.incoming(rank, block), lane, rank, block.receive_peer)
        self.outgoing = kernel.fifo(schedule.outgoing(rank, block), lane, rank, block.send_peer)
        self.flagged = has_flags(self.protocol)
        self.unlanded: set[int] = set()  # chunks that it has stored to since it last waited

    def write(self) -> None:
        kernel, lane = self.kernel, self.kernel.lanes[self.lane]
        block, offsets = self.blocks[self.number], range(0, lane.size_bytes, kernel.tile_bytes)
        for index, offset in enumerate(offsets):
            # Receivers have nothing to do until a first tile is sent, nor senders after their last.
            leads = block.receive_peer < 0 and offset == offsets[0]
            trails = block.send_peer < 0 and offset == offsets[-1]
            self.busy_parts = -(-self.parts // 2) if leads or trails else self.parts
            self.unlanded.clear()
            for operation in kernel.schedule.operations[self.rank][self.number]:
                self._operation(operation, index, lane.part(offset, kernel.tile_bytes))

    def _operation(self, operation: BoundStep, tile_index: int, tile: Span) -> None:
        moves, per_message = operation.moves, self.kernel.chunks_per_message
        waits = [self._dependency(dependency, tile_index) for dependency in operation.after]
        hazard = any(at in self.unlanded for move in moves for at in (*move.reads, move.write))
        if waits or hazard:
            self.task.step(waits=waits, sync=hazard)
        if hazard:
            self.unlanded.clear()
        self.unlanded.update(move.write for move in moves if move.write is not None)
        for first in range(0, len(moves), per_message):
            self._message(operation, moves[first : first + per_message], tile)
        if operation.signals:
            progress = Signal(self._progress(self.number))
            self.task.step(signals=[progress], fence=bool(self.unlanded))

    def _progress(self, block: int) -> int:
        return self.call.counter(self.kernel.label, f"progress of block {block}.{self.lane}")

    def _dependency(self, dependency: Dependency, tile_index: int) -> Wait:
        """A block's progress counts its signalling steps, over all tiles."""
        flags = [step.signals for step in self.blocks[dependency.block].steps]
        level = tile_index * sum(flags) + sum(flags[: dependency.step]) + 1
        return Wait(self._progress(dependency.block), level)

    def _is_direct(self, receiver: Move | None) -> bool:
        if not self.kernel.transport.direct or self.flagged:
            return False
        return receiver is not None and not receiver.reads

    def _message(self, operation: BoundStep, moves: list[Move], tile: Span) -> None:
        kind, incoming, outgoing = operation.kind, self.incoming, self.outgoing
        staged_in = kind.receives and not self._is_direct(moves[0])
        staged_out = kind.sends and not self._is_direct(moves[0].receiver)
        slices = list(self._slices(moves, tile))
        for segments in slices:
            waits = outgoing.room() if staged_out and segments is slices[0] else []
            signals = []
            if kind.receives and incoming.counted:
                incoming.slices += 1
                waits.append(Wait(incoming.counter("slices"), incoming.slices))
            self._slice(operation, segments, waits, staged_in, staged_out)
            if kind.sends and outgoing.counted:
                signals.append(outgoing.announce(self.task.gpu))
            if staged_in and segments is slices[-1]:
                signals.append(Signal(incoming.counter("room"), incoming.peer))
            if signals:
                self.task.step(signals=signals, fence=kind.sends and not self.flagged)
        if len(slices) == 1 and self.protocol.slots_per_message > 1 and self.kernel.costs.step_ns:
            self.task.step(delay_ns=self.kernel.costs.step_ns)  # an empty slice has its handshake
        incoming.messages += bool(slices and staged_in)
        outgoing.messages += bool(slices and staged_out)

    def _slices(self, moves: list[Move], tile: Span) -> Iterator[list[Segment]]:
        sizes = [Span(0, move.size_bytes).part(*tile).size_bytes for move in moves]
        *starts, message_bytes = accumulate(sizes, initial=0)
        length = slice_bytes(self.protocol, message_bytes)
        for first in range(0, message_bytes, length or 1):
            segments = []
            for move, start, size_bytes in zip(moves, starts, sizes, strict=True):
                low, high = max(start, first), min(start + size_bytes, first + length)
                if low < high:
                    segments.append(Segment(move, tile.address + low - start, high - low, low))
            yield segments

    def _slice(
        self,
        operation: BoundStep,
        segments: list[Segment],
        waits: list[Wait],
        staged_in: bool,
        staged_out: bool,
    ) -> None:
        kernel, kind = self.kernel, operation.kind
        work = [(s, run) for s in segments for run in runs(s.size_bytes, kernel.piece_bytes)]
        forwarding = kernel.transport.forwarding_source
        only_forwards = forwarding and kind.receives and not kind.reads_source
        source = self.call.plan.source(forwarding or "") if only_forwards else NONE
        for index, (segment, run) in enumerate(work):
            loads = self._loads(segment, run, kind.receives, staged_in)
            stores = self._stores(segment, run, kind.receives and not staged_in, staged_out)
            polls = []
            if kind.receives and self.flagged:
                polls.append(Wait(self.incoming.flags(run), run.piece_bytes, counter_stride=1))
            if index == 0:
                if polls:
                    self._prefetch(segment)
                self.task.step(waits=waits + polls, delay_ns=kernel.costs.step_ns)
            if not stores:
                continue
            sums = sum(1 << bit for bit, load in enumerate(loads) if not load.overhead)
            self.task.step(
                waits=polls,
                loads=loads if source == NONE else [load._replace(source=source) for load in loads],
                delay_ns=self.busy_parts
                * moving_ns(self.call, kernel.costs.unit_gb_per_s, loads, stores),
                stores=[s._replace(sums=0 if s.overhead else sums, source=source) for s in stores],
                repeat=run.repeat,
            )

    def _prefetch(self, segment: Segment) -> None:
        """A block asks for its own data before it polls for the peer's."""
        size_bytes = min(segment.size_bytes, self.kernel.depth * self.kernel.piece_bytes)
        if segment.move.reads and self.kernel.machine.collective.cached:
            starts = [address + segment.offset for address in segment.move.reads]
            self.task.step(loads=[Access(start, size_bytes, overhead=True) for start in starts])

    def _loads(self, segment: Segment, run: Run, receives: bool, staged: bool) -> list[Access]:
        move, fifo = segment.move, self.incoming
        addresses = move.reads
        if receives and not staged and move.write is not None:
            addresses = [move.write]  # the sender has put it there
        loads = [self.call.access(address + segment.offset, run) for address in addresses]
        if staged:
            loads += fifo.accesses(segment.message_offset, run, fifo.peer if fifo.pulled else LOCAL)
        return loads

    def _stores(self, segment: Segment, run: Run, in_place: bool, staged: bool) -> list[Access]:
        move, fifo, stores = segment.move, self.outgoing, []
        if staged:
            stores = fifo.accesses(segment.message_offset, run, LOCAL if fifo.pulled else fifo.peer)
            if self.flagged:
                stores[0] = stores[0]._replace(landed=fifo.flags(run), landed_stride=1)
        elif move.receiver and move.receiver.write is not None:
            remote = self.call.access(move.receiver.write + segment.offset, run)
            stores.append(remote._replace(peer=fifo.peer))
        if move.write is not None and not in_place:
            stores.append(self.call.access(move.write + segment.offset, run))
        return stores
