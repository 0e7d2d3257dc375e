"""Software pipelining: run the collective on one piece of the GEMM after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from archmodel.plan import NONE, GpuBuilder, Wait, Workgroups, workgroups_of
from archmodel.plan.software import barrier, launched
from archmodel.plan.workgroups import flushed
from archmodel.schemes.draft import Draft
from archmodel.schemes.footprint import Indices, footprint, occurrence
from archmodel.schemes.job import Waits
from archmodel.schemes.kernels import is_free, launch_all, library_launches
from archmodel.schemes.pieces import bands_of, rows_of
from archmodel.trace.model import LOAD, STORE, Kernel

OWN_SHARD = -1  # the piece of a workgroup that needs nothing from another GPU


def pipeline(
    draft: Draft,
    *,
    relaunch: bool,
    resident: bool = False,
    guarded: bool = False,
    gemm_pool: int | None = None,
    **transport: Any,
) -> Waits:
    """Two streams. With `relaunch` each piece of the GEMM is a launch of its own; without, one
    launch signals each piece. A `resident` collective is launched once for all pieces.
    A `guarded` one writes straight into its peers' buffers, and so starts with a barrier.
    `transport` is as for `add_collective`."""
    job = draft.job
    if len(draft.pieces) == 1 and not job.independent and (relaunch or not job.gathers):
        job.say_nothing_overlaps("it is cut into only one piece")
    launches = _library_launches(draft) if relaunch and gemm_pool is None else None
    streams: list[_Stream] = [
        _LibraryStream(gpu, draft.start[gpu.rank], launches)
        if launches
        else _GemmStream(draft, gpu, gemm_pool, relaunch)
        for gpu in draft.gpus
    ]
    moved = barrier(draft.plan, draft.start) if guarded else draft.start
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


def _join(streams: list["_Stream"], waits: Waits) -> Waits:
    return [s.gpu.host(s.end, wait) for s, wait in zip(streams, waits, strict=True)]


def _library_launches(draft: Draft) -> list[Sequence[Kernel]] | None:
    """Each piece as a GEMM of its own, if the library may choose and pieces are whole rows."""
    job = draft.job
    if not is_free(job.kernel):
        return None
    if len(draft.pieces) == 1:
        return [library_launches(job.plan, job.kernel)]
    ends = np.cumsum(draft.lengths).tolist()
    rows = [rows_of(job, end - n, n) for end, n in zip(ends, draft.lengths, strict=True)]
    return [library_launches(job.plan, job.kernel, own) for own in rows] if all(rows) else None


class _LibraryStream:
    """One GPU's GEMM as a call of the library for each piece."""

    def __init__(
        self, gpu: GpuBuilder, start: Wait | None, launches: list[Sequence[Kernel]]
    ) -> None:
        self.gpu, self.end, self.launches = gpu, start, launches

    def run(self, piece: int, arrived: Wait | None = None) -> None:
        self.end = launch_all(self.gpu, self.launches[piece], self.gpu.host(self.end, arrived))

    def close(self) -> None:
        pass


class _GemmStream:
    """One GPU's kernel, piece by piece. `end` holds once the pieces so far are in memory."""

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
        self.end = self.launched = launched(self.gpu, self.end, arrived)

    def _add(self, piece: int, arrived: Wait | None) -> None:
        if (self.pieces == piece).any():
            chosen = self._select(piece)
            if arrived:
                chosen.tasks["after_counter"] = self.gpu.host(self.launched, arrived).counter
                chosen.tasks["after_level"] = 1
            self.end = self.gpu.host(self.end, chosen.add(self.launched))

    def _flush(self) -> None:
        self.end = self.end and flushed(self.gpu, self.end)

    def _select(self, piece: int) -> Workgroups:
        """A piece's rows of tiles are walked in groups, as those of a GEMM of its own would be."""
        chosen = np.flatnonzero(self.pieces == piece)
        gemm = self.job.kernel.gemm
        if gemm and gemm.walks_groups and len(chosen) < len(self.pieces):
            _, band = np.unique(self.bands[chosen], return_inverse=True)
            chosen = chosen[np.lexsort((band, occurrence(band), band // gemm.group_rows))]
        return self.workgroups.select(chosen)


_Stream = _LibraryStream | _GemmStream


def _pieces_of(draft: Draft, rank: int | None) -> Indices:
    """Each workgroup's piece: the first that it writes, or the last that it reads. Given a `rank`,
    those that read only that rank's shard are set apart."""
    job = draft.job
    if job.independent:
        return np.zeros(job.kernel.workgroups, np.int64)
    first, last = footprint(job.kernel, job.extent, LOAD if job.gathers else STORE)
    ends = np.cumsum(draft.lengths)
    chunk, start = np.divmod(first, job.cut_bytes)
    last_chunk, stop = np.divmod(last, job.cut_bytes)
    within = chunk == last_chunk
    if not job.gathers:
        return np.where(within, np.searchsorted(ends, start, "right"), 0)
    pieces = np.where(within, np.searchsorted(ends, stop, "right"), len(ends) - 1)
    # A multicast stores the rank's own shard too.
    if rank is not None and not job.uses_switch:
        pieces[within & (chunk == rank)] = OWN_SHARD
    return pieces
