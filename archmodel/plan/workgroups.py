"""Turn a trace's kernel into tasks."""

from dataclasses import dataclass

import numpy as np

from archmodel.plan import tables
from archmodel.plan.builder import GpuBuilder
from archmodel.plan.occupancy import occupancy, warn_if_none_fits
from archmodel.plan.rows import TaskRows
from archmodel.plan.schedules import Schedule
from archmodel.plan.software import launched
from archmodel.plan.tables import Access, Op, Step, Task, UnitKind, Wait
from archmodel.trace.gemm import DYNAMIC, PERSISTENT, STREAM_K
from archmodel.trace.model import STORE, VECTOR_STEP, Kernel

KERNEL_SOURCES = ("gemm", "kernel")  # the second for a trace that names no GEMM


@dataclass
class Workgroups(TaskRows):
    """A kernel's tiles as plan rows, a task for each. A scheme edits them, then calls `add`."""

    gpu: GpuBuilder
    schedule: Schedule  # shared by all that are selected from them

    def add(self, after: Wait | None = None) -> Wait:
        """Add them to the plan; `after` releases all without a counter. Returns their end.

        Selections that are added with the same `after` are one launch.
        """
        done = self.gpu.counter()
        tasks = self.tasks.copy()
        tasks["done"] = done
        if after:
            free = tasks["after_counter"] == tables.NONE
            tasks["after_counter"][free] = after.counter
            tasks["after_level"][free] = after.level
        rows = self.schedule.arrange(self.gpu, TaskRows(tasks, self.steps, self.accesses), after)
        self.gpu.extend(rows.tasks, rows.steps, rows.accesses)
        return Wait(done, len(tasks))


def workgroups_of(
    gpu: GpuBuilder,
    kernel: Kernel,
    *,
    pool: int | None = None,
    source: str = "gemm",
) -> Workgroups:
    """The kernel as it is: cached, local, and on all compute units unless `pool` is given."""
    plan, compute = gpu.plan, gpu.plan.machine.compute
    stages, resident = occupancy(kernel.gemm, compute)
    warn_if_none_fits(kernel.gemm, compute, stages)
    task = Task(
        plan.pool(UnitKind.COMPUTE) if pool is None else pool,
        plan.source(source),
        plan.phase(source),
        depth=stages,
        stage=plan.stage,
        in_kernel=source in KERNEL_SOURCES,
        resident=kernel.pace.resident or resident,
        start_ps=round(1000 * compute.tile_start_ns) if kernel.gemm else 0,
    )
    tasks = np.full(kernel.workgroups, np.array(tuple(task), tables.TASK))
    if kernel.clusters is not None:
        tasks["cluster"] = kernel.clusters

    steps = np.full(len(kernel.steps), np.array(tuple(Step(0)), tables.STEP))
    steps["task"] = kernel.steps["workgroup"]
    steps["flops"] = np.ceil(kernel.steps["flops"] / compute.rate(kernel.dtype))
    if kernel.steps.dtype == VECTOR_STEP:
        steps["flops"] += (kernel.steps["vector_ops"] * compute.flops_per_vector_op).astype(int)
    steps["repeat"] = kernel.steps["repeat"]

    accesses = np.full(len(kernel.accesses), np.array((0, *Access(0, 0)), tables.ACCESS))
    for name in ("step", "address", "row_bytes", "rows", "row_stride", "repeat_stride"):
        accesses[name] = kernel.accesses[name]
    for array in kernel.divided:
        inside = (accesses["address"] >= array.address) & (accesses["address"] < array.end)
        accesses["address"][inside] += gpu.rank * (array.size_bytes // plan.gpus)
    stores = kernel.accesses["op"] == STORE
    accesses["op"][stores] = Op.WRITE
    if kernel.output:
        address = accesses["address"]
        produces = stores & (address >= kernel.output.address) & (address < kernel.output.end)
        accesses["origin"][produces] = address[produces]
    sizes = accesses["row_bytes"] * accesses["rows"]
    if kernel.gemm:
        stored_bytes = np.bincount(accesses["step"], sizes * stores, len(steps))
        steps["delay_ps"] = np.rint(1000 * compute.epilogue_ns(stored_bytes))
    if kernel.pace.gb_per_s:
        loaded_bytes = np.bincount(accesses["step"], sizes * ~stores, len(steps))
        steps["delay_ps"] = np.rint(1000 * loaded_bytes / kernel.pace.gb_per_s)
    return Workgroups(tasks, steps, accesses, gpu, _schedule(gpu, kernel))


def _schedule(gpu: GpuBuilder, kernel: Kernel) -> Schedule:
    cluster_size = 1 if kernel.clusters is None else int(np.bincount(kernel.clusters).max())
    if not kernel.gemm:
        return Schedule(PERSISTENT if kernel.pace.persistent else DYNAMIC, cluster_size)
    if kernel.gemm.schedule == STREAM_K:  # its workspace lies above its matrices
        gpu.plan.reserve(kernel.end_address)
    return Schedule(kernel.gemm.schedule, cluster_size, kernel.gemm.accumulator_bytes)


def launch(
    gpu: GpuBuilder, kernel: Kernel, after: Wait | None = None, *, source: str = "gemm"
) -> Wait:
    """A plain launch: its latency, its workgroups and its flush. Returns its end."""
    running = launched(gpu, after, start_ns=kernel.pace.start_ns)
    return flushed(gpu, workgroups_of(gpu, kernel, source=source).add(running))


def flushed(gpu: GpuBuilder, ended: Wait) -> Wait:
    """The end of a kernel, on a machine that then flushes its cache."""
    flushes = gpu.plan.machine.cache.flush_after_kernel
    return gpu.host(ended, flush=True, phase="flush") if flushes else ended
