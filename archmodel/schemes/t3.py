"""T3 (Pati et al., ASPLOS 2024): the GEMM's stores add into memory, a tracker counts them, and a
DMA engine sends each block on when it is complete. No compute unit communicates."""

from archmodel.plan import GpuBuilder, UnitKind, Wait, workgroups_of
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.address_map import Mechanism
from archmodel.schemes.lowering.stream import Stream, barrier
from archmodel.workloads.streaming import streaming_kernel


def scheme(job: Job) -> Waits:
    machine, t3 = job.machine, job.machine.t3
    mechanism = Mechanism(
        tracked=True,
        adds=t3.op_and_store,
        cached=not t3.bypass_cache,
        mover=UnitKind.COPY,
        block_bytes=machine.dma.block,
    )
    algorithm = "direct" if machine.link.topology == "mesh" else "ring"
    stream = Stream(job, mechanism, algorithm, stagger=t3.stagger)
    draft = stream.draft
    start = draft.start
    # An output that an earlier kernel has written is not zero, whatever the machine assumes.
    if (t3.clear_output or job.stage.writer) and t3.op_and_store and job.reduces:
        cleared = [_clear_output(job, gpu, start[gpu.rank]) for gpu in draft.gpus]
        start = barrier(draft, cleared)
    return stream.run(start)


def _clear_output(job: Job, gpu: GpuBuilder, after: Wait | None) -> Wait:
    kernel = streaming_kernel("clear", job.extent.size_bytes, [], [job.extent])
    workgroups = workgroups_of(gpu, kernel, source="clear")
    workgroups.accesses["cached"] = not job.machine.t3.bypass_cache
    return workgroups.add(gpu.host(after, delay_ns=job.machine.compute.launch_ns))
