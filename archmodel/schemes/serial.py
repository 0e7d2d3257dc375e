"""The baseline: the kernel and the collective, one after the other."""

from archmodel.plan import Plan, PlanBuilder, launch
from archmodel.schemes.draft import Draft, launch_all
from archmodel.schemes.job import Job


def plan(job: Job, algorithm: str | None = None) -> Plan:
    draft = Draft(job, algorithm=algorithm)
    after = draft.start
    if job.gathers:
        after = draft.collective(after)
    after = [launch(gpu, job.kernel, after[gpu.rank]) for gpu in draft.gpus]
    if not job.gathers:
        after = draft.collective(after)
    return draft.finish(after)


def kernels_alone(job: Job) -> Plan:
    builder = PlanBuilder(job.machine, job.gpus, symmetric=not job.all_gpus)
    builder.reserve(job.trace.end_address)
    is_gemm = any(kernel.gemm or kernel.input or kernel.output for kernel in job.trace.kernels)
    for gpu in builder.parts:
        launch_all(gpu, job.trace.kernels, None, "gemm" if is_gemm else "kernel")
    return builder.build()
