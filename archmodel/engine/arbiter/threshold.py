"""T3's arbiter: an occupancy threshold that the config fixes, or that the first wave picks."""

from archmodel.engine.arbiter.views import NO_THRESHOLD, ChannelView, Choice, KernelView, Moment
from archmodel.engine.jit import inline, kernel

LET_GO = 1  # a `mode`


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
def urgency(view: KernelView, cycles_per_byte: float) -> float:
    """The time that the unsent bytes need, over the time that the kernel needs at its pace."""
    kernel_cycles = view.elapsed_cycles * ((view.flops - view.flops_done) / view.flops_done)
    return view.unsent_bytes * cycles_per_byte / (kernel_cycles + 1)


@kernel
def steer_by_first_wave(view: KernelView) -> None:
    """Until its first workgroup ends, a kernel has stored nothing for a collective to move.

    Holding communication back pays only while the kernel is the critical path. So `auto` lets go
    once the links can no longer end with the kernel, and the two classes then take turns.
    """
    if view.moment == Moment.KERNEL_STARTS:
        view.threshold = view.fixed_threshold
    elif view.mode != LET_GO and len(view.levels) > 0:
        if view.moment == Moment.FIRST_WAVE_ENDS:
            for index in range(len(view.levels)):
                if view.dram_share >= view.levels[index].from_share:
                    view.threshold = view.levels[index].threshold
        elif view.moment == Moment.PROGRESS:
            share = urgency(view, view.clock_mhz / 1000 / view.link_gb_per_s)
            if view.feeds_kernel or share >= 1:
                view.mode, view.threshold = LET_GO, NO_THRESHOLD
                view.starvation_cycles = min(view.starvation_cycles, 2 * view.request_cycles)
