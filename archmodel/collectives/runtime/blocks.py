"""A collective's thread blocks: their room on the units, and the rate at which they move data."""

from collections.abc import Sequence
from math import inf

from archmodel.collectives.runtime.call import Call
from archmodel.errors import NotApplicableError
from archmodel.plan import NONE, Access, GpuBuilder, TaskBuilder, TrafficClass, Wait

PIECE_BYTES = 8 << 10  # 512 threads move 16 bytes each, flags included
PIECES_IN_FLIGHT = 8  # NCCL's unrolling
MIN_LANE_BYTES = 512  # a wavefront's worth


class ThreadBlocks:
    """One GPU's `count` blocks of one kernel.

    They spin on one another, so all must be resident. Each keeps a unit if there is room.
    """

    def __init__(self, call: Call, gpu: GpuBuilder, label: str, after: Wait, count: int) -> None:
        workgroups = call.plan.machine.compute.workgroups
        if count > call.units * workgroups:
            raise NotApplicableError(
                f"the collective's {count} thread blocks must be resident together, "
                f"but {call.units} compute units hold {call.units * workgroups}"
            )
        self._call, self._gpu, self._label, self._after = call, gpu, label, after
        self._slots = workgroups // max(-(-count // call.units), 1)
        self._done = gpu.counter()
        self._blocks: list[tuple[TaskBuilder, Wait]] = []  # the first part, and the others' end

    def add(self, depth: int, parts: int = 1) -> list[TaskBuilder]:
        """A block whose threads are divided into `parts`, each with steps of its own."""
        others = Wait(self._gpu.counter() if parts > 1 else NONE, parts - 1)
        tasks = [
            self._gpu.task(
                self._call.pool,
                self._label,
                traffic_class=TrafficClass.COMMUNICATION,
                after=self._after,
                done=others.counter if part else self._done,
                slots=0 if part else self._slots,
                depth=depth,
            )
            for part in range(parts)
        ]
        for task in tasks:
            task.step()  # it may have nothing to move
        self._blocks.append((tasks[0], others))
        return tasks

    def close(self) -> Wait:
        """Returns their end. A block's first part holds its room, and so waits for the others."""
        for first, others in self._blocks:
            if others.level:
                first.step(waits=[others])
        return Wait(self._done, len(self._blocks)) if self._blocks else self._after


def moving_ns(
    call: Call, unit_gb_per_s: float | None, loads: Sequence[Access], stores: Sequence[Access]
) -> float:
    """The time that these keep a whole block busy."""
    moved_bytes = sum(access.row_bytes for access in (*loads, *stores) if not access.overhead)
    stored_bytes = sum(store.row_bytes for store in stores)
    store_gb_per_s = call.plan.machine.collective.store_gb_per_s
    return moved_bytes / (unit_gb_per_s or inf) + stored_bytes / (store_gb_per_s or inf)
