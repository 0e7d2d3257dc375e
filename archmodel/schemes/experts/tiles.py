"""Overlap tile by tile, in one launch of the GEMM: T3, `fused` and `cu-split`.

Tokens leave in the order in which their experts will need them, and a band, which is one row of
tiles, starts once its tokens have landed. Results go back as their bands end.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from archmodel import limits
from archmodel.plan import GpuBuilder, Op, UnitKind, Wait, Workgroups, workgroups_of
from archmodel.plan.occupancy import occupancy
from archmodel.plan.software import launched
from archmodel.plan.workgroups import flushed
from archmodel.schemes.experts.adding import clear, scattered
from archmodel.schemes.experts.flow import Flow, Mover
from archmodel.schemes.experts.stage import ExpertStage
from archmodel.schemes.footprint import footprint
from archmodel.schemes.job import Job, Waits
from archmodel.trace.gemm import DYNAMIC
from archmodel.trace.model import STORE, Kernel
from archmodel.workloads.experts.routing import Indices
from archmodel.workloads.tables import ceil_div

EXPOSED_SHARE = 8  # for the split of the units: about one part in so many cannot overlap


def t3(job: Job) -> Waits:
    """The DMA engine moves the tokens as the tracker releases them, and memory does the sums."""
    stage, t3, dma = ExpertStage(job), job.machine.t3, job.machine.dma
    tokens = stage.tokens_in(dma.block)
    # A block lasts until it has landed, which is about another window after it has left.
    sending = 2 * dma.engines * ceil_div(dma.window, tokens * stage.exchange.vector_bytes)
    mover = Mover(UnitKind.COPY, tokens, not t3.bypass_cache, tracked=True, sending=sending)
    pool = job.plan.pool(UnitKind.COPY, priority=1)
    overlap = _Overlap(stage, stage.shares, mover, pool, in_order_of_need=t3.stagger)
    return overlap.add_into_memory() if t3.op_and_store and not stage.dispatches else overlap.run()


def fused(job: Job) -> Waits:
    """Further wavefronts of the GEMM's own kernel move and sum the tokens, on all its units."""
    stage, machine = ExpertStage(job), job.machine
    tokens, cached = stage.tokens_in(machine.fused.block), machine.collective.cached
    mover = Mover(UnitKind.COMPUTE, tokens, cached, sending=stage.units_alone)

    def with_room(kernel: Kernel) -> Kernel:
        """Persistent workgroups that held every slot would wait for ever."""
        slots = machine.compute.workgroups
        if not kernel.gemm or occupancy(kernel.gemm, machine.compute).resident < slots:
            return kernel
        return replace(kernel, gemm=replace(kernel.gemm, schedule=DYNAMIC))

    kernels = [with_room(kernel) for kernel in stage.shares]
    return _Overlap(stage, kernels, mover, job.plan.pool(UnitKind.COMPUTE, priority=1)).run()


def cu_split(job: Job) -> Waits:
    """The library's kernel keeps units of its own, and the GEMM has the rest."""
    stage, plan = ExpertStage(job), job.plan
    units = stage.units_beside_gemm(EXPOSED_SHARE, job.machine.cu_split.units)
    kernels = [
        stage.retiled(share, units=job.machine.compute.units - units) for share in stage.shares
    ]
    overlap = _Overlap(
        stage, kernels, stage.library([units]), plan.pool(UnitKind.COMPUTE, units=units)
    )
    overlap.gemm_pool = plan.pool(UnitKind.COMPUTE, first=units)
    return overlap.run(last_sum=stage.plain_kernel("sum"))


class _Overlap:
    def __init__(
        self,
        stage: ExpertStage,
        kernels: Sequence[Kernel],
        mover: Mover,
        pool: int,
        *,
        in_order_of_need: bool = True,
    ) -> None:
        self.stage, self.kernels, self.pool, self.flow = stage, kernels, pool, stage.flow(mover)
        self.gemm_pool: int | None = None
        layout, visits = stage.layout, stage.layout.visits
        self.first_rows = {kernel: _first_rows(kernel) for kernel in set(kernels)}
        bands = [
            np.searchsorted(np.unique(self.first_rows[kernel]), np.arange(rows), "right") - 1
            for kernel, rows in zip(kernels, layout.rows, strict=True)
        ]
        self.band = np.concatenate(bands)  # of each visit
        when = visits.row / layout.rows[visits.gpu]
        if not in_order_of_need:
            when = layout.copies.position[visits.copy] / layout.tokens
        self.rows = stage.routes.rows(when, gate=self.band + 1)

    def run(self, last_sum: Flow | None = None) -> Waits:
        return self._dispatch() if self.stage.dispatches else self._combine(last_sum)

    def _workgroups(self, gpu: GpuBuilder) -> tuple[Workgroups, Indices]:
        """And the band of each."""
        kernel = self.kernels[gpu.rank]
        band = np.unique(self.first_rows[kernel], return_inverse=True)[1]
        return workgroups_of(gpu, kernel, pool=self.gemm_pool), band

    def _dispatch(self) -> Waits:
        stage, flow, ends = self.stage, self.flow, []
        ready = flow.target(stage.layout.visits.gpu, self.band)
        stage.routes.dispatch(flow, self.rows, ready, staged=False)
        flow.seal()
        for gpu, opened in zip(stage.gpus, stage.handshake(), strict=True):
            start, (workgroups, band) = launched(gpu, opened), self._workgroups(gpu)
            moved = flow.add(gpu, [start], self.pool)
            landed = ready.waits(gpu.rank)[: band.max() + 1]
            releases = np.array([gpu.host(start, wait).counter for wait in landed])
            workgroups.tasks["after_counter"], workgroups.tasks["after_level"] = releases[band], 1
            ends.append(flushed(gpu, gpu.host(workgroups.add(start), moved)))
        return ends

    def _combine(self, last_sum: Flow | None) -> Waits:
        stage, flow, ends = self.stage, self.flow, []
        arrived = stage.routes.combine(flow, self.rows, staged=False, later=last_sum)
        flow.seal()
        if last_sum:
            last_sum.seal()
        made = stage.plan.counter("band", int(self.band.max()) + 1)
        starts = [launched(gpu, stage.job.start[gpu.rank]) for gpu in stage.gpus]
        for gpu, start, opened in zip(stage.gpus, starts, stage.handshake(), strict=True):
            workgroups, band = self._workgroups(gpu)
            accesses = workgroups.accesses
            stores = np.flatnonzero(accesses["op"] == Op.WRITE)
            accesses["landed"][stores] = (
                made + band[workgroups.steps["task"][accesses["step"][stores]]]
            )
            if flow.mover.kind == UnitKind.COPY:
                accesses["cached"][stores] = flow.mover.cached
            rows = np.bincount(self.band[stage.layout.visits.gpu == gpu.rank])
            bands = map(Wait, range(made, made + len(rows)), (rows * flow.vector_bytes).tolist())
            gates = list(accumulate(bands, gpu.host, initial=opened))
            end = flushed(gpu, gpu.host(workgroups.add(start), flow.add(gpu, gates, self.pool)))
            if last_sum:
                end = stage.launch(last_sum, gpu, end, *arrived.waits(gpu.rank))
            ends.append(end)
        return ends

    def add_into_memory(self) -> Waits:
        stage, flow, after, ends = self.stage, self.flow, self.stage.job.start, []
        sums = stage.routes.combine_by_adding(flow, self.rows)
        flow.seal()
        if stage.machine.t3.clear_output:
            after = clear(stage, sums, flow.mover.cached)
        starts = [launched(gpu, after[gpu.rank]) for gpu in stage.gpus]
        accesses = 0
        for gpu, start, opened in zip(stage.gpus, starts, stage.handshake(after), strict=True):
            workgroups = scattered(self._workgroups(gpu)[0], stage, flow, sums)
            limits.SCATTERED_STORES.check(accesses := accesses + len(workgroups.accesses))
            computed, moved = workgroups.add(start), flow.add(gpu, [opened], self.pool)
            ends.append(flushed(gpu, gpu.host(computed, moved, *sums.home.waits(gpu.rank))))
        return ends


def _first_rows(kernel: Kernel) -> Indices:
    """Of each workgroup's tile."""
    if not (kernel.gemm and kernel.output):
        return np.zeros(kernel.workgroups, np.int64)
    row_bytes = kernel.output.size_bytes // kernel.gemm.m
    return footprint(kernel, kernel.output, STORE).first // row_bytes
