"""PyTorch's asynchronous tensor parallelism: a library GEMM for each shard, on two streams in
turn, while copy engines fetch shards from the peers' symmetric memory."""

from collections.abc import Sequence

import numpy as np

from archmodel.collectives.chunks import Span, chunk_of
from archmodel.collectives.runtime.call import runs
from archmodel.collectives.runtime.copies import (
    COPY_PIECE_BYTES,
    COPY_PIECES_IN_FLIGHT,
    add_sum,
)
from archmodel.errors import NotApplicableError
from archmodel.plan import LOCAL, Access, GpuBuilder, TrafficClass, UnitKind, Wait, workgroups_of
from archmodel.plan.software import barrier, copy_started, host_call, launched, meeting, signalled
from archmodel.plan.workgroups import flushed
from archmodel.schemes.draft import Draft
from archmodel.schemes.footprint import footprint
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.kernels import is_free, launch_all, library_launches
from archmodel.schemes.pieces import rows_of
from archmodel.trace.model import ALL_REDUCE, LOAD, REDUCE_SCATTER, STORE, Kernel


def scheme(job: Job) -> Waits:
    job.refuse_independent()
    job.refuse_program("copy engines")
    shards = _Shards(job)
    return shards.gather() if job.gathers else shards.scatter()


class _Shards:
    """At step s a rank works on the shard of the rank s after it."""

    def __init__(self, job: Job) -> None:
        self.job, self.plan = job, job.plan
        self.shard_bytes = job.chunk_bytes(job.extent.size_bytes)
        if self.shard_bytes * job.gpus != job.extent.size_bytes:
            raise NotApplicableError(f"its {job.gpus} shards must be equal")
        self.draft = Draft(job, algorithm="direct")
        self.buffer, self.output, _ = self.draft.pieces[0]
        self.label = REDUCE_SCATTER if job.reduces else job.kind
        self.launches = self._library_launches()
        if not self.launches:
            edges = footprint(job.kernel, job.extent, LOAD if job.gathers else STORE)
            self.shard_of = edges.first // self.shard_bytes
            if (edges.last // self.shard_bytes > self.shard_of).any():
                raise NotApplicableError("the kernel's tiles do not each lie within one shard")

    def gather(self) -> Waits:
        """Each rank shows its shard, multiplies it, and then fetches and multiplies the others."""
        gpus, shown = self.plan.parts, self._staging("shown", 1)
        opened = barrier(self.plan, self._dispatched(self.draft.start))
        copied = [
            self._copy(gpu, self._shard(gpu, 0), LOCAL, shown, opened[gpu.rank]) for gpu in gpus
        ]
        ready = self._met(copied)
        ends = []
        for gpu in gpus:
            streams = [self._gemm(gpu, 0, ready[gpu.rank]), ready[gpu.rank]]
            fetched = None  # one engine serves both streams, in the order of the calls
            for step in range(1, self.job.gpus):
                free = gpu.host(streams[step % 2], fetched)
                peer, to = self._peer(gpu, step), self._shard(gpu, step)
                fetched = self._copy(gpu, shown, peer, to, free)
                streams[step % 2] = self._gemm(gpu, step, signalled(gpu, fetched))
            ends.append(gpu.host(*streams))
        return barrier(self.plan, self._dispatched(ends))

    def scatter(self) -> Waits:
        """Each rank makes a peer's shard and fetches its own from another, and then sums them."""
        job, gpus = self.job, self.plan.parts
        staged = self._staging("fetched", job.gpus - 1) if job.reduces else 0
        streams = [barrier(self.plan, self._dispatched(self.draft.start))] * 2
        for step in range(1, job.gpus):
            made = self._met([self._gemm(gpu, step, streams[step % 2][gpu.rank]) for gpu in gpus])
            fetched = []
            for gpu in gpus:
                peer, to = self._peer(gpu, -step), staged + (step - 1) * self.shard_bytes
                to = chunk_of(self.output, peer).address if self.output else to
                copied = self._copy(gpu, self._shard(gpu, 0), peer, to, made[gpu.rank])
                fetched.append(signalled(gpu, copied))
            streams[step % 2] = fetched
        last = job.gpus % 2
        ends: Waits = [
            gpu.host(self._gemm(gpu, 0, streams[last][gpu.rank]), streams[1 - last][gpu.rank])
            for gpu in gpus
        ]
        ends = barrier(self.plan, self._dispatched(ends))
        ends = [self._finish(gpu, staged, ends[gpu.rank]) for gpu in gpus]
        if job.kind == ALL_REDUCE:  # it has no fused form, so the all-gather is the library's
            return self.draft.gather_sums(meeting(self.plan, ends))
        return ends

    def _finish(self, gpu: GpuBuilder, staged: int, after: Wait | None) -> Wait:
        own = self._shard(gpu, 0)
        if self.output:
            return self._copy(gpu, own, LOCAL, chunk_of(self.output, gpu.rank).address, after)
        parts = [own, *(staged + i * self.shard_bytes for i in range(self.job.gpus - 1))]
        start = launched(gpu, after, self._dispatch(gpu))
        pool, span = self.plan.pool(UnitKind.COMPUTE), Span(0, self.shard_bytes)
        return add_sum(gpu, pool, self.label, [(parts, own, span)], start)

    def _library_launches(self) -> dict[int, Sequence[Kernel]]:
        job = self.job
        whole = is_free(job.kernel) and rows_of(job, 0, job.cut_bytes)
        rows, rest = divmod(sum(map(len, whole or ())), job.gpus)
        if rest or not rows:
            return {}
        return {
            shard: library_launches(job.plan, job.kernel, [range(shard * rows, (shard + 1) * rows)])
            for shard in range(job.gpus)
        }

    def _gemm(self, gpu: GpuBuilder, step: int, after: Wait | None) -> Wait:
        shard, after = self._peer(gpu, step), gpu.host(after, self._dispatch(gpu))
        if self.launches:
            return launch_all(gpu, self.launches[shard], after)
        chosen = workgroups_of(gpu, self.job.kernel).select(np.flatnonzero(self.shard_of == shard))
        return flushed(gpu, chosen.add(launched(gpu, after))) if len(chosen.tasks) else after

    def _copy(self, gpu: GpuBuilder, source: int, peer: int, to: int, after: Wait | None) -> Wait:
        machine, done = self.job.machine, gpu.counter()
        task = gpu.task(
            self.plan.pool(UnitKind.COPY),
            self.label,
            traffic_class=TrafficClass.COMMUNICATION,
            after=copy_started(gpu, after, self._dispatch(gpu)),
            done=done,
            depth=COPY_PIECES_IN_FLIGHT,
        )
        for offset, size, repeat in runs(
            self.shard_bytes, min(COPY_PIECE_BYTES, machine.dma.window)
        ):
            piece = Access(0, size, repeat_stride=size, cached=machine.collective.cached)
            load = piece._replace(address=source + offset, peer=peer)
            store = piece._replace(address=to + offset, sums=1)
            task.step(loads=[load], stores=[store], repeat=repeat)
        return Wait(done)

    def _met(self, after: Waits) -> Waits:
        """A barrier that the data needs, so that it is there on every machine."""
        free = self.job.machine.host.barrier_ns is None
        return (meeting if free else barrier)(self.plan, self._dispatched(after))

    def _dispatch(self, gpu: GpuBuilder) -> Wait | None:
        return host_call(gpu, self.job.machine.async_tp.dispatch_ns)

    def _dispatched(self, after: Waits) -> Waits:
        return [gpu.host(after[gpu.rank], self._dispatch(gpu)) for gpu in self.plan.parts]

    def _peer(self, gpu: GpuBuilder, step: int) -> int:
        return (gpu.rank + step) % self.job.gpus

    def _shard(self, gpu: GpuBuilder, step: int) -> int:
        return chunk_of(self.buffer, self._peer(gpu, step)).address

    def _staging(self, name: str, shards: int) -> int:
        return self.plan.buffer(name, shards * self.shard_bytes, watched=True).address
