"""Several launches of the GEMM, while copy engines move the data."""

from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.pipeline import pipeline
from archmodel.schemes.pieces import equal_pieces


def scheme(job: Job) -> Waits:
    job.refuse_kernel_only("copy engines")
    job = job.retiled()
    pieces = equal_pieces(job, job.machine.copy_engine.chunks, relaunched=True)
    return pipeline(Draft(job, pieces), relaunch=True, guarded=True, engine="copy")
