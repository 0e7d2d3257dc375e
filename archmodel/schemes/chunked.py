"""Several launches of the GEMM, each with a collective kernel on a second stream."""

from archmodel.plan import Plan
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job
from archmodel.schemes.pieces import equal_pieces, pipeline


def plan(job: Job) -> Plan:
    pieces = equal_pieces(job, job.machine.chunked.chunks)
    return pipeline(Draft(job, pieces), relaunch=True)
