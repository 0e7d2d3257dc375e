"""Read a finished run's counters into an `Outcome`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.compute.units import Activity, first_unit
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import TICK_BITS
from archmodel.engine.dram.state import OPS, Controllers
from archmodel.engine.gpu import Gpu, System
from archmodel.machine.model import Machine
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.outcome import Columns, GpuOutcome, Outcome
from archmodel.plan.tables import NONE, Op, UnitKind

_CACHE = (
    "lookups",
    "hits",
    "misses",
    "merged_misses",
    "write_backs",
    "set_stalls",
    "array_bytes",
    "fabric_bytes",
    "dropped_copies",
)
_TRACKER = ("peak_entries", "triggers", "spills", "refills")
_LINKS = ("peer", "payload_bytes", "wire_bytes", "busy_us")
_UNITS = tuple(f"{activity.name.lower()}_us" for activity in Activity)
_TASKS = ("released_us", "start_us", "end_us", "unit")
_STAGES = (
    "stage",
    "end_us",
    "dram_read_bytes",
    "dram_write_bytes",
    "dram_update_bytes",
    "link_bytes",
)
_SAMPLES = ("time_us", "threshold", "tracker_entries", "queue_occupancy", "wire_bytes")


def _columns(names: tuple[str, ...], *arrays: Any) -> Columns:
    arrays = arrays or (np.zeros(0, np.int64),) * len(names)
    return {name: np.array(array) for name, array in zip(names, arrays, strict=True)}


def _dram_bytes(machine: Machine, dram: Controllers) -> NDArray[np.int64]:
    return dram.bursts_by_source.array.reshape(-1, OPS) * machine.dram.burst_bytes


def _dram(machine: Machine, dram: Controllers) -> dict[str, Any]:
    channels = dram.channels.array
    bursts = channels["bursts"]
    columns = {
        "channel": channels["number"],
        "cycles": channels["last_data_cycle"],
        "reads": bursts[:, Op.READ],
        "writes": bursts[:, Op.WRITE],
        "updates": bursts[:, Op.UPDATE],
        "activates": channels["activates"],
        "row_hits": bursts.sum(axis=1) - channels["row_misses"],
        "refreshes": channels["refreshes"],
        "mean_read_latency_cycles": channels["read_latency_cycles"] / bursts[:, Op.READ].clip(1),
    }
    return {
        "dram_bytes": _dram_bytes(machine, dram),
        "channels": _columns(tuple(columns), *columns.values()),
        "folded_requests": dram.layout.folded,
    }


def _links(gpu: Gpu, clock_mhz: float) -> Columns:
    routes = gpu.network.routes.array
    peers = np.append(np.arange(len(routes) - 1), NONE)
    used = routes["payload_bytes"] + routes["wire_bytes"] > 0
    routes = routes[used]
    busy_us = routes["busy_ticks"] / (clock_mhz * (1 << TICK_BITS))
    return _columns(_LINKS, peers[used], routes["payload_bytes"], routes["wire_bytes"], busy_us)


def _units(machine: Machine, gpu: Gpu, time_us: float) -> Columns:
    ticks = gpu.compute.units.array["ticks"][: machine.compute.units]
    times_us = ticks / (machine.compute.clock_mhz * (1 << TICK_BITS))
    times_us[:, Activity.IDLE] = (time_us - times_us[:, : Activity.IDLE].sum(axis=1)).clip(0)
    return _columns(_UNITS, *times_us.T)


def _tasks(plan: Plan, gpu: Gpu) -> Columns:
    tasks, clock_mhz = gpu.compute.tasks.array, plan.machine.compute.clock_mhz
    firsts = np.array([first_unit(plan.machine, UnitKind(pool.kind)) for pool in plan.pools], int)
    times_us = (tasks[f"{name}_cycle"] / clock_mhz for name in ("released", "start", "end"))
    return _columns(_TASKS, *times_us, tasks["unit"] - firsts[tasks["pool"]])


def _stages(machine: Machine, gpu: Gpu, time_us: float) -> Columns:
    rows = gpu.stages.rows.array
    ends_us = np.append(rows["end_cycle"][:-1] / machine.compute.clock_mhz, time_us)
    totals = np.column_stack([rows["bursts"] * machine.dram.burst_bytes, rows["payload_bytes"]])
    totals[-1] = *_dram_bytes(machine, gpu.dram).sum(axis=0), gpu.network.payload_bytes
    moved = np.diff(np.maximum.accumulate(totals), axis=0, prepend=0)
    return _columns(_STAGES, np.arange(len(rows)), np.maximum.accumulate(ends_us), *moved.T)


def _samples(machine: Machine, gpu: Gpu, time_us: float) -> tuple[Columns, NDArray[np.int64]]:
    rows = gpu.samples.rows.array[: gpu.samples.count]
    bursts = gpu.samples.bursts.array.reshape(len(gpu.samples.rows), -1, OPS)[: len(rows)]
    times_us = np.append(rows["cycle"][:-1] / machine.compute.clock_mhz, time_us)
    kept = (times_us > 0) & (times_us < time_us)
    kept[-1] = True
    rows, bursts, times_us = rows[kept], bursts[kept], times_us[kept]
    channel_cycles = np.diff(times_us, prepend=0) * machine.dram.clock_mhz * machine.dram.channels
    columns = _columns(
        _SAMPLES,
        times_us,
        np.where(rows["threshold"] == NEVER, 0, rows["threshold"]),
        rows["tracker_entries"],
        np.diff(rows["residency_cycles"], prepend=0) / channel_cycles.clip(1),
        np.diff(rows["wire_bytes"], prepend=0),
    )
    return columns, np.diff(bursts, axis=0, prepend=0) * machine.dram.burst_bytes


def _gpu_outcome(plan: Plan, part: GpuPlan, gpu: Gpu, time_us: float) -> GpuOutcome:
    machine, cache = plan.machine, gpu.cache
    hits = cache.lookups - cache.misses - cache.merged_misses
    samples, sampled_dram_bytes = _samples(machine, gpu, time_us)
    ready_cycles = gpu.tracker.tiles.array["ready_cycle"]
    return GpuOutcome(
        rank=part.rank,
        **_dram(machine, gpu.dram),
        cache={name: hits if name == "hits" else getattr(cache, name) for name in _CACHE},
        tracker={name: getattr(gpu.tracker, name) for name in _TRACKER},
        links=_links(gpu, machine.compute.clock_mhz),
        switched_bytes=gpu.network.switched_bytes,
        units=_units(machine, gpu, time_us),
        tasks=_tasks(plan, gpu),
        stages=_stages(machine, gpu, time_us),
        tile_ready_us=np.where(ready_cycles < 0, np.nan, ready_cycles / machine.compute.clock_mhz),
        samples=samples,
        sampled_dram_bytes=sampled_dram_bytes,
        threshold=0 if gpu.stages.last_held == NEVER else gpu.stages.last_held,
    )


def outcome_of(plan: Plan, system: System, host_seconds: float) -> Outcome:
    time_us = system.end_cycle / plan.machine.compute.clock_mhz
    gpus = tuple(
        _gpu_outcome(plan, part, system.gpus[index], time_us)
        for index, part in enumerate(plan.parts)
    )
    return Outcome(time_us, gpus, plan.sources, host_seconds)


def outcome_of_requests(machine: Machine, dram: Controllers, host_seconds: float) -> Outcome:
    cycles = int(dram.channels.array["last_data_cycle"].max())
    gpu = GpuOutcome(
        rank=0,
        **_dram(machine, dram),
        cache=dict.fromkeys(_CACHE, 0),
        tracker=dict.fromkeys(_TRACKER, 0),
        links=_columns(_LINKS),
        switched_bytes=0,
        units=_columns(_UNITS),
        tasks=_columns(_TASKS),
        stages=_columns(_STAGES),
        tile_ready_us=np.zeros(0),
        samples=_columns(_SAMPLES),
        sampled_dram_bytes=np.zeros((0, 1, OPS), np.int64),
        threshold=0,
    )
    return Outcome(cycles / machine.dram.clock_mhz, (gpu,), ("trace",), host_seconds)
