"""The collective has compute units of its own, and follows the GEMM's waves."""

from archmodel.errors import NotApplicableError
from archmodel.machine.collective import for_gpus
from archmodel.plan import Plan, UnitKind
from archmodel.schemes.job import Draft, Job
from archmodel.schemes.pieces import equal_pieces, pipeline
from archmodel.workloads.tables import ceil_div


def plan(job: Job) -> Plan:
    machine, compute = job.machine, job.machine.compute
    channels = for_gpus(machine.collective.channels, job.gpus)
    reserved = machine.cu_split.units or min(ceil_div(compute.units, 5), channels)
    if reserved >= compute.units:
        raise NotApplicableError(
            f"reserving {reserved} of {compute.units} compute units (cu_split.units) "
            "leaves none for the GEMM"
        )
    waves = ceil_div(job.kernel.workgroups, (compute.units - reserved) * compute.workgroups)
    draft = Draft(job, equal_pieces(job, machine.cu_split.chunks or waves))
    return pipeline(
        draft,
        relaunch=False,
        resident=True,
        gemm_pool=draft.plan.pool(UnitKind.COMPUTE, first=reserved),
        pool=draft.plan.pool(UnitKind.COMPUTE, units=reserved),
    )
