"""The adaptive arbiter: give communication the room that it needs to end with the kernel.

Its urgency is the time that the links, or DRAM if it is slower, need for the bytes still to send,
over the time that the kernel needs at its pace so far. Communication that is held back too much
grows more urgent, so the threshold corrects itself.
"""

from archmodel.engine.arbiter.threshold import occupancy_threshold, urgency
from archmodel.engine.arbiter.turns import round_robin
from archmodel.engine.arbiter.views import NO_THRESHOLD, ChannelView, Choice, KernelView, Moment
from archmodel.engine.jit import inline, kernel

DRAM_BYTES_PER_LINK_BYTE = 3  # read where it starts; read and written by the add where it lands
COMPUTE_FIRST, TAKE_TURNS = 0, 1


@inline
def threshold_or_turns(view: ChannelView) -> Choice:
    return round_robin(view) if view.mode == TAKE_TURNS else occupancy_threshold(view)


@kernel
def steer_by_urgency(view: KernelView) -> None:
    if view.moment != Moment.PROGRESS or view.feeds_kernel:
        return
    link_share = DRAM_BYTES_PER_LINK_BYTE * view.link_gb_per_s / view.dram_gb_per_s
    cycles_per_byte = view.clock_mhz / 1000 / view.link_gb_per_s * max(link_share, 1.0)
    share = urgency(view, cycles_per_byte)
    if share < 1:
        view.threshold = view.request_bursts + int(share * view.queue_entries)
        view.mode = COMPUTE_FIRST
    else:  # turns are safe if DRAM can keep the links busy and still serve the kernel
        view.threshold = NO_THRESHOLD
        view.mode = TAKE_TURNS if link_share <= view.link_share_limit else COMPUTE_FIRST
