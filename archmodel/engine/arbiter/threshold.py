"""T3's arbiter: an occupancy threshold that the config fixes, or that the first wave picks."""

from archmodel.engine.arbiter.views import ChannelView, Choice, KernelView, Moment
from archmodel.engine.jit import inline, kernel


@inline
def occupancy_threshold(view: ChannelView) -> Choice:
    """Admit communication only while it leaves room for the producer's reads."""
    if view.communication_wait_cycles >= view.starvation_cycles:
        return Choice.COMMUNICATION
    if view.compute_waiting:
        return Choice.COMPUTE
    if view.occupancy < view.threshold:
        return Choice.COMMUNICATION
    return Choice.NONE


@kernel
def steer_by_first_wave(view: KernelView) -> None:
    """Until its first workgroup ends, a kernel has stored nothing for a collective to move."""
    if view.moment == Moment.KERNEL_STARTS:
        view.threshold = view.fixed_threshold
    elif view.moment == Moment.FIRST_WAVE_ENDS:
        for index in range(len(view.levels)):
            if view.dram_share >= view.levels[index].from_share:
                view.threshold = view.levels[index].threshold
