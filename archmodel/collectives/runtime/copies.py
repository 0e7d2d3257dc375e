"""Run a program on copy engines. Sums are kernels between the copies, unless the engine adds."""

from collections import Counter
from collections.abc import Iterator

from archmodel.collectives.chunks import Span
from archmodel.collectives.program import Kind
from archmodel.collectives.runtime.call import Call, runs, shares
from archmodel.collectives.runtime.schedule import BoundStep, Connection, Move, Schedule
from archmodel.plan import (
    LOCAL,
    Access,
    GpuBuilder,
    Op,
    Signal,
    TaskBuilder,
    TrafficClass,
    UnitKind,
    Wait,
)
from archmodel.plan.software import copy_started, signalled

COPY_PIECE_BYTES = 32 << 10
COPY_PIECES_IN_FLIGHT = 16
SUM_PIECE_BYTES = 8 << 10
SUM_WORKGROUP_BYTES = 128 << 10


def add_sum(
    gpu: GpuBuilder, pool: int, label: str, sums: list[tuple[list[int], int, Span]], after: Wait
) -> Wait:
    """A kernel that, for each entry, adds a span of the arrays it reads into the one it writes."""
    machine, done, workgroups = gpu.plan.machine, gpu.counter(), 0
    for reads, write, (first, size_bytes) in sums:
        for offset in range(first, first + size_bytes, SUM_WORKGROUP_BYTES):
            task = _task(gpu, pool, label, after, done, machine.compute.prefetch_depth)
            workgroups += 1
            share_bytes = min(SUM_WORKGROUP_BYTES, first + size_bytes - offset)
            for at, size, repeat in runs(share_bytes, SUM_PIECE_BYTES):
                piece = Access(0, size, repeat_stride=size, cached=machine.collective.cached)
                loads = [piece._replace(address=address + offset + at) for address in reads]
                store = piece._replace(address=write + offset + at, sums=(1 << len(reads)) - 1)
                task.step(loads=loads, stores=[store], repeat=repeat)
    return Wait(done, workgroups)


def _task(
    gpu: GpuBuilder, pool: int, label: str, after: Wait, done: int, depth: int
) -> TaskBuilder:
    traffic_class = TrafficClass.COMMUNICATION
    return gpu.task(pool, label, traffic_class=traffic_class, after=after, done=done, depth=depth)


class Copies:
    """Each block is a stream of copies. All blocks of a rank share its copy engines."""

    def __init__(self, schedule: Schedule, adds: bool, label: str) -> None:
        self.schedule, self.call, self.label = schedule, schedule.call, label
        self.updated: set[Move] = set()  # what they receive is added to the chunk that they read
        self.staged: dict[Move, int] = {}  # what they receive waits at this offset of the staging
        sums_between_hops, most_staged = False, 0
        for blocks in schedule.operations.values():
            staged = 0
            for operation in (operation for block in blocks for operation in block):
                for move in operation.moves if operation.kind.receives else ():
                    if adds and move.reads and move.write in (None, move.reads[0]):
                        self.updated.add(move)
                    elif move.reads:
                        self.staged[move] = staged * schedule.chunk_bytes
                        staged += 1
                        sums_between_hops |= operation.kind.sends
            most_staged = max(most_staged, staged)
        self.staging = self.call.staging(f"{label} staging", most_staged * schedule.chunk_bytes)
        # In two halves, one travels while the other is summed.
        self.lanes = shares(
            schedule.chunk_bytes, 2 if sums_between_hops else 1, SUM_WORKGROUP_BYTES
        )

    def add(self, rank: int, gpu: GpuBuilder, after: Wait | None) -> Wait:
        """Add one rank's copies and sums. Returns their end."""
        return _RankWriter(self, rank, gpu, gpu.host(after)).write()

    def landing(self, move: Move) -> int:
        """Where the sender puts what this move receives."""
        if move in self.staged:
            return self.staging.address + self.staged[move]
        return move.reads[0] if move.write is None else move.write


class _RankWriter:
    def __init__(self, copies: Copies, rank: int, gpu: GpuBuilder, start: Wait) -> None:
        self.copies, self.rank, self.gpu, self.start = copies, rank, gpu, start
        self.call: Call = copies.call
        self.machine = gpu.plan.machine
        self.blocks = copies.schedule.program.ranks[rank].blocks
        self.messages: Counter[tuple[str, Connection]] = Counter()
        self.streams: dict[int, Wait] = {}  # each block's latest copy

    def write(self) -> Wait:
        ends = []
        for number, operations in enumerate(self.copies.schedule.operations[self.rank]):
            latest = [self.start] * len(self.copies.lanes)
            for operation in operations:
                for lane, before in enumerate(latest):
                    latest[lane] = self._operation(operation, number, lane, before)
            ends += latest
        return self.gpu.host(self.start, *ends)

    def _operation(self, operation: BoundStep, number: int, lane: int, before: Wait) -> Wait:
        kind, gpu = operation.kind, self.gpu
        parts = list(self._parts(operation, lane))
        waits = [before]
        for block, step in operation.after:
            releasing = self.blocks[block].releasing_step(step)
            waits.append(Wait(self._progress(block, lane, releasing)))
        if kind.receives and parts:
            waits.append(self._receive(number, parts))
        done = gpu.host(*waits)
        if parts and (parts[0][0] in self.copies.staged or kind is Kind.REDUCE):
            done = self._sum(parts, done)
        if parts and (kind.sends or kind is Kind.COPY):
            done = self._copy(number, kind, parts, done)
        if operation.signals:
            gpu.signal(done, [Signal(self._progress(number, lane, operation.last_step))])
        return done

    def _parts(self, operation: BoundStep, lane: int) -> Iterator[tuple[Move, Span]]:
        for move in operation.moves:
            part = Span(0, move.size_bytes).part(*self.copies.lanes[lane])
            if part.size_bytes:
                yield move, part

    def _progress(self, block: int, lane: int, step: int | None) -> int:
        return self.call.counter(self.copies.label, f"step {step} of block {block}.{lane}")

    def _next_message(self, end: str, connection: Connection) -> tuple[int, int]:
        """The receiver's counter of landed bytes, and the sender's that lets it add."""
        self.messages[end, connection] += 1
        name = self.copies.label, connection, self.messages[end, connection]
        return self.call.counter(*name, "landed"), self.call.counter(*name, "open")

    def _receive(self, number: int, parts: list[tuple[Move, Span]]) -> Wait:
        block = self.blocks[number]
        landed, opened = self._next_message("in", self.copies.schedule.incoming(self.rank, block))
        if parts[0][0] in self.copies.updated:  # the peer must not add to what is not there yet
            sender = self.call.gpus[block.receive_peer]
            self.gpu.signal(self.gpu.host(self.start), [Signal(opened, sender)])
        return self._known(Wait(landed, sum(part.size_bytes for _, part in parts)))

    def _known(self, copied: Wait) -> Wait:
        return signalled(self.gpu, copied) if self.call.launch else copied

    def _sum(self, parts: list[tuple[Move, Span]], after: Wait) -> Wait:
        sums = []
        for move, span in parts:
            staged = [self.copies.landing(move)] if move in self.copies.staged else []
            sums.append(
                (move.reads + staged, staged[0] if move.write is None else move.write, span)
            )
        launched = self.call.launched(self.gpu, after)
        return add_sum(self.gpu, self.call.pool, self.copies.label, sums, launched)

    def _copy(self, number: int, kind: Kind, parts: list[tuple[Move, Span]], after: Wait) -> Wait:
        call, copies, block, dma = self.call, self.copies, self.blocks[number], self.machine.dma
        waits, landed, peer = [after, self.streams.get(number)], 0, LOCAL
        if kind.sends:
            landed, opened = self._next_message("out", copies.schedule.outgoing(self.rank, block))
            peer = call.gpus[block.send_peer]
            waits += [Wait(opened)] if parts[0][0].receiver in copies.updated else []
        started = copy_started(self.gpu, *waits) if call.launch else self.gpu.host(*waits)
        done = self.gpu.counter()
        pool = call.plan.pool(UnitKind.COPY)
        task = _task(self.gpu, pool, copies.label, started, done, COPY_PIECES_IN_FLIGHT)
        for move, (offset, size_bytes) in parts:
            source = copies.landing(move) if kind.receives else move.reads[0]
            if kind.receives and move.write is not None:
                source = move.write
            for run in runs(size_bytes, min(COPY_PIECE_BYTES, dma.window)):
                stores = []
                if move.receiver:
                    op = Op.UPDATE if move.receiver in copies.updated else Op.WRITE
                    remote = call.access(copies.landing(move.receiver) + offset, run)
                    stores.append(remote._replace(op=op, peer=peer, landed=landed, sums=1))
                if move.write is not None and not kind.receives:
                    stores.append(call.access(move.write + offset, run)._replace(sums=1))
                task.step(
                    loads=[call.access(source + offset, run)], stores=stores, repeat=run.repeat
                )
        self.streams[number] = self._known(Wait(done))
        return Wait(done)
