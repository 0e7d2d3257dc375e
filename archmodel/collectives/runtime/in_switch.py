"""Collectives through a switch that adds and multicasts. Each rank serves its own chunk."""

from archmodel.collectives.runtime.call import Call, runs, shares
from archmodel.collectives.runtime.kernels import (
    MIN_LANE_BYTES,
    PIECE_BYTES,
    PIECES_IN_FLIGHT,
    block_slots,
)
from archmodel.errors import NotApplicableError
from archmodel.machine import Machine
from archmodel.plan import EVERY_GPU, LOCAL, GpuBuilder, TrafficClass, Wait
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER

IN_SWITCH = "in-switch"
MAX_CHANNELS = 16  # as NCCL


def check_switch(machine: Machine, collective: str, gpus: int) -> None:
    if not machine.switch.reduces:
        raise NotApplicableError(f"{machine.name} has no switch that adds (switch.reduces)")
    if collective not in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER):
        raise NotApplicableError(f"a switch has nothing to add or multicast in {collective}")
    if gpus > (machine.nodes.gpus_per_node or gpus):
        raise NotApplicableError("a switch joins only the GPUs of one node")


def add_in_switch(
    call: Call, collective: str, rank: int, gpu: GpuBuilder, after: Wait | None
) -> Wait:
    """A barrier, one pass over the rank's chunk, and a barrier."""
    source, destination = call.chunk(call.input, rank), call.chunk(call.output, rank)
    sums, multicasts = collective != ALL_GATHER, collective != REDUCE_SCATTER
    launched = call.launched(gpu, after, call.plan.machine.switch.start_ns)
    started = _barrier(call, gpu, "start", launched)
    lanes = shares(source.size_bytes, min(call.channels, MAX_CHANNELS), MIN_LANE_BYTES)
    done = gpu.counter()
    for offset, size_bytes in lanes:
        task = gpu.task(
            call.pool,
            collective,
            traffic_class=TrafficClass.COMMUNICATION,
            after=started,
            done=done,
            slots=block_slots(call, len(lanes)),
            depth=PIECES_IN_FLIGHT,
        )
        task.step()  # the last chunk may be empty
        for run in runs(size_bytes, PIECE_BYTES):
            load = call.access(source.address + offset, run)
            store = call.access(destination.address + offset, run)
            task.step(
                loads=[load._replace(peer=EVERY_GPU if sums else LOCAL)],
                stores=[store._replace(peer=EVERY_GPU if multicasts else LOCAL, sums=1)],
                repeat=run.repeat,
            )
    ended = _barrier(call, gpu, "end", Wait(done, len(lanes)))
    return gpu.host(ended)


def _barrier(call: Call, gpu: GpuBuilder, name: str, after: Wait) -> Wait:
    return gpu.barrier(call.counter(IN_SWITCH, name), call.gpus, after, "launch")
