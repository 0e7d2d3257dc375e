"""Overlap launch by launch: `chunked` and `copy-engine`.

A piece is a run of a GPU's experts, not of its tokens, so that no weights are read twice. A token
travels with the first piece that needs it, and its result with the last that makes a part of it.
"""

from itertools import pairwise

import numpy as np

from archmodel.collectives.runtime.call import runs
from archmodel.collectives.runtime.copies import COPY_PIECE_BYTES, COPY_PIECES_IN_FLIGHT
from archmodel.errors import NotApplicableError
from archmodel.plan import Access, GpuBuilder, Signal, TrafficClass, UnitKind, Wait, workgroups_of
from archmodel.plan.software import copy_started, launched, signalled
from archmodel.plan.workgroups import flushed
from archmodel.schemes.experts.flow import Flags
from archmodel.schemes.experts.stage import ExpertStage
from archmodel.schemes.job import Job, Waits
from archmodel.trace.model import Kernel
from archmodel.workloads.experts.layout import numbered
from archmodel.workloads.experts.routing import Indices

SNAP = 0.25  # of a piece: how far a cut moves to fall between two experts


class _Pieces:
    def __init__(self, job: Job, most: int) -> None:
        self.stage = stage = ExpertStage(job)
        layout, visits = stage.layout, stage.layout.visits
        self.edges = np.array([_edges(kernel, most) for kernel in stage.shares])
        self.edges = self.edges[:, np.append(True, np.diff(self.edges).any(axis=0))]
        self.count = self.edges.shape[1] - 1
        piece = np.repeat(np.tile(np.arange(self.count), layout.gpus), np.diff(self.edges).ravel())
        self.rows = stage.routes.rows(piece + visits.row / layout.rows[visits.gpu])
        self.piece = piece  # of each visit

    def gemm(self, gpu: GpuBuilder, piece: int, *after: Wait | None, spared: int = 0) -> Wait:
        """Launch a piece on all units but the first `spared`. Returns its end."""
        stage, rows = self.stage, range(*self.edges[gpu.rank, piece : piece + 2].tolist())
        if not rows:
            return gpu.host(*after)
        units = stage.machine.compute.units - spared
        kernel = stage.retiled(stage.shares[gpu.rank], units=units, rows=rows)
        pool = stage.plan.pool(UnitKind.COMPUTE, first=spared)
        return flushed(gpu, workgroups_of(gpu, kernel, pool=pool).add(launched(gpu, *after)))


def _edges(kernel: Kernel, pieces: int) -> Indices:
    """The first row of each piece, and the end of the last. No cut falls within a tile."""
    if not (gemm := kernel.gemm):
        return np.zeros(pieces + 1, np.int64)
    experts = np.cumsum([0, *gemm.groups])
    bands = np.concatenate(
        [*(np.arange(*span, gemm.tile[0]) for span in pairwise(experts)), [gemm.m]]
    )
    even = np.linspace(0, gemm.m, pieces + 1)
    expert, band = (cuts[np.abs(cuts - even[:, None]).argmin(axis=1)] for cuts in (experts, bands))
    return np.where(np.abs(expert - even) <= SNAP * gemm.m / pieces, expert, band)


def chunked(job: Job) -> Waits:
    """A kernel on a second stream exchanges each piece. The GEMM beside it leaves it its units."""
    pieces = _Pieces(job, job.machine.chunked.chunks)
    stage, last = pieces.stage, pieces.count - 1
    units = [stage.units_beside_gemm(pieces.count) if last else 0] * last
    units.insert(0 if stage.dispatches else last, stage.units_alone)
    flow, total = stage.flow(stage.library(units)), stage.plain_kernel("sum")
    if stage.dispatches:
        ready = flow.target(stage.layout.visits.gpu, pieces.piece)
        stage.routes.dispatch(flow, pieces.rows, ready, staged=False)
    else:
        ready = stage.routes.combine(flow, pieces.rows, staged=False, later=total)
    flow.seal()
    total.seal()
    ends = []
    for gpu, moved in zip(stage.gpus, stage.handshake(), strict=True):
        computed, landed = job.start[gpu.rank], ready.waits(gpu.rank)
        for piece, own in enumerate(units):
            pool = job.plan.pool(UnitKind.COMPUTE, units=own, priority=1)
            if stage.dispatches:
                moved = flow.add(gpu, [launched(gpu, moved)], pool, piece)
                spared = units[piece + 1] if piece < last else 0
                computed = pieces.gemm(gpu, piece, computed, moved, landed[piece], spared=spared)
            else:
                computed = pieces.gemm(gpu, piece, computed, spared=piece and units[piece - 1])
                moved = flow.add(gpu, [launched(gpu, moved, computed)], pool, piece)
        ends.append(computed if stage.dispatches else stage.launch(total, gpu, moved, *landed))
    return ends


def copy_engine(job: Job) -> Waits:
    """A copy needs one run of bytes, so kernels pack what each peer gets, and unpack what came."""
    pieces = _Pieces(job, job.machine.copy_engine.chunks)
    if pieces.stage.routes.hops.forwards.any():
        raise NotApplicableError(
            "a queued copy cannot pass tokens on within a node; set experts.forwards=false"
        )
    return _copied_dispatch(pieces) if pieces.stage.dispatches else _copied_combine(pieces)


class _Copies:
    """One queued copy for each piece and peer, from an outbox to an inbox."""

    def __init__(self, stage: ExpertStage, piece: Indices, source: Indices, goal: Indices) -> None:
        self.stage, self.piece, self.source, self.goal = stage, piece, source, goal
        routes, gpus = stage.routes, stage.plan.gpus
        self.sent: Flags = source != goal
        self.turn, index = (goal - source) % gpus, routes.copies.position
        self.outbox = routes.buffer("outbox", numbered(source, piece, self.turn, index))
        self.inbox = routes.buffer("inbox", numbered(goal, piece, self.turn, index))
        self.first_counter = stage.plan.counter("copies", int(piece.max()) + 1)

    def send(self, gpu: GpuBuilder, piece: int, after: Wait) -> Wait:
        """Queue them, the next rank's first. Returns the moment when all their flags are sent."""
        stage, ends = self.stage, [after]
        own = np.flatnonzero(self.sent & (self.source == gpu.rank) & (self.piece == piece))
        own = own[np.argsort(self.outbox[own])]
        _, firsts, counts = np.unique(self.turn[own], return_index=True, return_counts=True)
        for copy, count in zip(own[firsts].tolist(), counts.tolist(), strict=True):
            done, peer = gpu.counter(), int(self.goal[copy])
            task = gpu.task(
                stage.plan.pool(UnitKind.COPY),
                stage.job.kind,
                traffic_class=TrafficClass.COMMUNICATION,
                after=copy_started(gpu, after),
                done=done,
                depth=COPY_PIECES_IN_FLIGHT,
            )
            step_bytes = min(COPY_PIECE_BYTES, stage.machine.dma.window)
            for run in runs(count * stage.exchange.vector_bytes, step_bytes):
                load = Access(int(self.outbox[copy]) + run.offset, run.piece_bytes)
                load = load._replace(
                    repeat_stride=step_bytes, cached=stage.machine.collective.cached
                )
                store = load._replace(address=int(self.inbox[copy]) + run.offset, peer=peer, sums=1)
                task.step(loads=[load], stores=[store], repeat=run.repeat)
            flag = Signal(self.first_counter + piece, peer)
            ends.append(gpu.signal(signalled(gpu, Wait(done)), [flag]))
        return gpu.host(*ends)

    def landed(self, rank: int, piece: int) -> Wait | None:
        senders = np.unique(self.turn[self.sent & (self.goal == rank) & (self.piece == piece)])
        return Wait(self.first_counter + piece, len(senders)) if len(senders) else None


def _copied_dispatch(pieces: _Pieces) -> Waits:
    stage, routes, rows = pieces.stage, pieces.stage.routes, pieces.rows
    home, goal, when = routes.copies.home, routes.copies.gpu, routes.extreme(np.minimum, rows)
    copies = _Copies(stage, when.astype(np.int64), home, goal)
    pack, unpack = stage.plain_kernel("pack"), stage.plain_kernel("reorder")
    moves = pack.moves(copies.sent, home, when, routes.turn)
    moves.load(routes.every, routes.at_home)
    moves.store(routes.every, home, copies.outbox)
    moves = unpack.moves(np.ones(len(goal), bool), goal, when, routes.turn)
    moves.load(routes.every, np.where(copies.sent, copies.inbox, routes.at_home))
    moves.store(rows.copy, goal[rows.copy], rows.address)
    pack.seal()
    unpack.seal()
    ends = []
    for gpu, opened in zip(stage.gpus, stage.handshake(), strict=True):
        computed = moved = stage.launch(pack, gpu, opened)
        for piece in range(pieces.count):
            moved = copies.send(gpu, piece, moved)
            computed = stage.launch(
                unpack, gpu, computed, copies.landed(gpu.rank, piece), piece=piece
            )
            computed = pieces.gemm(gpu, piece, computed)
        ends.append(gpu.host(computed, moved))
    return ends


def _copied_combine(pieces: _Pieces) -> Waits:
    stage, routes, rows = pieces.stage, pieces.stage.routes, pieces.rows
    source, token, when = routes.copies.gpu, routes.copies.token, routes.extreme(np.maximum, rows)
    copies = _Copies(stage, when.astype(np.int64), source, routes.copies.home)
    pack, total = stage.plain_kernel("pack"), stage.plain_kernel("sum")
    moves = pack.moves(copies.sent, source, when, routes.turn)
    moves.load(rows.copy, rows.address)
    moves.store(routes.every, source, copies.outbox)
    moves, kept = routes.totals(total, np.zeros(len(when))), ~copies.sent[rows.copy]
    moves.load(token[copies.sent], copies.inbox[copies.sent])
    moves.load(token[rows.copy[kept]], rows.address[kept])
    pack.seal()
    total.seal()
    ends = []
    for gpu, moved in zip(stage.gpus, stage.handshake(), strict=True):
        computed = stage.job.start[gpu.rank]
        for piece in range(pieces.count):
            computed = stage.launch(pack, gpu, pieces.gemm(gpu, piece, computed), piece=piece)
            moved = copies.send(gpu, piece, gpu.host(computed, moved))
        landed = [copies.landed(gpu.rank, piece) for piece in range(pieces.count)]
        ends.append(gpu.host(stage.launch(total, gpu, computed, *landed), moved))
    return ends
