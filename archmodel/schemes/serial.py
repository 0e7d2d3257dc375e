"""The baseline: the kernel and the collective, one after the other."""

from archmodel.plan import launch
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits


def scheme(job: Job) -> Waits:
    return in_turn(Draft(job))


def in_turn(draft: Draft) -> Waits:
    job, after = draft.job, draft.start
    if job.gathers:
        after = draft.collective(after)
    after = [launch(gpu, job.kernel, after[gpu.rank]) for gpu in draft.gpus]
    return after if job.gathers else draft.collective(after)
