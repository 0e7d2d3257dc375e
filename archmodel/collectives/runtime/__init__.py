"""Add a collective to a plan.

Every collective is a program. `schedule` binds it to addresses, and `kernels` or `copies` turns it
into tasks; only `in_switch` has no program.
"""

from collections.abc import Sequence
from math import gcd

from archmodel.collectives import library
from archmodel.collectives.chunks import Span
from archmodel.collectives.program import CUSTOM, PROTOCOLS, Program
from archmodel.collectives.runtime.call import Call
from archmodel.collectives.runtime.copies import Copies
from archmodel.collectives.runtime.in_switch import IN_SWITCH, add_in_switch, check_switch
from archmodel.collectives.runtime.kernels import Kernel, Transport
from archmodel.collectives.runtime.schedule import Schedule
from archmodel.errors import NotApplicableError
from archmodel.machine import Machine, usage
from archmodel.plan import Buffer, PlanBuilder, UnitKind, Wait
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER

__all__ = ["IN_SWITCH", "add_collective", "algorithm_for", "is_symmetric", "programs_for"]

_RINGS = "ring", "rails"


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

    output: a second full buffer for what does not run in place. All-gather can use one too.
    part: the offset and size of the bytes, within every chunk, to work on.
    engine: `sm`, `copy`, or `copy-add` for engines that add even if the machine's do not.
    pool: the compute units of its kernels; by default all, ahead of other work.
    """
    usage.note("collective")
    machine, gpus = plan.machine, tuple(range(plan.gpus) if ranks is None else ranks)
    name = collective if isinstance(collective, str) else collective.collective
    algorithm = algorithm or algorithm_for(machine, name, engine, 0 if ranks else plan.gpus)
    in_switch = isinstance(collective, str) and algorithm == IN_SWITCH
    adds = engine == "copy-add" or (engine == "copy" and machine.dma.adds)
    programs = programs_for(machine, collective, len(gpus), algorithm, engine, adds)
    if name != ALL_GATHER and all(p.layout.in_place and p.collective != CUSTOM for p in programs):
        output = None
    elif output is None and name != ALL_GATHER:
        output = _received(plan, buffer, len(gpus))
    pool = plan.pool(UnitKind.COMPUTE, priority=1) if pool is None else pool
    number = plan.parts[0].counter()
    call = Call(plan, gpus, buffer, output or buffer, part, pool, launch, number)

    builders = list(enumerate(call.builders))
    ends = [gpu.host(after[rank] if after else None) for rank, gpu in builders]
    if in_switch and len(gpus) > 1:
        if len(gpus) < plan.gpus:
            raise NotApplicableError("a switch adds over all GPUs, not over a group")
        return [add_in_switch(call, name, rank, gpu, ends[rank]) for rank, gpu in builders]

    for program in programs:
        schedule = Schedule(program, call, aligned=isinstance(collective, str))
        label = name if program.collective == CUSTOM else program.collective
        writer: Kernel | Copies
        if engine == "sm":
            transport = _transport(call, collective, program, algorithm, protocol)
            writer = Kernel(schedule, transport, label)
            if program is programs[0]:
                start_ns = writer.costs.start_ns
                ends = [call.launched(gpu, ends[rank], start_ns) for rank, gpu in builders]
        else:
            writer = Copies(schedule, adds, label)
        ends = [writer.add(rank, gpu, ends[rank]) for rank, gpu in builders]
    return ends


def algorithm_for(machine: Machine, collective: str, engine: str = "sm", gpus: int = 0) -> str:
    """`collective.algorithm` where the collective has it, and else the one that fills the links.

    `gpus` is the size of the whole machine, if all of it takes part.
    """
    chosen, topology = machine.collective.algorithm, machine.link.topology
    gathers_or_sums = collective in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER)
    if chosen != "auto" and (gathers_or_sums or chosen not in (*_RINGS, IN_SWITCH)):
        return chosen
    per_node = machine.nodes.gpus_per_node or gpus
    if gathers_or_sums and engine == "sm" and 1 < per_node < gpus and gpus % per_node == 0:
        return "rails"  # as NCCL: one ring would use one network card of each node
    one_hop = topology == "mesh" or (topology == "switch" and engine != "sm")
    return "ring" if gathers_or_sums and not one_hop else "direct"


def programs_for(
    machine: Machine,
    collective: str | Program,
    gpus: int,
    algorithm: str,
    engine: str = "sm",
    adds: bool = False,
) -> list[Program]:
    """What runs, one after the other."""
    if isinstance(collective, Program):
        collective.require_gpus(gpus)
        if engine != "sm":
            raise NotApplicableError(f"{collective.name} is a program for compute units")
        return [collective]
    if gpus == 1:
        return []
    if algorithm == IN_SWITCH:
        check_switch(machine, collective, gpus)
        return []
    fused = algorithm in _RINGS and engine == "sm" and machine.collective.fuse_all_reduce
    if collective == ALL_REDUCE and algorithm in (*_RINGS, "direct") and not fused:
        halves = REDUCE_SCATTER, ALL_GATHER
        return [programs_for(machine, half, gpus, algorithm, engine, adds)[0] for half in halves]
    if (collective, algorithm) == (REDUCE_SCATTER, "direct") and not adds:
        algorithm = "all-pairs"  # one pass sums all that has arrived
    strides: tuple[int, ...] = (1,)
    if algorithm == "ring" and machine.link.topology == "mesh":
        strides = tuple(stride for stride in range(1, gpus) if gcd(stride, gpus) == 1)
    per_node = machine.nodes.gpus_per_node
    return [library.build(collective, algorithm, gpus, gpus_per_node=per_node, strides=strides)]


def is_symmetric(
    machine: Machine,
    collective: str | Program,
    gpus: int,
    size_bytes: int,
    chunk_bytes: int,
    algorithm: str | None = None,
) -> bool:
    """Whether one GPU can stand for all."""
    name = collective if isinstance(collective, str) else collective.collective
    algorithm = algorithm or algorithm_for(machine, name, gpus=gpus)
    programs = programs_for(machine, collective, gpus, algorithm)
    return size_bytes == gpus * chunk_bytes and all(program.is_symmetric for program in programs)


def _received(plan: PlanBuilder, buffer: Buffer, gpus: int) -> Buffer:
    """Every chunk has its full size, as all-to-all may put a whole one in the last place."""
    size_bytes = max(buffer.size_bytes, gpus * buffer.chunk_bytes)
    return plan.buffer(
        "received", size_bytes, chunk_bytes=buffer.chunk_bytes, watched=buffer.watched
    )


def _transport(
    call: Call, collective: str | Program, program: Program, algorithm: str, protocol: str | None
) -> Transport:
    if isinstance(collective, Program):
        return Transport(PROTOCOLS[protocol] if protocol else program.protocol)
    settings = call.plan.machine.collective
    size_bytes = sum(call.chunk(call.input, rank).size_bytes for rank in range(call.size))
    fused_ring = program.collective == ALL_REDUCE and algorithm in _RINGS
    return Transport(
        PROTOCOLS[protocol or settings.protocol_for(call.size, size_bytes)],
        call.channels,
        direct=settings.direct,
        whole_steps=True,
        forwarding_source=ALL_GATHER if fused_ring else None,
    )
