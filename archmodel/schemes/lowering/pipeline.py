"""Software pipelining: run the collective on one piece of the GEMM after another."""

from typing import Any

import numpy as np

from archmodel.plan import NONE, GpuBuilder, Wait, Workgroups, workgroups_of
from archmodel.schemes.draft import Draft
from archmodel.schemes.footprint import Indices, footprint, occurrence
from archmodel.schemes.job import Waits
from archmodel.schemes.pieces import bands_of
from archmodel.trace.model import LOAD, STORE

OWN_SHARD = -1  # the piece of a workgroup that needs nothing from another GPU


def pipeline(
    draft: Draft,
    *,
    relaunch: bool,
    resident: bool = False,
    gemm_pool: int | None = None,
    **transport: Any,
) -> Waits:
    """Two streams. With `relaunch` each piece of the GEMM is a launch of its own; without, one
    launch signals each piece. A `resident` collective is launched once for all pieces.
    `transport` is as for `add_collective`."""
    job = draft.job
    streams = [_GemmStream(draft, gpu, gemm_pool, relaunch) for gpu in draft.gpus]
    moved = draft.start
    for piece in range(len(draft.pieces)):
        transport["launch"] = piece == 0 or not resident
        if job.independent or job.gathers:
            moved = draft.collective(moved, piece, **transport)
            for stream, arrived in zip(streams, moved, strict=True):
                stream.run(piece, None if job.independent else arrived)
        else:
            for stream in streams:
                stream.run(piece)
            moved = draft.collective(_join(streams, moved), piece, **transport)
    for stream in streams:
        stream.close()
    return _join(streams, moved)


def _join(streams: list["_GemmStream"], waits: Waits) -> Waits:
    return [s.gpu.host(s.end, wait) for s, wait in zip(streams, waits, strict=True)]


class _GemmStream:
    """One GPU's GEMM, piece by piece. `end` holds once the pieces so far are in memory."""

    def __init__(self, draft: Draft, gpu: GpuBuilder, pool: int | None, relaunch: bool) -> None:
        job = self.job = draft.job
        self.gpu, self.relaunch = gpu, relaunch
        self.workgroups = workgroups_of(gpu, job.kernel, pool=pool)
        self.end = self.launched = draft.start[gpu.rank]
        self.bands, self.pieces = bands_of(job), _pieces_of(draft, None if relaunch else gpu.rank)
        if not relaunch:
            self._launch(None)
            self._add(OWN_SHARD, None)
            if not (job.independent or job.gathers):
                # The collective reads each piece before the kernel's end flushes the cache.
                accesses = self.workgroups.accesses
                accesses["cached"][accesses["origin"] != NONE] = job.machine.collective.cached

    def run(self, piece: int, arrived: Wait | None = None) -> None:
        if not self.relaunch:
            self._add(piece, arrived)
        elif (self.pieces == piece).any():
            self._launch(arrived)
            self._add(piece, None)
            self._flush()

    def close(self) -> None:
        if not self.relaunch:
            self._flush()

    def _launch(self, arrived: Wait | None) -> None:
        delay_ns = self.job.machine.compute.launch_ns
        self.end = self.launched = self.gpu.host(self.end, arrived, delay_ns=delay_ns)

    def _add(self, piece: int, arrived: Wait | None) -> None:
        if (self.pieces == piece).any():
            chosen = self._select(piece)
            if arrived:
                chosen.tasks["after_counter"] = self.gpu.host(self.launched, arrived).counter
                chosen.tasks["after_level"] = 1
            self.end = self.gpu.host(self.end, chosen.add(self.launched))

    def _flush(self) -> None:
        if self.job.machine.cache.flush_after_kernel:
            self.end = self.gpu.host(self.end, flush=True, phase="flush")

    def _select(self, piece: int) -> Workgroups:
        """A piece's rows of tiles are walked in groups, as those of a GEMM of its own would be."""
        chosen = np.flatnonzero(self.pieces == piece)
        gemm = self.job.kernel.gemm
        if gemm and gemm.walks_groups and len(chosen) < len(self.pieces):
            _, band = np.unique(self.bands[chosen], return_inverse=True)
            chosen = chosen[np.lexsort((band, occurrence(band), band // gemm.group_rows))]
        return self.workgroups.select(chosen)


def _pieces_of(draft: Draft, rank: int | None) -> Indices:
    """Each workgroup's piece: the first that it writes, or the last that it reads. Given a `rank`,
    those that read only that rank's shard are set apart."""
    job = draft.job
    first, last = footprint(job.kernel, job.extent, LOAD if job.gathers else STORE)
    ends = np.cumsum(draft.lengths)
    chunk, start = np.divmod(first, job.cut_bytes)
    last_chunk, stop = np.divmod(last, job.cut_bytes)
    within = chunk == last_chunk
    if not job.gathers:
        return np.where(within, np.searchsorted(ends, start, "right"), 0)
    pieces = np.where(within, np.searchsorted(ends, stop, "right"), len(ends) - 1)
    # A multicast stores the rank's own shard too.
    if rank is not None and not (job.independent or job.uses_switch):
        pieces[within & (chunk == rank)] = OWN_SHARD
    return pieces
