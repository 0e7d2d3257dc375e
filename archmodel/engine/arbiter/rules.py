"""The policies that choose which traffic class enters a channel's bank queues."""

from enum import IntEnum
from typing import Annotated

from archmodel.engine.jit import Rows, Struct, call_address, inline


class Choice(IntEnum):
    """What an arbiter policy returns. A class with no request waiting counts as NONE."""

    NONE = -1
    COMPUTE = 0
    COMMUNICATION = 1


class ChannelView(Struct):
    """What a policy sees. It may change `state` and `wake_cycle`. Cycles are the DRAM's."""

    cycle: int
    compute_waiting: bool
    communication_waiting: bool
    compute_wait_cycles: int  # since the class arrived or was last served, whichever is later
    communication_wait_cycles: int
    occupancy: int  # bursts, as `arbiter.count_writes` says
    queued_reads: int
    queued_writes: int
    threshold: int  # very large while none holds
    starvation_cycles: int
    last_choice: int
    wake_cycle: int  # after NONE: ask again then, even if no queue changes
    state: Annotated[Rows[int], 8]  # the policy's own, one set for each channel


class Policy(IntEnum):
    ROUND_ROBIN = 0
    PRIORITY = 1
    THRESHOLD = 2
    USER = 3


class Arbiter(Struct):
    policy: int
    user_function: int  # its address
    threshold: int
    starvation_cycles: int
    count_writes: bool
    failed: bool  # the user's function returned something else than a Choice


@inline
def round_robin(view: ChannelView) -> Choice:
    if view.compute_waiting and view.communication_waiting:
        return Choice.COMMUNICATION if view.last_choice == Choice.COMPUTE else Choice.COMPUTE
    return strict_priority(view)


@inline
def strict_priority(view: ChannelView) -> Choice:
    return Choice.COMPUTE if view.compute_waiting else Choice.COMMUNICATION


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


@inline
def choose(arbiter: Arbiter, view: ChannelView) -> Choice:
    if arbiter.policy == Policy.ROUND_ROBIN:
        return round_robin(view)
    if arbiter.policy == Policy.THRESHOLD:
        return occupancy_threshold(view)
    if arbiter.policy == Policy.PRIORITY:
        return strict_priority(view)
    return call_address(arbiter.user_function, view)  # type: ignore[return-value]
