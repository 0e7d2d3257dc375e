"""Several launches of the GEMM, while copy engines move the data."""

from archmodel.plan import Plan
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job
from archmodel.schemes.pieces import equal_pieces, pipeline


def plan(job: Job) -> Plan:
    job.refuse_kernel_only("copy engines")
    pieces = equal_pieces(job, job.machine.copy_engine.chunks)
    return pipeline(Draft(job, pieces), relaunch=True, engine="copy")
