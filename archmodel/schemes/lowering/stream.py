"""Overlap tile by tile: one launch, whose own stores or loads are a step of the collective."""

import numpy as np

from archmodel.collectives import library
from archmodel.collectives.chunks import chunk_size
from archmodel.collectives.offload import Offload, Target, derive
from archmodel.collectives.program import Buffer, Program
from archmodel.collectives.runtime import IN_SWITCH, algorithm_for
from archmodel.collectives.runtime.copies import COPY_PIECE_BYTES
from archmodel.plan import (
    GpuBuilder,
    Wait,
    Workgroups,
    workgroups_of,
)
from archmodel.plan.occupancy import occupancy
from archmodel.plan.software import barrier, launched, meeting, signalled
from archmodel.schemes.draft import Draft
from archmodel.schemes.footprint import footprint
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.address_map import KERNEL, AddressMap, Mechanism
from archmodel.schemes.lowering.orders import staggered
from archmodel.schemes.lowering.tiling import output_tiling, plain_tiling
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, LOAD, REDUCE_SCATTER

TRACKED_TILE_BYTES = 8 << 10  # of data that no wavefront produces; as a 64 x 64 tile of fp16


class Stream:
    """A job whose collective is offloaded to an address map.

    `algorithm` is the scheme's own, for when `collective.algorithm` leaves the choice open.
    """

    def __init__(
        self,
        job: Job,
        mechanism: Mechanism,
        algorithm: str,
        *,
        stagger: bool = True,
    ) -> None:
        job.refuse_independent()
        self.job, self.stagger = job, stagger or job.gathers
        offload = derive(_program(job, algorithm))
        edges = _edges(job, offload)
        if job.gathers:
            size_bytes = COPY_PIECE_BYTES if mechanism.queued else TRACKED_TILE_BYTES
            tiling = plain_tiling(job.kernel, edges, size_bytes)
        else:
            tiling = output_tiling(job.kernel, edges)
        alike = offload.symmetric and tiling.repeats_every(offload.layout.chunks_per_rank)
        self.draft = Draft(job, symmetric=alike and self.stagger, in_place=offload.layout.in_place)
        self.map = AddressMap(self.draft, offload, tiling, mechanism)
        compute = job.machine.compute
        wave = compute.units * occupancy(job.kernel.gemm, compute).resident
        if not job.gathers and job.kernel.workgroups <= wave:
            job.say_nothing_overlaps("all its tiles end together, in one wave")

    def run(self, start: Waits) -> Waits:
        job, draft, mechanism = self.job, self.draft, self.map.mechanism
        # No peer may be written to before it is ready. Only queued copies need a kernel for that.
        ready = barrier(draft.plan, start, launch=mechanism.queued)
        ends: Waits = [self._overlap(gpu, start[gpu.rank], ready[gpu.rank]) for gpu in draft.gpus]
        if job.kind != self.map.offload.layout.collective:  # the all-gather stays serial
            if mechanism.cached and not job.machine.collective.cached:
                ends = meeting(draft.plan, ends)  # or a peer's write-back could undo our write
            ends = draft.gather_sums(ends)
        elif mechanism.queued:  # a shard may be written again only when every peer has it
            ends = barrier(draft.plan, ends)
        return ends

    def _overlap(self, gpu: GpuBuilder, start: Wait | None, ready: Wait | None) -> Wait:
        running = launched(gpu, start)
        both = running if ready == start else gpu.host(running, ready)
        workgroups = workgroups_of(gpu, self.map.tiling.kernel)
        if self.job.gathers:
            computed = self._await_input(workgroups, running).add(running)
        else:
            computed = self._map_output(workgroups).add(both)
        start = gpu.host(ready) if self.map.mechanism.queued else both
        moved = self.map.program(gpu, start, computed)
        flush = self.job.machine.cache.flush_after_kernel
        return gpu.host(computed, moved, flush=flush, phase="flush")

    def _map_output(self, workgroups: Workgroups) -> Workgroups:
        """Send each store where the map says, and order the workgroups by their chunks."""
        gpu, tiling = workgroups.gpu, self.map.tiling
        share = self.map.offload.ranks[gpu.rank]
        position_of = np.full(len(workgroups.tasks), len(share.order))
        leaves = np.zeros(len(workgroups.tasks), bool)
        for position, chunk in reversed(list(enumerate(share.order))):
            tiles, cell = tiling.tiles[chunk], share.stores[chunk]
            remote = cell.rank != gpu.rank
            landing = self.map.landing(cell, Target(gpu.rank, KERNEL))
            fields = self.map.route(
                landing, tiles["offset"], np.arange(len(tiles)), self.map.blocks[chunk]
            )
            fields["cached"] = self.map.mechanism.cached
            if remote:
                fields["source"] = gpu.plan.source(self.map.label())
            for name, value in fields.items():
                workgroups.accesses[name][tiles["access"]] = value
            position_of[tiles["workgroup"]], leaves[tiles["workgroup"]] = position, remote
        if not self.stagger:
            return workgroups
        return workgroups.select(staggered(self.job, position_of, leaves))

    def _await_input(self, workgroups: Workgroups, running: Wait) -> Workgroups:
        """Release each workgroup when the blocks that it reads have landed, and order them so."""
        gpu, tiling, job = workgroups.gpu, self.map.tiling, self.job
        landed: dict[int, Wait] = {}  # by the block's offset in the input
        hops: dict[int, int] = {}
        for index, (place, *_) in enumerate(self.map.offload.ranks[gpu.rank].cells):
            cell = Target(gpu.rank, index)
            if place.buffer is Buffer.output:
                chunk = self.map.chunk_of[cell]
                firsts = np.unique(self.map.blocks[chunk], return_index=True)[1]
                offsets = (
                    tiling.edges[chunk] - tiling.edges[0] + tiling.tiles[chunk]["offset"][firsts]
                )
                for offset, wait in zip(offsets.tolist(), self.map.complete(cell), strict=True):
                    hops[offset] = self.map.hops(cell)
                    if hops[offset]:
                        landed[offset] = signalled(gpu, wait) if self.map.mechanism.queued else wait
        starts = sorted(hops)
        edges = footprint(job.kernel, job.extent, LOAD)
        spans = np.searchsorted(starts, np.stack(edges, axis=1), "right") - 1
        needs, need_of = np.unique(spans, axis=0, return_inverse=True)
        releases = [
            gpu.host(running, *map(landed.get, starts[first : last + 1])).counter
            for first, last in needs
        ]
        workgroups.tasks["after_counter"] = np.array(releases)[need_of.ravel()]
        workgroups.tasks["after_level"] = 1
        # A persistent workgroup takes its tiles in order, and would wait for the last shard first.
        turns = [max(map(hops.__getitem__, starts[a : b + 1]), default=0) for a, b in needs]
        return workgroups.select(np.argsort(np.array(turns)[need_of.ravel()], kind="stable"))


def _program(job: Job, default: str) -> Program:
    if isinstance(job.collective, Program):
        return job.collective
    algorithm = job.machine.collective.algorithm
    if algorithm_for(job.machine, job.kind, gpus=job.gpus) == "rails":
        algorithm = "rails"  # as serial does across nodes; one ring would use one network card
    elif algorithm in ("auto", IN_SWITCH):
        algorithm = "direct" if job.kind == ALL_TO_ALL else default
    kind = job.kind
    halves = REDUCE_SCATTER, ALL_GATHER
    if kind == ALL_REDUCE and all(algorithm in library.algorithms(half) for half in halves):
        kind = REDUCE_SCATTER
    return library.for_plans(
        kind, algorithm, job.gpus, gpus_per_node=job.machine.nodes.gpus_per_node
    )


def _edges(job: Job, offload: Offload) -> np.ndarray:
    """The addresses at which the program's chunks begin, and the end of the last."""
    (address, size_bytes), chunks = job.extent, offload.layout.chunks
    index = np.arange(chunks + 1)
    if isinstance(job.collective, Program):
        offsets = index * job.collective.chunk_bytes(size_bytes)
    elif chunks % job.gpus:
        offsets = index * chunk_size(size_bytes, chunks)
    else:  # each rank's share is cut on its own, so that rounding moves no byte to another owner
        share_bytes, parts = job.chunk_bytes(size_bytes), chunks // job.gpus
        owner, part = np.divmod(index, parts)
        within = np.minimum(part * chunk_size(share_bytes, parts), share_bytes)
        offsets = owner * share_bytes + within
    return address + np.minimum(offsets, size_bytes)
