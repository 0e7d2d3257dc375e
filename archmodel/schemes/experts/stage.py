"""What all schemes share of a dispatch or a combine: its buffers, its start and its kernels."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from archmodel.errors import NotApplicableError
from archmodel.machine import usage
from archmodel.plan import Contents, GpuBuilder, UnitKind, Wait
from archmodel.plan.model import Tokens
from archmodel.plan.software import launched, meeting
from archmodel.plan.workgroups import flushed
from archmodel.schemes.draft import NotSymmetric
from archmodel.schemes.experts.flow import Flow, Mover
from archmodel.schemes.experts.routes import Routes
from archmodel.schemes.job import Job
from archmodel.trace.model import DISPATCH
from archmodel.workloads.experts.kernels import ExpertKernel, retiled
from archmodel.workloads.gemm.estimate import estimate_us
from archmodel.workloads.gemm.library import Launching
from archmodel.workloads.gemm.tiles import runs_of

ROLES = 3  # of thread blocks: they send, pass on or receive
LEAST_UNITS = 20  # DeepEP's default
WORKGROUP_BYTES = 32 << 10  # of a kernel that only reorders or sums tokens


class ExpertStage:
    def __init__(self, job: Job) -> None:
        kernel = job.kernel
        assert isinstance(kernel, ExpertKernel) and kernel.exchange
        self.job, self.plan, self.machine, self.gpus = job, job.plan, job.machine, job.plan.parts
        self.exchange, self.layout = kernel.exchange, kernel.exchange.layout
        self.dispatches = job.kind == DISPATCH
        if self.plan.mirrored and not self.layout.routing.is_symmetric:
            raise NotSymmetric
        self.routes = Routes(self.plan, self.exchange)
        self.retiled = cache(partial(retiled, machine=self.machine))
        self.shares = [
            self.retiled(each, units=self.machine.compute.units) for each in kernel.shares
        ]
        self._declare()

    def flow(self, mover: Mover, label: str = "") -> Flow:
        return Flow(self.plan, label or self.job.kind, self.exchange.vector_bytes, mover)

    def tokens_in(self, size_bytes: int) -> int:
        return max(size_bytes // self.exchange.vector_bytes, 1)

    def library(self, units: Sequence[int]) -> Mover:
        """The library's kernels, with so many units for each piece."""
        usage.note("experts")
        tokens, cached = self.machine.experts.message_tokens, self.machine.collective.cached
        return Mover(UnitKind.COMPUTE, tokens, cached, units=units)

    def plain_kernel(self, label: str) -> Flow:
        """One that works in its own GPU's memory, on all compute units."""
        return self.flow(Mover(UnitKind.COMPUTE, self.tokens_in(WORKGROUP_BYTES), True), label)

    def launch(
        self, flow: Flow, gpu: GpuBuilder, *after: Wait | None, piece: int | None = None
    ) -> Wait:
        """Of a `plain_kernel`. Returns its end."""
        pool = self.plan.pool(UnitKind.COMPUTE)
        return flushed(gpu, flow.add(gpu, [launched(gpu, *after)], pool, piece))

    def handshake(self, after: Sequence[Wait | None] | None = None) -> list[Wait]:
        """The moment from which a GPU knows where its tokens go, and may write there."""
        start_ns, after = self.machine.experts.start_ns, after or self.job.start
        told = [launched(gpu, after[gpu.rank], start_ns=start_ns) for gpu in self.gpus]
        return meeting(self.plan, told)

    @property
    def units_alone(self) -> int:
        """Enough for the senders to fill the links, and as many receivers."""
        machine, link = self.machine, self.machine.link
        peers = min(machine.nodes.gpus_per_node or self.plan.gpus, self.plan.gpus) - 1
        links = {"switch": 1, "ring": min(peers, 2), "mesh": peers}[link.topology]
        filling = 2 * math.ceil(links * link.gb_per_s / machine.experts.unit_gb_per_s)
        units = machine.experts.units or min(max(filling, LEAST_UNITS), machine.compute.units)
        self._check_units(units, 0)
        return units

    def units_beside_gemm(self, pieces: int, stated: int | None = None) -> int:
        """The split of the busiest GPU for which an estimate of the pipeline is shortest."""
        machine, gemm, total = self.machine, self.job.kernel.gemm, self.machine.compute.units
        if units := stated or machine.experts.units:
            self._check_units(units, 1)
            return units
        self._check_units(ROLES, 1)
        assert gemm
        grid = Launching(machine, runs_of(gemm), 1, total).grid(gemm)
        copies = len(self.layout.copies.gpu) / self.plan.gpus
        moved_bytes = (gemm.m + copies * self.dispatches) * self.exchange.vector_bytes

        def pipeline_us(units: int) -> float:
            moving_us = moved_bytes / units / machine.experts.unit_gb_per_s / 1000
            short_us, long_us = sorted([moving_us, estimate_us(gemm, grid, machine, total - units)])
            return long_us + short_us / pieces

        return min(range(ROLES, min(self.units_alone, total - 1) + 1), key=pipeline_us)

    def _check_units(self, units: int, spare: int) -> None:
        most = self.machine.compute.units - spare
        if not ROLES <= units <= most:
            raise NotApplicableError(
                f"a {self.job.kind} needs at least {ROLES} compute units and can have at most "
                f"{most}, not {units}; set experts.units or cu_split.units"
            )

    def _declare(self) -> None:
        """Tell the audit which token each vector must hold. This owes nothing to the routes."""
        plan, (layout, tokens, rows, *_) = self.plan, self.exchange
        vector_bytes, visits, copies = self.exchange.vector_bytes, layout.visits, layout.copies
        plan.buffer("tokens", tokens.size_bytes, address=tokens.address, watched=True)
        plan.buffer("expert rows", rows.size_bytes, address=rows.address, watched=True)
        first = tokens.address
        if not self.dispatches:  # addresses that nothing uses, to give every GPU's tokens a name
            size_bytes = plan.gpus * tokens.size_bytes
            first = plan.buffer("all tokens", size_bytes, chunk_bytes=tokens.size_bytes).address
        for gpu in self.gpus:
            copy = visits.copy[visits.gpu == gpu.rank]
            if self.dispatches:
                gpu.initial.append(Contents(*tokens, (gpu.rank,), tokens.address))
                origins, homes = (
                    first + copies.position[copy] * vector_bytes,
                    copies.home[copy, None],
                )
                gpu.expected_tokens.append(Tokens(rows.address, vector_bytes, origins, homes))
                continue
            origins, own = first + copies.token[copy] * vector_bytes, copies.gpu[copy, None]
            gpu.made_tokens.append(Tokens(rows.address, vector_bytes, origins, own))
            origins = first + (gpu.rank * layout.tokens + np.arange(layout.tokens)) * vector_bytes
            holders = layout.routing.choices[gpu.rank] // layout.groups.shape[1]
            gpu.expected_tokens.append(Tokens(tokens.address, vector_bytes, origins, holders))
