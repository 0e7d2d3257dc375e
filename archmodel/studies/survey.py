"""Have the engine survey a plan's run, for `explain`."""

import re
from dataclasses import replace

from archmodel.machine import Machine
from archmodel.plan import NONE, Plan
from archmodel.plan.model import Surveying
from archmodel.studies import forecast
from archmodel.trace.model import Extent, Trace
from archmodel.workloads.arrays import Array, arrays_of

ENOUGH_VISITS = 1 << 17
FEWEST_SETS, FEWEST_PRIVATE_SETS = 64, 16  # of the machine's own caches, once they are sampled
_NUMBERING = re.compile(r"\+\d+| of (collective \d+|\d+ bytes)")  # of buffers that are alike


def arrays_in(plan: Plan, trace: Trace) -> list[Array]:
    """The trace's, and then the buffers that the scheme has added."""
    arrays = arrays_of(trace)
    added = [
        Array(NONE, _NUMBERING.sub("", buffer.name), Extent(buffer.address, buffer.size_bytes))
        for buffer in plan.buffers
        if not any(each.extent.address <= buffer.address < each.extent.end for each in arrays)
    ]
    return arrays + added


def line_span(extent: Extent, machine: Machine) -> tuple[int, int]:
    """A request is known by the start of its line."""
    return extent.address - extent.address % machine.cache.line_bytes, extent.end


def stride_for(lines: int, machine: Machine) -> int:
    """A power of two, for a run that visits so many lines."""
    cache = machine.cache
    most = min(lines // ENOUGH_VISITS, cache.sets // FEWEST_SETS)
    if cache.private_size:
        most = min(most, cache.private_sets // FEWEST_PRIVATE_SETS)
    return 1 << max(most, 1).bit_length() - 1


def with_survey(plan: Plan, trace: Trace) -> Plan:
    machine = plan.machine
    edges = {edge for each in arrays_in(plan, trace) for edge in line_span(each.extent, machine)}
    stride = stride_for(forecast.lines_of(plan.parts[:1], machine), machine)
    return replace(plan, survey=Surveying(tuple(sorted(edges)), stride))
