"""Turn a trace's kernel into tasks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from archmodel.plan import tables
from archmodel.plan.builder import GpuBuilder
from archmodel.plan.tables import Access, Op, Step, Task, UnitKind, Wait
from archmodel.trace.model import STORE, Kernel

KERNEL_SOURCES = ("gemm", "kernel")  # the second for a trace that names no GEMM


@dataclass
class Workgroups:
    """A kernel's workgroups as plan rows. A scheme edits the arrays, then calls `add`."""

    gpu: GpuBuilder
    tasks: NDArray[np.void]  # one for each workgroup; tasks released together start in this order
    steps: NDArray[np.void]
    accesses: NDArray[np.void]  # in the kernel's order

    def select(self, workgroups: NDArray[np.int64]) -> "Workgroups":
        """These workgroups only, in this order. Steps and accesses keep their own order."""
        position = np.full(len(self.tasks), -1)
        position[workgroups] = np.arange(len(workgroups))
        kept = position[self.steps["task"]] >= 0
        steps, accesses = self.steps[kept], self.accesses[kept[self.accesses["step"]]]
        steps["task"] = position[steps["task"]]
        accesses["step"] = (np.cumsum(kept) - 1)[accesses["step"]]
        return Workgroups(self.gpu, self.tasks[workgroups], steps, accesses)

    def add(self, after: Wait | None = None) -> Wait:
        """Add them to the plan; `after` releases all without a counter. Returns their end."""
        done = self.gpu.counter()
        tasks = self.tasks.copy()
        tasks["done"] = done
        if after:
            free = tasks["after_counter"] == tables.NONE
            tasks["after_counter"][free] = after.counter
            tasks["after_level"][free] = after.level
        self.gpu.extend(tasks, self.steps, self.accesses)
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
    task = Task(
        plan.pool(UnitKind.COMPUTE) if pool is None else pool,
        plan.source(source),
        plan.phase(source),
        depth=compute.prefetch_depth,
        stage=plan.stage,
        in_kernel=source in KERNEL_SOURCES,
    )
    tasks = np.full(kernel.workgroups, np.array(tuple(task), tables.TASK))

    steps = np.full(len(kernel.steps), np.array(tuple(Step(0)), tables.STEP))
    steps["task"] = kernel.steps["workgroup"]
    steps["flops"] = np.ceil(kernel.steps["flops"] / compute.rate(kernel.dtype))
    steps["repeat"] = kernel.steps["repeat"]

    accesses = np.full(len(kernel.accesses), np.array((0, *Access(0, 0)), tables.ACCESS))
    for name in ("step", "address", "row_bytes", "rows", "row_stride", "repeat_stride"):
        accesses[name] = kernel.accesses[name]
    stores = kernel.accesses["op"] == STORE
    accesses["op"][stores] = Op.WRITE
    if kernel.output:
        address = accesses["address"]
        produces = stores & (address >= kernel.output.address) & (address < kernel.output.end)
        accesses["origin"][produces] = address[produces]
    return Workgroups(gpu, tasks, steps, accesses)


def launch(
    gpu: GpuBuilder, kernel: Kernel, after: Wait | None = None, *, source: str = "gemm"
) -> Wait:
    """A plain launch: its latency, its workgroups and its flush. Returns its end."""
    machine = gpu.plan.machine
    launched = gpu.host(after, delay_ns=machine.compute.launch_ns)
    done = workgroups_of(gpu, kernel, source=source).add(launched)
    return gpu.host(done, flush=True, phase="flush") if machine.cache.flush_after_kernel else done
