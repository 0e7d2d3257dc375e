"""Say how far a run can be trusted on this machine."""

from collections.abc import Iterable

import numpy as np

from archmodel.errors import warn
from archmodel.machine import Machine
from archmodel.machine.costs import INHERITED
from archmodel.plan import TrafficClass, UnitKind
from archmodel.results.bounds import bounds_of
from archmodel.results.tables import Run

# On the machines that they were fitted on, large collectives and long GEMMs stay above these shares
# of the links' rate and of the clock.
LEAST_SHARE, LEAST_CLOCK_SHARE = 0.7, 0.6
LARGE_BYTES = 1 << 20  # a collective that sends less fills the links of no machine


def warn_if_inherited_costs_limit(runs: Iterable[Run]) -> None:
    """A changed machine can seem to gain nothing, only because an old fit holds it back."""
    messages = (each for run in runs for each in (_slow_clock(run.machine), _idle_links(run)))
    for message in dict(filter(None, messages)).values():
        warn(message)


def _slow_clock(machine: Machine) -> tuple[str, str] | None:
    compute, origin = machine.compute, machine.costs.gemms
    if (
        not origin.startswith(INHERITED)
        or compute.matrix_clock_mhz >= LEAST_CLOCK_SHARE * compute.clock_mhz
    ):
        return None
    return "clock", (
        f"GEMMs run at compute.sustained_clock_mhz = {compute.matrix_clock_mhz:g}, not at the "
        f"clock of {compute.clock_mhz:g} MHz, and the costs of GEMMs are {origin}"
    )


def _start_up_us(machine: Machine, gpus: int) -> float:
    """What a ring may take whatever its size, and however fast its links are."""
    library, hops = machine.collective, 2 * gpus
    software_ns = max(
        costs.start_ns + hops * costs.step_ns
        for costs in (library.ll, library.ll128, library.simple)
    )
    return (software_ns + hops * machine.link.latency_ns) / 1000


def _idle_links(run: Run) -> tuple[str, str] | None:
    """Judged on the library's own kernels, where they have the GPU to themselves."""
    machine, plan, origin = run.machine, run.plan, run.machine.costs.collectives
    if not (plan and origin.startswith(INHERITED)):
        return None
    tasks, times = plan.parts[0].tasks, run.outcome.gpus[0].tasks
    kinds = np.array([pool.kind for pool in plan.pools])[tasks["pool"]]
    blocks = (kinds == UnitKind.COMPUTE) & (tasks["traffic_class"] == TrafficClass.COMMUNICATION)
    busy_us = sum(
        np.ptp([*times["start_us"][own], *times["end_us"][own]])
        for own in (
            blocks & (tasks["stage"] == stage) for stage in np.unique(tasks["stage"][blocks])
        )
    )
    collectives = len(np.unique(tasks["stage"][blocks]))
    if run.outcome.gpus[0].links["payload_bytes"].sum() < collectives * LARGE_BYTES:
        return None
    wire_us = bounds_of(*run[:3])["link_us"]
    if wire_us + collectives * _start_up_us(machine, plan.gpus) >= LEAST_SHARE * busy_us:
        return None
    return "links", (
        f"the collective fills only {wire_us / busy_us:.0%} of the links' "
        f"{machine.link.gb_per_s:g} GB/s. What limits it is its costs, which are {origin}, so "
        "faster links will not show: set the keys of [collective] and [switch] for this machine, "
        "or use `archmodel calibrate`"
    )
