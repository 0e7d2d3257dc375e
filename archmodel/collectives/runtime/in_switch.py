"""Collectives through a switch that adds and multicasts. Each rank serves its own chunk.

The switch reaches only memory that is registered with it. A multimem kernel works on such buffers
directly. NCCL copies the caller's data into buffers of its own, and the result out of them.
"""

from archmodel.collectives.chunks import Span
from archmodel.collectives.runtime.blocks import (
    MIN_LANE_BYTES,
    PIECE_BYTES,
    PIECES_IN_FLIGHT,
    ThreadBlocks,
    moving_ns,
)
from archmodel.collectives.runtime.call import Call, runs, shares
from archmodel.errors import NotApplicableError
from archmodel.machine import Machine
from archmodel.machine.collective import MULTIMEM
from archmodel.plan import EVERY_GPU, LOCAL, Buffer, GpuBuilder, Signal, TaskBuilder, Wait
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER

IN_SWITCH = "in-switch"
COPIERS = 2  # equal parts of a block's threads: one copies in, and one out
SERVING_PIECE_BYTES = 5 * 32 * 16  # five wavefronts serve the switch, with 16 bytes a thread
SLOTS = 8  # of NCCL's buffers, for each channel and rank
# NCCL's step: the first of these whose lane is long enough, as (least lane, step).
STEP_BYTES = ((8 << 20, 128 << 10), (512 << 10, 64 << 10), (64 << 10, 32 << 10), (0, 16 << 10))


def check_switch(machine: Machine, collective: str, gpus: int) -> None:
    if not machine.switch.reduces:
        raise NotApplicableError(f"{machine.name} has no switch that adds (switch.reduces)")
    if collective not in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER):
        raise NotApplicableError(f"a switch has nothing to add or multicast in {collective}")
    if gpus > (machine.nodes.gpus_per_node or gpus):
        raise NotApplicableError("a switch joins only the GPUs of one node")


class SwitchKernel:
    def __init__(self, call: Call, collective: str, channels: int) -> None:
        if call.size < call.plan.gpus:
            raise NotApplicableError("a switch adds over all GPUs, not over a group")
        self.call, self.label, self.channels = call, collective, min(channels, call.units)
        self.sums, self.multicasts = collective != ALL_GATHER, collective != REDUCE_SCATTER
        machine = call.plan.machine
        self.settings = settings = machine.collective
        self.is_multimem = settings.library == MULTIMEM
        own = settings.multimem if self.is_multimem else settings.in_switch
        starts_ns = machine.switch.start_ns, own.start_ns
        stated = [start_ns for start_ns in starts_ns if start_ns is not None]
        self.start_ns = stated[0] if stated else settings.costs("Simple").start_ns

    def add(self, rank: int, gpu: GpuBuilder, after: Wait) -> Wait:
        """Add one rank's blocks. Returns their end."""
        if self.is_multimem or self.settings.direct:
            return self._add_direct(rank, gpu, after)
        lanes = shares(
            self.call.chunk(self.call.input, 0).size_bytes, self.channels, MIN_LANE_BYTES
        )
        blocks = ThreadBlocks(self.call, gpu, self.label, after, len(lanes))
        for number in range(len(lanes)):
            _StagedLane(self, rank, lanes, number).write(blocks)
        return blocks.close()

    def _add_direct(self, rank: int, gpu: GpuBuilder, after: Wait) -> Wait:
        """A barrier, one pass over the rank's chunk, and a barrier."""
        call, piece_bytes = self.call, PIECE_BYTES
        if self.is_multimem:
            piece_bytes = self.settings.multimem.in_flight // PIECES_IN_FLIGHT
        source, destination = call.chunk(call.input, rank), call.chunk(call.output, rank)
        lanes = shares(source.size_bytes, self.channels, MIN_LANE_BYTES)
        blocks = ThreadBlocks(call, gpu, self.label, self._barrier(gpu, "start", after), len(lanes))
        for lane in lanes:
            [task] = blocks.add(PIECES_IN_FLIGHT)
            self.through_switch(task, source.part(*lane), destination.part(*lane), piece_bytes)
        return gpu.host(self._barrier(gpu, "end", blocks.close()))

    def _barrier(self, gpu: GpuBuilder, name: str, after: Wait) -> Wait:
        return gpu.barrier(self.call.counter(IN_SWITCH, name), self.call.gpus, after, "launch")

    def through_switch(
        self, task: TaskBuilder, source: Span, target: Span, piece_bytes: int
    ) -> None:
        for run in runs(min(source.size_bytes, target.size_bytes), piece_bytes):
            load = self.call.access(source.address, run)
            store = self.call.access(target.address, run)
            task.step(
                loads=[load._replace(peer=EVERY_GPU if self.sums else LOCAL)],
                stores=[store._replace(peer=EVERY_GPU if self.multicasts else LOCAL, sums=1)],
                repeat=run.repeat,
            )


class _StagedLane:
    """One of NCCL's thread blocks. Its three parts are a pipeline: one copies a step of every chunk
    in, one sends its own chunk's step through the switch, and one copies every chunk's step out."""

    def __init__(self, kernel: SwitchKernel, rank: int, lanes: list[Span], number: int) -> None:
        self.kernel, self.call, self.rank, self.number = kernel, kernel.call, rank, number
        self.lane, self.step_ns = lanes[number], kernel.settings.costs("Simple").step_ns
        self.unit_gb_per_s = kernel.settings.in_switch.unit_gb_per_s
        longest = max(lane.size_bytes for lane in lanes)
        step_bytes = next(step for least, step in STEP_BYTES if longest >= least)
        self.step_bytes = max(min(step_bytes, longest), 1)
        self.slots = min(SLOTS, max(-(-longest // self.step_bytes), 1))
        self.chunk_bytes = len(lanes) * self.slots * self.step_bytes

    def write(self, blocks: ThreadBlocks) -> None:
        call, sums, multicasts = self.call, self.kernel.sums, self.kernel.multicasts
        middle, *copiers = blocks.add(PIECES_IN_FLIGHT, parts=1 + sums + multicasts)
        for step in range(-(-self.lane.size_bytes // self.step_bytes)):
            source = self._in_buffer(call.input, self.rank, step)
            target = self._in_buffer(call.output, self.rank, step)
            waits = []
            if sums:
                self._copy(copiers[0], step, inwards=True)
                source = self._in_slot("input", self.rank, step).part(0, source.size_bytes)
                waits += self._all_have("copied in", step)
            if multicasts:
                self._copy(copiers[-1], step, inwards=False)
                target = self._in_slot("output", self.rank, step)
                waits += self._all_have("copied out", step - self.slots)
            middle.step(waits=waits, delay_ns=self.step_ns)
            self.kernel.through_switch(middle, source, target, SERVING_PIECE_BYTES)
            self._announce(middle, "served", step)

    def _copy(self, task: TaskBuilder, step: int, *, inwards: bool) -> None:
        call, served = self.call, step - self.slots if inwards else step
        task.step(waits=self._all_have("served", served), delay_ns=self.step_ns)
        for distance in range(call.size):
            owner = (self.rank + distance) % call.size
            data = self._in_buffer(call.input if inwards else call.output, owner, step)
            slot = self._in_slot("input" if inwards else "output", owner, step)
            source, target = (data, slot) if inwards else (slot, data)
            for run in runs(data.size_bytes, PIECE_BYTES):
                load = call.access(source.address, run)
                store = call.access(target.address, run)._replace(sums=1)
                delay_ns = COPIERS * moving_ns(call, self.unit_gb_per_s, [load], [store])
                task.step(loads=[load], delay_ns=delay_ns, stores=[store], repeat=run.repeat)
        self._announce(task, "copied in" if inwards else "copied out", step)

    def _in_buffer(self, buffer: Buffer, owner: int, step: int) -> Span:
        lane = self.call.chunk(buffer, owner).part(*self.lane)
        return lane.part(step * self.step_bytes, self.step_bytes)

    def _in_slot(self, name: str, owner: int, step: int) -> Span:
        size_bytes = self.call.size * self.chunk_bytes
        slots = self.call.staging(f"registered {name}", size_bytes, self.chunk_bytes)
        offset = (self.number * self.slots + step % self.slots) * self.step_bytes
        return Span(slots.address + owner * self.chunk_bytes + offset, self.step_bytes)

    def _counter(self, event: str, step: int) -> int:
        return self.call.counter(IN_SWITCH, f"slot {self.number}.{step % self.slots} {event}")

    def _all_have(self, event: str, step: int) -> list[Wait]:
        level = (step // self.slots + 1) * self.call.size
        return [Wait(self._counter(event, step), level)] if step >= 0 else []

    def _announce(self, task: TaskBuilder, event: str, step: int) -> None:
        task.step(signals=[Signal(self._counter(event, step), EVERY_GPU)], fence=True)
