"""The switch adds and multicasts. Less data crosses the links, but nothing is hidden."""

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.errors import NotApplicableError
from archmodel.schemes import serial
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job, Waits
from archmodel.trace.model import ALL_TO_ALL


def scheme(job: Job) -> Waits:
    if not job.machine.switch.reduces:
        raise NotApplicableError(f"{job.machine.name} has no switch that adds (switch.reduces)")
    if job.kind == ALL_TO_ALL:
        raise NotApplicableError("an all-to-all has nothing for the switch to add or multicast")
    job.refuse_program("the switch")
    return serial.in_turn(Draft(job, algorithm=IN_SWITCH))
