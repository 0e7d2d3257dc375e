"""What an arbiter policy sees and returns, be it built in or a user's."""

from enum import IntEnum
from typing import Annotated

from archmodel.engine.core.lists import NEVER
from archmodel.engine.jit import Rows, Struct

NO_THRESHOLD = NEVER


class Choice(IntEnum):
    """What an arbiter policy returns. A class with no request waiting counts as NONE."""

    NONE = -1
    COMPUTE = 0
    COMMUNICATION = 1


class ChannelView(Struct):
    """What `policy` sees. It may change `state` and `wake_cycle`. Cycles are the DRAM's."""

    cycle: int
    compute_waiting: bool
    communication_waiting: bool
    compute_wait_cycles: int  # since the class arrived or was last served, whichever is later
    communication_wait_cycles: int
    occupancy: int  # bursts, as `arbiter.count_writes` says
    queued_reads: int
    queued_writes: int
    threshold: int  # as `steer` has set these two
    mode: int
    starvation_cycles: int
    last_choice: int
    wake_cycle: int  # after NONE: ask again then, even if no queue changes
    state: Annotated[Rows[int], 8]  # the policy's own, one set for each channel


class Moment(IntEnum):
    """Why `steer` is called."""

    KERNEL_STARTS = 0
    PROGRESS = 1  # at most once in `arbiter.adaptive_interval_cycles`
    FIRST_WAVE_ENDS = 2
    KERNEL_ENDS = 3


class Level(Struct):
    from_share: float  # of the DRAM's peak bandwidth
    threshold: int


class KernelView(Struct):
    """What `steer` sees of a GPU and the kernel that it runs. Cycles are the compute units'."""

    moment: int
    elapsed_cycles: int  # since the kernel's start
    flops: int
    flops_done: int
    dram_share: float  # of the peak bandwidth, used since the kernel's start
    unsent_bytes: int  # of those that can leave before the kernel ends
    feeds_kernel: bool  # as an all-gather does: the kernel would wait for what is held back
    link_gb_per_s: float  # of the links that those bytes take, together

    dram_gb_per_s: float
    clock_mhz: float
    request_bursts: int
    request_cycles: int  # the DRAM's, for which one request holds the data bus
    queue_entries: int
    link_share_limit: float  # `arbiter.adaptive_link_share`
    fixed_threshold: int  # `arbiter.threshold`, if that is a number
    levels: Rows[Level]  # `arbiter.auto_thresholds`, if it is `auto`

    # For `steer` to change. Every channel's view shows the first three.
    threshold: int  # NO_THRESHOLD again when a kernel starts, and when it ends
    mode: int  # 0 again when a kernel starts
    starvation_cycles: int  # the DRAM's; `arbiter.starvation_ns` again when a kernel starts
    state: Annotated[Rows[int], 8]
