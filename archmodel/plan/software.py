"""What software pays to drive the GPUs: the host's calls, launches, copies, signals, barriers.

Every scheme takes these from here, so that all pay the same for the same thing.
"""

from collections.abc import Sequence

from archmodel.machine import usage
from archmodel.plan.builder import GpuBuilder, PlanBuilder
from archmodel.plan.tables import UnitKind, Wait


def host_call(gpu: GpuBuilder, call_ns: float) -> Wait | None:
    """The host thread queues one more operation. Returns what that operation must wait for.

    A thread that runs ahead holds up no operation, but the run cannot end before its last call.
    """
    if not call_ns:
        return None
    gpu.last_call = gpu.host(gpu.last_call, delay_ns=call_ns, phase="call")
    return None if gpu.plan.machine.host.runs_ahead else gpu.last_call


def launched(gpu: GpuBuilder, *after: Wait | None, start_ns: float = 0) -> Wait:
    """The moment at which a kernel's first workgroup can start."""
    machine = gpu.plan.machine
    call = host_call(gpu, machine.host.call_ns)
    return gpu.host(*after, call, delay_ns=machine.compute.launch_ns + start_ns)


def copy_started(gpu: GpuBuilder, *after: Wait | None) -> Wait:
    """The moment at which a queued copy starts. They start one at a time, in any stream."""
    machine, done = gpu.plan.machine, gpu.counter()
    ready = gpu.host(*after, host_call(gpu, machine.host.call_ns))
    start = gpu.task(gpu.plan.pool(UnitKind.PROXY), "host", phase="launch", after=ready, done=done)
    start.step(delay_ns=machine.dma.start_ns)
    return Wait(done)


def signalled(gpu: GpuBuilder, copied: Wait) -> Wait:
    """The moment at which other work knows that a queued copy has landed."""
    usage.note("signals")
    signal_ns = gpu.plan.machine.host.signal_ns
    return gpu.host(copied, delay_ns=signal_ns, phase="signal") if signal_ns else copied


def meeting(plan: PlanBuilder, after: Sequence[Wait | None]) -> list[Wait]:
    """Each GPU tells all the others that it has come this far, and waits to hear the same."""
    heard, ranks = plan.parts[0].counter(), range(plan.gpus)
    return [gpu.barrier(heard, ranks, wait) for gpu, wait in zip(plan.parts, after, strict=True)]


def barrier(
    plan: PlanBuilder, after: Sequence[Wait | None], *, launch: bool = True
) -> Sequence[Wait | None]:
    """The barrier that guards buffers which peers read or write: a kernel of its own, or a part
    of one that runs anyway. A machine that states no `host.barrier_ns` leaves these out."""
    usage.note("barriers")
    barrier_ns = plan.machine.host.barrier_ns
    if barrier_ns is None:
        return after
    fenced = [
        gpu.host(launched(gpu, wait) if launch else wait, delay_ns=barrier_ns, phase="barrier")
        for gpu, wait in zip(plan.parts, after, strict=True)
    ]
    return meeting(plan, fenced)
