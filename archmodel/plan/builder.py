"""Build a plan from tasks, steps and counters."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from archmodel import limits
from archmodel.errors import InputError
from archmodel.machine.model import Machine
from archmodel.plan import tables
from archmodel.plan.growing import GrowingTable, sort_rows
from archmodel.plan.model import Buffer, Contents, GpuPlan, Plan, StageLabel, Tokens
from archmodel.plan.tables import (
    LOCAL,
    NONE,
    Access,
    Op,
    Pool,
    Signal,
    Step,
    Task,
    Tile,
    TrafficClass,
    UnitKind,
    Wait,
)
from archmodel.trace.model import PAGE_BYTES

Key = TypeVar("Key", bound=Hashable)
_OP = Access._fields.index("op")


class TaskBuilder:
    def __init__(self, gpu: "GpuBuilder", index: int) -> None:
        self.gpu = gpu
        self.index = index

    def step(
        self,
        *,
        waits: Iterable[Wait] = (),
        loads: Iterable[Access] = (),
        flops: int = 0,
        delay_ns: float = 0,
        stores: Iterable[Access] = (),
        signals: Iterable[Signal] = (),
        repeat: int = 1,
        sync: bool = False,
        fence: bool = False,
    ) -> None:
        """Add a step. A store whose `op` is left at its default is a write."""
        gpu = self.gpu
        row = Step(self.index, flops, round(delay_ns * 1000), repeat, sync, fence)
        step = gpu._steps.append(row)
        for wait in waits:
            gpu._waits.append((step, *wait))
        for load in loads:
            gpu._accesses.append((step, *load))
        for store in stores:
            gpu._accesses.append((step, *store[:_OP], store.op or Op.WRITE, *store[_OP + 1 :]))
        for signal in signals:
            gpu._signals.append((step, *signal))


class GpuBuilder:
    """One GPU's share of a plan."""

    def __init__(self, plan: "PlanBuilder", rank: int) -> None:
        self.plan = plan
        self.rank = rank
        self.initial: list[Contents] = []
        self.expected: list[Contents] = []
        self.made_tokens: list[Tokens] = []
        self.expected_tokens: list[Tokens] = []
        self.last_call: Wait | None = None  # of the host thread
        self._tasks = GrowingTable(tables.TASK)
        self._steps = GrowingTable(tables.STEP)
        self._accesses = GrowingTable(tables.ACCESS)
        self._waits = GrowingTable(tables.WAIT)
        self._signals = GrowingTable(tables.SIGNAL)
        self._tiles = GrowingTable(tables.TILE)

    @property
    def tasks(self) -> int:
        return self._tasks.count

    def counter(self) -> int:
        """A new counter that no other GPU needs to name."""
        return self.plan.counter(("private", self.rank, len(self.plan._counters)))

    def task(
        self,
        pool: int,
        source: str,
        *,
        phase: str | None = None,
        traffic_class: TrafficClass = TrafficClass.COMPUTE,
        after: Wait | None = None,
        done: int = NONE,
        slots: int = 1,
        depth: int = 2,
    ) -> TaskBuilder:
        """Add a task that is dispatched once `after` holds. Give it at least one step."""
        counter, level = (after.counter, after.level) if after else (NONE, 0)
        labels = self.plan.source(source), self.plan.phase(phase or source)
        row = Task(
            pool, *labels, traffic_class, counter, level, done, slots, depth, self.plan.stage
        )
        return TaskBuilder(self, self._tasks.append(row))

    def host(
        self,
        *after: Wait | None,
        delay_ns: float = 0,
        flush: bool = False,
        phase: str = "launch",
    ) -> Wait:
        """Join `after`, delay, then flush the cache if asked. Returns its end."""
        waits = [wait for wait in after if wait]
        first = waits[0] if waits else None
        if len(waits) > 1:  # one task for each, so that none holds the host while it waits
            first = Wait(self.counter(), len(waits))
            for wait in waits:
                self._host_task(wait, first.counter, phase).step()
        done = self.counter()
        stores = [Access(0, 1, op=Op.FLUSH)] if flush else []
        self._host_task(first, done, phase).step(delay_ns=delay_ns, stores=stores)
        return Wait(done)

    def signal(self, after: Wait | None, signals: Iterable[Signal], phase: str = "launch") -> Wait:
        """Raise counters, on any GPU, once `after` holds. Returns the moment of sending."""
        done = self.counter()
        self._host_task(after, done, phase).step(signals=signals)
        return Wait(done)

    def barrier(
        self, counter: int, ranks: Sequence[int], after: Wait | None, phase: str = "barrier"
    ) -> Wait:
        """Tell all of `ranks` once `after` holds. Returns the moment all have said the same."""
        self.signal(after, [Signal(counter, rank) for rank in ranks], phase)
        return Wait(counter, len(ranks))

    def _host_task(self, after: Wait | None, done: int, phase: str) -> TaskBuilder:
        return self.task(self.plan.pool(UnitKind.HOST), "host", phase=phase, after=after, done=done)

    @property
    def tiles(self) -> int:
        return self._tiles.count

    def tile(self, tile: Tile) -> int:
        """Have the tracker count a tile. Returns the number that stores to it carry."""
        return self._tiles.append(tile)

    def track(self, **columns: ArrayLike) -> None:
        """Many tiles at once, by the fields of `Tile`."""
        tiles = np.zeros(np.broadcast(*columns.values()).size, tables.TILE)
        for name, values in columns.items():
            tiles[name] = values
        self._tiles.extend(tiles)

    def steps_for_each(
        self, tasks: NDArray[np.int64], steps: Sequence[Sequence[Access]], *, sync: bool = False
    ) -> None:
        """Give each entry of `tasks` these steps, each a list of its accesses, which state their
        `op`. A field of an access may be an array, with a value for each entry."""
        rows = np.full((len(tasks), len(steps)), np.array(tuple(Step(0, sync=sync)), tables.STEP))
        rows["task"] = tasks[:, None]
        listed = [(number, access) for number, step in enumerate(steps) for access in step]
        accesses = np.empty((len(tasks), len(listed)), tables.ACCESS)
        first_steps = self._steps.count + len(steps) * np.arange(len(tasks))
        for column, (number, access) in enumerate(listed):
            for name, values in {"step": first_steps + number, **access._asdict()}.items():
                accesses[name][:, column] = values
        self._steps.extend(rows.ravel())
        self._accesses.extend(accesses.ravel())

    def extend(
        self,
        tasks: NDArray[np.void],
        steps: NDArray[np.void],
        accesses: NDArray[np.void],
        waits: NDArray[np.void] | None = None,
    ) -> None:
        """Add many tasks at once. The tasks and steps that rows name count from 0."""
        steps, accesses = steps.copy(), accesses.copy()
        if waits is not None:
            waits = waits.copy()
            waits["step"] += self._steps.count
            self._waits.extend(waits)
        steps["task"] += self._tasks.count
        accesses["step"] += self._steps.count
        self._tasks.extend(tasks.copy())
        self._steps.extend(steps)
        self._accesses.extend(accesses)

    def build(self) -> GpuPlan:
        steps = self._steps.array()
        new_step = np.argsort(sort_rows(steps, steps["task"]))
        accesses, waits, signals = (
            self._accesses.array(),
            self._waits.array(),
            self._signals.array(),
        )
        for rows in (accesses, waits, signals):
            rows["step"] = new_step[rows["step"]]
        sort_rows(accesses, 2 * accesses["step"] + (accesses["op"] != Op.READ))
        for rows in (waits, signals):
            sort_rows(rows, rows["step"])
        for rows in (accesses, signals):
            rows["peer"][rows["peer"] == self.rank] = LOCAL
        return GpuPlan(
            self.rank,
            self._tasks.array(),
            steps,
            accesses,
            waits,
            signals,
            self._tiles.array(),
            tuple(self.initial),
            tuple(self.expected),
            tuple(self.made_tokens),
            tuple(self.expected_tokens),
        )


class PlanBuilder:
    """Fill each of `parts`, then `build`.

    A plan may be `symmetric` if rank r's part is rank 0's with every rank, and every chunk of a
    chunked buffer, turned by r. Counters and tiles that peers name must then have the same name
    on every rank. Only rank 0 is built and simulated, unless the machine itself is uneven.
    """

    def __init__(
        self, machine: Machine, gpus: int, *, symmetric: bool = False, policy: str = "round-robin"
    ) -> None:
        if not 1 <= gpus <= limits.GPUS.most:
            raise InputError(f"{gpus} GPUs: the limit is 1 to {limits.GPUS.most}")
        for key in ("slow_gpu", "slow_link", "late_gpu"):
            rank = getattr(machine.uneven, key)
            if rank is not None and rank >= gpus > 1:  # one GPU alone is a reference run
                raise InputError(f"uneven.{key} is {rank}, but the GPUs are 0 to {gpus - 1}")
        self.machine = machine
        self.gpus = gpus
        self.policy = policy
        self.stage = 0  # of the tasks that are added now
        self.remarks: list[str] = []
        self.notes: list[str] = []
        self._stages: list[StageLabel] = []
        self.mirrored = symmetric and gpus > 1 and machine.is_symmetric(gpus)
        self.parts: Sequence[GpuBuilder] = [
            GpuBuilder(self, rank) for rank in range(1 if self.mirrored else gpus)
        ]
        self._buffers: dict[str, Buffer] = {}
        self._free_address = 0
        self._pools: dict[Pool, int] = {}
        self._sources = {"tracker": 0}  # the engine's own traffic
        self._phases: dict[str, int] = {}
        self._counters: dict[Hashable, int] = {}

    def begin_stage(self, label: StageLabel) -> None:
        """Each stage has its own names for buffers and counters."""
        self.stage = len(self._stages)
        self._stages.append(label)

    @property
    def buffers(self) -> Iterable[Buffer]:
        return self._buffers.values()

    @property
    def size(self) -> tuple[int, ...]:
        """It changes with anything that is added."""
        rows = (rows for gpu in self.parts for rows in (gpu._tasks, gpu._steps, gpu._tiles))
        return len(self._buffers), *(each.count for each in rows)

    def reserve(self, end_address: int) -> None:
        """Keep later buffers above this address."""
        pages = -(-end_address // PAGE_BYTES)
        self._free_address = max(self._free_address, pages * PAGE_BYTES)

    def buffer(
        self,
        name: str,
        size_bytes: int,
        *,
        address: int | None = None,
        chunk_bytes: int = 0,
        watched: bool = False,
    ) -> Buffer:
        """The buffer of this name, placed at its first mention. A stage's must not overlap."""
        name = f"{name} of stage {self.stage}" if self.stage else name
        if name not in self._buffers:
            start = self._free_address if address is None else address
            self._buffers[name] = Buffer(name, start, size_bytes, chunk_bytes, watched)
            self.reserve(start + size_bytes)
        return self._buffers[name]

    def counter(self, name: Hashable, count: int = 1) -> int:
        """The id of the counter of this name. Every GPU has its own, starting at 0.

        With `count`, the first of that many consecutive ones.
        """
        name = (f"stage {self.stage}", name) if self.stage else name
        first = _number(self._counters, name)
        for index in range(1, count):
            _number(self._counters, (name, index))
        return first

    def pool(
        self, kind: UnitKind, *, first: int = 0, units: int | None = None, priority: int = 0
    ) -> int:
        """The id of a pool: `units` units of a kind from `first` on; by default all the rest."""
        total = {
            UnitKind.COMPUTE: self.machine.compute.units,
            UnitKind.COPY: self.machine.dma.engines,
        }
        available = total.get(kind, 1) - first
        units = available if units is None else units
        if not 1 <= units <= available:
            raise InputError(
                f"cannot take {units} {kind.name.lower()} units from unit {first} on: "
                f"{self.machine.name} has {first + available}"
            )
        return _number(self._pools, Pool(kind, first, units, priority))

    def units_of(self, pool: int) -> int:
        return list(self._pools)[pool].units

    def source(self, label: str) -> int:
        return _number(self._sources, label)

    def phase(self, label: str) -> int:
        return _number(self._phases, label)

    def build(self) -> Plan:
        return Plan(
            self.machine,
            self.gpus,
            self.mirrored,
            tuple(part.build() for part in self.parts),
            tuple(self._buffers.values()),
            tuple(self._pools),
            tuple(self._sources),
            tuple(self._phases),
            tuple(self._counters),
            self.policy,
            tuple(self._stages),
            tuple(self.remarks),
            tuple(dict.fromkeys(self.notes)),
        )


def _number(numbers: dict[Key, int], key: Key) -> int:
    return numbers.setdefault(key, len(numbers))
