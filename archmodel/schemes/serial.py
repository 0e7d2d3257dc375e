"""The baseline: the kernel and the collective, one after the other."""

from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.kernels import launch_all, library_launches


def scheme(job: Job) -> Waits:
    return in_turn(Draft(job))


def in_turn(draft: Draft) -> Waits:
    job, after = draft.job, draft.start
    if job.gathers:
        after = draft.collective(after)
    kernels = library_launches(job.plan, job.kernel)
    after = [launch_all(gpu, kernels, after[gpu.rank]) for gpu in draft.gpus]
    return after if job.gathers else draft.collective(after)
