"""Build one plan from a trace, by calling a scheme for each stage that has a collective."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from archmodel import limits
from archmodel.errors import InputError, NotApplicableError
from archmodel.machine import Machine
from archmodel.plan import Plan, PlanBuilder, StageLabel
from archmodel.schemes import experts, serial
from archmodel.schemes.draft import NotSymmetric
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.kernels import launch_all, library_launches
from archmodel.schemes.stages import Stage
from archmodel.trace.model import EXCHANGES, NO_COLLECTIVE, Kernel, Trace
from archmodel.workloads.experts.kernels import ExpertKernel

Lower = Callable[[Job], Waits | Plan]


class _StartAgain(Exception):
    """A stage was refused after it had added to the plan."""


class Driver:
    """A stage that the scheme refuses runs as under `serial`, unless it refuses them all."""

    def __init__(
        self,
        trace: Trace,
        stages: Sequence[Stage],
        machine: Machine,
        *,
        all_gpus: bool = False,
        independent: bool = False,
    ) -> None:
        self.trace, self.stages, self.machine = trace, stages, machine
        self.symmetric, self.independent = not all_gpus, independent
        self.communicating = sum(stage.kind != NO_COLLECTIVE for stage in stages)
        named = any(kernel.gemm or kernel.input or kernel.output for kernel in trace.kernels)
        self.source = "gemm" if named else "kernel"
        self.refusals: dict[int, NotApplicableError] = {}

    def first_job(self) -> Job:
        """The first stage alone, on a plan of its own."""
        plan = self._builder()
        return Job(self.trace, self.stages[0], plan, [None] * len(plan.parts), self.independent)

    def plan(self, lower: Lower) -> Plan:
        while True:
            try:
                return self._attempt(lower)
            except NotSymmetric:
                self.symmetric = False
            except _StartAgain:
                pass

    def _builder(self) -> PlanBuilder:
        plan = PlanBuilder(self.machine, self.trace.gpus, symmetric=self.symmetric)
        workgroups = sum(s.kernel.workgroups for s in self.stages if s.kind != NO_COLLECTIVE)
        limits.RUN_WORKGROUPS.check(workgroups * len(plan.parts), self.trace.name)
        plan.reserve(self.trace.end_address)
        return plan

    def _attempt(self, lower: Lower) -> Plan:
        plan = self._builder()
        after: Waits = [None] * len(plan.parts)
        for stage in self.stages:
            plan.begin_stage(StageLabel(stage.kernel.name, stage.kind))
            if stage.kind == NO_COLLECTIVE:
                after = self._launch(plan, stage.kernel, after)
                continue
            ends = self._lower(lower, Job(self.trace, stage, plan, after, self.independent))
            if isinstance(ends, Plan):
                return self._whole(ends)
            after = ends
        return replace(plan.build(), remarks=(*plan.remarks, *self._left_serial()))

    def _launch(self, plan: PlanBuilder, kernel: Kernel, after: Waits) -> Waits:
        starts = zip(plan.parts, after, strict=True)
        if isinstance(kernel, ExpertKernel):
            return [launch_all(gpu, [kernel.shares[gpu.rank]], at) for gpu, at in starts]
        kernels = library_launches(plan, kernel) if plan.gpus > 1 else [kernel]
        return [launch_all(gpu, kernels, at, self.source) for gpu, at in starts]

    def _lower(self, lower: Lower, job: Job) -> Waits | Plan:
        if job.stage.position not in self.refusals:
            before = job.plan.size
            try:
                return lower(job)
            except NotApplicableError as error:
                self.refusals[job.stage.position] = error
                if len(self.refusals) == self.communicating:
                    raise next(iter(self.refusals.values())) from None
                if job.plan.size != before:
                    raise _StartAgain from None
        return experts.serial(job) if job.kind in EXCHANGES else serial.scheme(job)

    def _whole(self, plan: Plan) -> Plan:
        """A scheme may ignore the job's builder and make the plan itself."""
        if self.communicating > 1:
            raise InputError(
                f"{self.trace.name} has {self.communicating} collectives, and the scheme makes a "
                "whole plan for one; build on a Draft, and return its finish(ends)"
            )
        return plan

    def _left_serial(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for position, error in self.refusals.items():
            names.setdefault(str(error), []).append(self.trace.kernels[position].name)
        return [f"leaves {', '.join(dict.fromkeys(names[why]))} serial: {why}" for why in names]
