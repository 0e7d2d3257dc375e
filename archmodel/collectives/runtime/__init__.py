"""Add a collective to a plan.

`choice` picks what the library would run. That is a program: `schedule` binds it to addresses, and
`kernels` or `copies` turns it into tasks. Only `in_switch` has no program.
"""

from collections.abc import Sequence
from dataclasses import replace

from archmodel.collectives.chunks import Span
from archmodel.collectives.program import CUSTOM, PROTOCOLS, Program
from archmodel.collectives.runtime.call import Call
from archmodel.collectives.runtime.choice import algorithm_for, choose, is_symmetric, programs_for
from archmodel.collectives.runtime.copies import Copies
from archmodel.collectives.runtime.in_switch import IN_SWITCH, SwitchKernel
from archmodel.collectives.runtime.kernels import Kernel
from archmodel.collectives.runtime.schedule import Schedule
from archmodel.collectives.runtime.transport import built_in, interpreted
from archmodel.plan import Buffer, PlanBuilder, UnitKind, Wait
from archmodel.trace.model import ALL_GATHER

__all__ = ["IN_SWITCH", "add_collective", "algorithm_for", "choose", "is_symmetric", "programs_for"]


def add_collective(
    plan: PlanBuilder,
    collective: str | Program,
    buffer: Buffer,
    after: Sequence[Wait | None] | None = None,
    *,
    output: Buffer | None = None,
    ranks: Sequence[int] | None = None,
    part: Span | None = None,
    engine: str = "sm",
    algorithm: str | None = None,
    protocol: str | None = None,
    pool: int | None = None,
    launch: bool = True,
) -> list[Wait]:
    """Run a built-in collective, or a program, on a full buffer that has a chunk for each rank.

    `after` and the result have one entry for each of `ranks`, by default for each of `plan.parts`.

    output: a second full buffer for what does not run in place. An all-gather, and any built-in
        collective on compute units, can use one too.
    part: the offset and size of the bytes, within every chunk, to work on.
    engine: `sm`, `copy`, or `copy-add` for engines that add even if the machine's do not.
    pool: the compute units of its kernels; by default all, ahead of other work.
    launch: whether it pays the launch and the library's start-up; not if its kernel is resident.

    What is not named is chosen for the size of this call, as the machine's library would.
    """
    machine, gpus = plan.machine, tuple(range(plan.gpus) if ranks is None else ranks)
    is_built_in = isinstance(collective, str)
    name = collective if isinstance(collective, str) else collective.collective
    pool = plan.pool(UnitKind.COMPUTE, priority=1) if pool is None else pool
    call = Call(plan, gpus, buffer, buffer, part, pool, launch, plan.parts[0].counter())
    choice = choose(
        machine,
        name,
        len(gpus),
        call.size_bytes,
        engine=engine,
        algorithm=algorithm,
        protocol=protocol,
        group=len(gpus) < plan.gpus,
    )
    adds = engine == "copy-add" or (engine == "copy" and machine.dma.adds)
    programs = programs_for(machine, collective, len(gpus), choice.algorithm, engine, adds)
    if name != ALL_GATHER and not all(p.layout.in_place and name != CUSTOM for p in programs):
        call = replace(call, output=output or _received(plan, buffer, len(gpus)))
    elif output and (name == ALL_GATHER or (is_built_in and engine == "sm")):
        call = replace(call, output=output)

    writers: list[Kernel | SwitchKernel | Copies] = []
    if is_built_in and choice.algorithm == IN_SWITCH and len(gpus) > 1:
        writers.append(SwitchKernel(call, name, choice.channels))
    for program in programs:
        # The second half of an all-reduce finds its input where the first has left it.
        own = replace(call, input=call.output) if writers else call
        schedule = Schedule(program, own, aligned=is_built_in)
        label = name if program.collective == CUSTOM else program.collective
        if engine != "sm":
            writers.append(Copies(schedule, adds, label))
        elif is_built_in:
            writers.append(Kernel(schedule, built_in(own, program, choice), label))
        else:
            chosen = PROTOCOLS[protocol] if protocol else program.protocol
            writers.append(Kernel(schedule, interpreted(machine, chosen), label))

    builders = list(enumerate(call.builders))
    ends = [gpu.host(after[rank] if after else None) for rank, gpu in builders]
    if writers and not isinstance(first := writers[0], Copies):
        ends = [call.launched(gpu, ends[rank], first.start_ns) for rank, gpu in builders]
    for writer in writers:
        ends = [writer.add(rank, gpu, ends[rank]) for rank, gpu in builders]
    return ends


def _received(plan: PlanBuilder, buffer: Buffer, gpus: int) -> Buffer:
    """Every chunk has its full size, as all-to-all may put a whole one in the last place."""
    size_bytes = max(buffer.size_bytes, gpus * buffer.chunk_bytes)
    return plan.buffer(
        "received", size_bytes, chunk_bytes=buffer.chunk_bytes, watched=buffer.watched
    )
