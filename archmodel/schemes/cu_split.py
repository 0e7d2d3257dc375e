"""The collective has compute units of its own, and follows the GEMM's waves."""

from functools import cache

from archmodel.collectives.program import Program
from archmodel.errors import NotApplicableError
from archmodel.machine.collective import MULTIMEM, for_gpus
from archmodel.plan import UnitKind
from archmodel.plan.occupancy import occupancy
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.pilots import collective_us, kernel_us
from archmodel.schemes.lowering.pipeline import pipeline
from archmodel.schemes.pieces import equal_pieces
from archmodel.workloads.tables import ceil_div

FEWEST_PIECES = 2  # that overlap at all
PILOT_BYTES = 8 << 20  # of a collective that is long enough to show its rate
CLEAR_GAIN = 0.05  # less is within the error of the estimate that chooses the pieces


def scheme(job: Job) -> Waits:
    machine, compute = job.machine, job.machine.compute
    reserved = machine.cu_split.units or reserved_units(job)
    if reserved >= compute.units:
        raise NotApplicableError(
            f"reserving {reserved} of {compute.units} compute units (cu_split.units) "
            "leaves none for the GEMM"
        )
    job = job.retiled(units=compute.units - reserved)
    draft = Draft(job, equal_pieces(job, machine.cu_split.chunks or piece_count(job, reserved)))
    return pipeline(
        draft,
        relaunch=False,
        resident=True,
        gemm_pool=draft.plan.pool(UnitKind.COMPUTE, first=reserved),
        pool=draft.plan.pool(UnitKind.COMPUTE, units=reserved),
    )


def reserved_units(job: Job) -> int:
    """A fifth of the units. A multimem kernel copies nothing, so it gets twice the fewest that
    would do alone: beside a GEMM its loads take longer."""
    settings = job.machine.collective
    units = min(ceil_div(job.machine.compute.units, 5), for_gpus(settings.channels, job.gpus))
    if settings.library != MULTIMEM or isinstance(job.collective, Program):
        return units
    share = min(PILOT_BYTES / job.extent.size_bytes, 1)
    enough_us = (1 + CLEAR_GAIN) * collective_us(job, share, units)
    fewer = (2**power for power in range(1, units.bit_length()))
    alone = next((n for n in fewer if collective_us(job, share, n) <= enough_us), units)
    return min(2 * alone, units)


def piece_count(job: Job, reserved: int) -> int:
    """One piece a wave, or fewer if that is clearly quicker: each pays the ring's handshakes."""
    compute, workgroups = job.machine.compute, job.kernel.workgroups
    resident = occupancy(job.kernel.gemm, compute).resident
    waves = ceil_div(workgroups, (compute.units - reserved) * resident)
    count = len(equal_pieces(job, waves))
    if count <= FEWEST_PIECES or isinstance(job.collective, Program):  # it fits only some cuts
        return count
    gemm_us = waves * kernel_us(job, min(compute.units * resident / workgroups, 1))

    @cache
    def pipelined_us(pieces: int) -> float:
        share = equal_pieces(job, pieces)[-1] / job.cut_bytes
        piece_us = collective_us(job, share, reserved, launch=False)
        return max(gemm_us / pieces + piece_us / share, gemm_us + piece_us)

    best = count
    while best > FEWEST_PIECES and pipelined_us(ceil_div(best, 2)) < pipelined_us(best):
        best = ceil_div(best, 2)
    return best if pipelined_us(best) < (1 - CLEAR_GAIN) * pipelined_us(count) else count
