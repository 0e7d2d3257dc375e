"""Several launches of the GEMM, each with a collective kernel on a second stream."""

from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.pipeline import pipeline
from archmodel.schemes.pieces import equal_pieces


def scheme(job: Job) -> Waits:
    job = job.retiled()
    pieces = equal_pieces(job, job.machine.chunked.chunks, relaunched=True)
    return pipeline(Draft(job, pieces), relaunch=True)
