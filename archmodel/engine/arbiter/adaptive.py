"""The adaptive arbiter: give communication the room that it needs to end with the kernel.

Its urgency is the time that the links, or DRAM if it is slower, need for the bytes still to send,
over the time that the kernel needs at its pace so far. Communication that is held back too much
grows more urgent, so the threshold corrects itself.
"""

import numpy as np

from archmodel.engine.jit import Struct
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import LOCAL, NONE, TrafficClass, UnitKind

DRAM_BYTES_PER_LINK_BYTE = 3  # read where it starts; read and written by the add where it lands


class Pace(Struct):
    # Written by the driver, at the launch.
    flops: int
    link_bytes: int
    cycles_per_byte: float
    links_are_slow: bool  # so DRAM can keep them busy and still serve the kernel
    feeds_kernel: bool  # as an all-gather does: the kernel would wait for what is held back
    queue_entries: int
    interval_cycles: int

    flops_done: int
    start_cycle: int
    next_cycle: int
    running: bool


def make_pace(plan: Plan, part: GpuPlan) -> Pace:
    machine, steps, accesses = plan.machine, part.steps, part.accesses
    tasks = part.tasks[["pool", "traffic_class"]][steps["task"][accesses["step"]]]
    copied = np.array([pool.kind == UnitKind.COPY for pool in plan.pools], bool)[tasks["pool"]]
    overlapped = copied | (tasks["traffic_class"] == TrafficClass.COMPUTE)
    sent = accesses[overlapped & (accesses["peer"] != LOCAL)]
    links = 1 if machine.link.topology == "switch" else max(len(np.unique(sent["peer"])), 1)
    gb_per_s = links * machine.link.gb_per_s
    dram_share = DRAM_BYTES_PER_LINK_BYTE * gb_per_s / machine.dram.peak_gb_per_s
    return Pace(
        flops=int((steps["flops"] * steps["repeat"]).sum()),
        link_bytes=int((sent["row_bytes"] * sent["rows"] * steps["repeat"][sent["step"]]).sum()),
        cycles_per_byte=machine.compute.clock_mhz / 1000 / gb_per_s * max(dram_share, 1),
        links_are_slow=dram_share <= machine.arbiter.adaptive_link_share,
        feeds_kernel=bool((accesses["tile"][~copied] == NONE).all()),
        queue_entries=machine.dram.queue_entries,
        interval_cycles=machine.arbiter.adaptive_interval_cycles,
    )
