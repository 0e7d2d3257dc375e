"""Kernel fusion, as in Flux and CoCoNet: the GEMM's epilogue sends each tile to its owner, where
compute units add it. Before a GEMM, the host queues one copy for each shard, and workgroups watch
its flag."""

from archmodel.machine import usage
from archmodel.plan import UnitKind
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.address_map import Mechanism
from archmodel.schemes.lowering.routes import DIRECT, RING, best_route
from archmodel.schemes.lowering.stream import Stream


def scheme(job: Job) -> Waits:
    machine = job.machine
    if job.reduces:
        usage.note("owner sums")
    mechanism = Mechanism(
        tracked=False,
        adds=False,
        cached=machine.collective.cached,
        mover=UnitKind.COPY if job.gathers else UnitKind.COMPUTE,
        block_bytes=job.cut_bytes if job.gathers else machine.fused.block,
        queued=job.gathers,
        sum_kernel=machine.fused.sum_kernel,
    )
    # Where shards share a link, a ring delivers them one after another, so work starts sooner.
    in_turn = job.gathers and machine.link.topology != "mesh"
    route = best_route(job, RING if in_turn else DIRECT)
    stream = Stream(job.retiled(route.chunks), mechanism, route.algorithm)
    return stream.run(stream.draft.start)
