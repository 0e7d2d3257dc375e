"""T3 (Pati et al., ASPLOS 2024): the GEMM's stores add into memory, a tracker counts them, and a
DMA engine sends each block on when it is complete. No compute unit communicates."""

from archmodel.plan import GpuBuilder, UnitKind, Wait, workgroups_of
from archmodel.plan.software import launched, meeting
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.address_map import Mechanism
from archmodel.schemes.lowering.routes import DIRECT, RING, best_route
from archmodel.schemes.lowering.stream import Stream
from archmodel.workloads.streaming import streaming_kernel

ALGORITHMS = {"ring": [RING], "switch": [RING, DIRECT], "mesh": [DIRECT]}  # by the topology


def scheme(job: Job) -> Waits:
    machine, t3 = job.machine, job.machine.t3
    route = best_route(job, *ALGORITHMS[machine.link.topology])
    job = job.retiled(route.chunks)
    mechanism = Mechanism(
        tracked=True,
        adds=t3.op_and_store,
        cached=not t3.bypass_cache,
        mover=UnitKind.COPY,
        block_bytes=_block_bytes(job),
    )
    stream = Stream(job, mechanism, route.algorithm, stagger=t3.stagger)
    draft = stream.draft
    start = draft.start
    # An output that an earlier kernel has written is not zero, whatever the machine assumes.
    if (t3.clear_output or job.stage.writer) and t3.op_and_store and job.reduces:
        cleared = [_clear_output(job, gpu, start[gpu.rank]) for gpu in draft.gpus]
        start = meeting(draft.plan, cleared)
    return stream.run(start)


def _block_bytes(job: Job) -> int:
    """Each hop of a ring waits for a whole block. All these waits should cost half a chunk."""
    largest = job.machine.dma.block
    fitting = max(job.chunk_bytes(job.extent.size_bytes) // (2 * job.gpus), 1)
    return min(largest, fitting) if job.machine.t3.shrink_blocks else largest


def _clear_output(job: Job, gpu: GpuBuilder, after: Wait | None) -> Wait:
    kernel = streaming_kernel("clear", job.extent.size_bytes, [], [job.extent])
    workgroups = workgroups_of(gpu, kernel, source="clear")
    workgroups.accesses["cached"] = not job.machine.t3.bypass_cache
    return workgroups.add(launched(gpu, after))
