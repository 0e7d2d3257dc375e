"""Overlap tile by tile: one launch, whose own stores or loads are a step of the collective."""

import numpy as np
from numpy.typing import NDArray

from archmodel.collectives import library
from archmodel.collectives.chunks import chunk_size
from archmodel.collectives.offload import Offload, Target, derive
from archmodel.collectives.program import Buffer, Program
from archmodel.collectives.runtime import IN_SWITCH, add_collective, algorithm_for
from archmodel.collectives.runtime.copies import COPY_PIECE_BYTES
from archmodel.plan import (
    Control,
    GpuBuilder,
    Wait,
    Workgroups,
    workgroups_of,
)
from archmodel.schemes.draft import Draft
from archmodel.schemes.footprint import Indices, footprint, occurrence
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.lowering.address_map import KERNEL, AddressMap, Mechanism
from archmodel.schemes.lowering.tiling import output_tiling, plain_tiling
from archmodel.schemes.pieces import bands_of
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

    def run(self, start: Waits) -> Waits:
        job, draft, machine = self.job, self.draft, self.job.machine
        ends: Waits = [self._overlap(gpu, start[gpu.rank]) for gpu in draft.gpus]
        if job.kind != self.map.offload.layout.collective:  # the all-gather stays serial
            if self.map.mechanism.cached and not machine.collective.cached:
                ends = barrier(draft, ends)  # or a peer's write-back could undo a write of ours
            ends = add_collective(draft.plan, ALL_GATHER, draft.pieces[0].buffer, ends)
        return ends

    def _overlap(self, gpu: GpuBuilder, start: Wait | None) -> Wait:
        machine = self.job.machine
        launched = gpu.host(
            start, delay_ns=machine.compute.launch_ns, control=Control.KERNEL_STARTS
        )
        workgroups = workgroups_of(gpu, self.map.tiling.kernel)
        if self.job.gathers:
            self._await_input(workgroups, launched)
        else:
            workgroups = self._map_output(workgroups)
        computed = workgroups.add(launched)
        moved = self.map.program(gpu, gpu.host(start) if self.map.mechanism.queued else launched)
        # Until its first workgroup ends the kernel has stored nothing, and so has run alone.
        measured = gpu.host(Wait(computed.counter, 1), control=Control.FIRST_WAVE_ENDS)
        ended = gpu.host(measured, computed, control=Control.KERNEL_ENDS)
        return gpu.host(ended, moved, flush=machine.cache.flush_after_kernel, phase="flush")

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
        order = np.argsort(position_of, kind="stable")
        if self.job.machine.link.topology != "switch" and len(set(position_of[leaves])) > 1:
            order = np.append(_together(self.job, position_of, leaves), order[~leaves[order]])
        return workgroups.select(order)

    def _await_input(self, workgroups: Workgroups, launched: Wait) -> None:
        """Release each workgroup when the blocks that it reads have landed."""
        gpu, tiling, job = workgroups.gpu, self.map.tiling, self.job
        landed: dict[int, Wait | None] = {}  # by the block's offset in the input
        for index, (place, *_) in enumerate(self.map.offload.ranks[gpu.rank].cells):
            cell = Target(gpu.rank, index)
            if place.buffer is Buffer.output:
                chunk = self.map.chunk_of[cell]
                firsts = np.unique(self.map.blocks[chunk], return_index=True)[1]
                offsets = (
                    tiling.edges[chunk] - tiling.edges[0] + tiling.tiles[chunk]["offset"][firsts]
                )
                for offset, wait in zip(offsets.tolist(), self.map.complete(cell), strict=True):
                    landed[offset] = None if self.map.is_present(cell) else wait
        starts = sorted(landed)
        edges = footprint(job.kernel, job.extent, LOAD)
        spans = np.searchsorted(starts, np.stack(edges, axis=1), "right") - 1
        needs, need_of = np.unique(spans, axis=0, return_inverse=True)
        releases = [
            gpu.host(launched, *(landed[start] for start in starts[first : last + 1])).counter
            for first, last in needs
        ]
        workgroups.tasks["after_counter"] = np.array(releases)[need_of.ravel()]
        workgroups.tasks["after_level"] = 1


def barrier(draft: Draft, after: Waits) -> Waits:
    """Each GPU tells all the others that it has come this far, and waits to hear the same."""
    heard, ranks = draft.gpus[0].counter(), range(draft.job.gpus)
    return [gpu.barrier(heard, ranks, wait) for gpu, wait in zip(draft.gpus, after, strict=True)]


def _together(job: Job, chunk_of: Indices, leaves: NDArray[np.bool_]) -> Indices:
    """An order in which the chunks that leave are made side by side, so that all links are busy.

    Each gives only a few rows of tiles to a group, or a wave's operands would overflow the cache.
    """
    chosen = np.flatnonzero(leaves)
    chunk = chunk_of[chosen]
    if not job.kernel.gemm or not job.kernel.gemm.walks_groups:
        return chosen[np.lexsort((chunk, occurrence(chunk)))]
    bands, band = np.unique(np.stack([chunk, bands_of(job)[chosen]]), axis=1, return_inverse=True)
    band = band.ravel()
    group = occurrence(bands[0]) // max(job.kernel.gemm.group_rows // len(set(chunk)), 1)
    return chosen[np.lexsort((band, occurrence(band), group[band]))]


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
