"""The rows of a plan. Each becomes one record of a flat array."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

NONE = -1  # no counter, tile or origin
LOCAL = -1  # the `peer` of an access to the GPU's own memory
EVERY_GPU = -2  # the `peer` of a store that the switch multicasts, or a load that it sums
MAX_DEPTH = 16  # repeats of one task in flight; a power of two


class Op(IntEnum):
    READ = 0
    WRITE = 1
    UPDATE = 2  # add into memory: op-and-store if uncached, an atomic if cached
    FLUSH = 3  # write every dirty line of the cache back; it has no address


class TrafficClass(IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1


class UnitKind(IntEnum):
    COMPUTE = 0
    COPY = 1
    HOST = 2  # launches, timers and flushes: never short of room
    PROXY = 3  # the host thread that posts messages to the network card, one task at a time


class Access(NamedTuple):
    """`rows` runs of `row_bytes`, `row_stride` apart, moving on by `repeat_stride` each repeat."""

    address: int
    row_bytes: int
    rows: int = 1
    row_stride: int = 0
    repeat_stride: int = 0
    op: int = Op.READ
    cached: int = True
    peer: int = LOCAL  # the rank whose memory it touches
    tile: int = NONE  # the row of the peer's tracked tiles that this store counts for
    landed: int = NONE  # the peer's counter that rises by the bytes that have landed
    landed_stride: int = 0  # that counter's id moves on by this much each repeat
    overhead: int = False  # flags and padding: wire bytes, but not payload
    sums: int = 0  # bit i: the store carries load i of its step, byte for byte
    origin: int = NONE  # the store adds this GPU's own contribution for that address
    source: int = NONE  # the label of its DRAM traffic, if not its task's


class Wait(NamedTuple):
    """Repeat r of a step starts once `counter + r * counter_stride` has reached `level`."""

    counter: int
    level: int = 1
    counter_stride: int = 0


class Signal(NamedTuple):
    """Raise a counter of `peer` by `amount` after a step's last repeat."""

    counter: int
    peer: int = LOCAL
    amount: int = 1


class Step(NamedTuple):
    """Wait, load, compute, delay, store, signal; `repeat` times, as a pipeline."""

    task: int
    flops: int = 0  # at the fp16 rate
    delay_ps: int = 0
    repeat: int = 1
    sync: int = False  # start only once the task's earlier stores have landed
    fence: int = False  # signal only once the task's stores have landed


class Task(NamedTuple):
    """A workgroup, a collective's thread block, a DMA descriptor or a launch."""

    pool: int
    source: int
    phase: int
    traffic_class: int = TrafficClass.COMPUTE
    after_counter: int = NONE
    after_level: int = 0
    done: int = NONE  # the counter that rises by one when it has ended and its stores have landed
    slots: int = 1  # of its unit's `compute.workgroups`; 0 shares the previous task's room
    depth: int = 2  # repeats and steps in flight at once
    stage: int = 0  # of the workload
    in_kernel: int = False  # it is a workgroup of its stage's kernel, which the arbiter protects
    resident: int = 0  # so many like it fill a unit's shared memory and registers; 0 takes none
    start_ps: int = 0  # from getting its room to its first step
    cluster: int = NONE  # neighbouring tasks with the same number start together and move in step
    follows: int = NONE  # the earlier task whose room it inherits, as a persistent workgroup's does


class Tile(NamedTuple):
    """What the tracker counts: `counter` rises by one when `expected_bytes` have landed."""

    workgroup: int
    wavefront: int
    expected_bytes: int
    counter: int


class Pool(NamedTuple):
    """Units that tasks are dispatched to. A pool of higher priority is served first."""

    kind: int
    first: int
    units: int
    priority: int = 0


def _dtype(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


TASK = _dtype(*Task._fields)
STEP = _dtype(*Step._fields)
ACCESS = _dtype("step", *Access._fields)
WAIT = _dtype("step", *Wait._fields)
SIGNAL = _dtype("step", *Signal._fields)
TILE = _dtype(*Tile._fields)
