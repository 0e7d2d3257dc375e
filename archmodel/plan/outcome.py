"""What a run of a plan has counted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[np.generic]]  # a table: arrays of one length, by name


@dataclass(frozen=True, eq=False)
class GpuOutcome:
    rank: int
    # [source, op] for Op.READ, WRITE and UPDATE
    dram_bytes: NDArray[np.int64]
    # channel, cycles, reads, writes, updates, activates, row_hits, refreshes,
    # mean_read_latency_cycles
    channels: Columns
    # Requests whose address lay beyond the capacity, and was folded into it.
    folded_requests: int
    # lookups, hits, misses, merged_misses, write_backs, set_stalls: all in lines. array_bytes:
    # what accesses, fills and write-backs read or wrote in the array.
    cache: dict[str, int]
    # peak_entries, triggers, spills, refills
    tracker: dict[str, int]
    # By the rank at the far end: peer, payload_bytes, wire_bytes, busy_us. Payload counts where
    # the data starts, under its destination; wire bytes and time count on every hop, under the
    # next GPU. A multicast, or data for the switch to sum, counts under peer -1.
    links: Columns
    # Wire bytes that came down from a switch, of the node or between nodes.
    switched_bytes: int
    # For each compute unit: computing_us, memory_us, communication_us, idle_us
    units: Columns
    # For each task of the plan: released_us, start_us, end_us, unit (within its kind)
    tasks: Columns
    # For each stage of the plan: stage, end_us, and since the stage before: dram_read_bytes,
    # dram_write_bytes, dram_update_bytes, link_bytes (payload). A stage ends when its tasks and
    # those of all earlier stages have. The last ends with the run, so rows add up to its totals.
    stages: Columns
    # When each tracked tile fired.
    tile_ready_us: NDArray[np.float64]
    # At up to 1024 moments: time_us, threshold (0 for none), tracker_entries, and since the
    # sample before: queue_occupancy (bursts, the mean over time and channels) and wire_bytes.
    samples: Columns
    # [sample, source, op], since the sample before
    sampled_dram_bytes: NDArray[np.int64]
    # The threshold that held when the last kernel ended; 0 for none.
    threshold: int


@dataclass(frozen=True, eq=False)
class Survey:
    """What `explain` needs to know of one GPU."""

    # DRAM traffic: task (that set it off; -1 for none of this GPU), source, region (between the
    # plan's edges), op, bytes, first_bytes (read, and never moved before)
    traffic: Columns
    unavoidable_bytes: int  # read past the cache, or into it for the first time
    visits: NDArray[np.void]  # to the sampled lines, in order
    stride: int


@dataclass(frozen=True, eq=False)
class Outcome:
    time_us: float  # until the last task has ended and the last burst has left the bus
    gpus: tuple[GpuOutcome, ...]  # as the plan's parts
    sources: tuple[str, ...]
    host_seconds: float
    surveys: tuple[Survey, ...] = ()  # as `gpus`, if the plan asked for them
