"""From traces and schemes to runs: plan each request, skip what does not apply, run it once."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, Unpack

from archmodel.errors import NotApplicableError, warn
from archmodel.machine import Machine, usage
from archmodel.plan import Plan
from archmodel.plan.scale import current_setting
from archmodel.results.tables import Run
from archmodel.schemes import Variant, build_plan
from archmodel.schemes.stages import Collective
from archmodel.studies.keys import variant_key
from archmodel.studies.needs import note_plan
from archmodel.studies.simulate import RunOptions, one_bar, progress_of, run_plans
from archmodel.studies.survey import with_survey
from archmodel.trace.model import Trace

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Request:
    trace: Trace
    machine: Machine  # before the variant's own keys
    variant: Variant
    collective: Collective | None = None  # those that the trace's kernels name, if not given
    all_gpus: bool = False
    independent: bool = False
    aside: bool = False  # a reference that is neither audited nor logged
    collective_bytes: int | None = None  # of an independent collective
    surveyed: bool = False  # for `explain`

    def key(self) -> Hashable:
        """Equal for requests that give the same run."""
        how = self.collective, self.all_gpus, self.independent, self.collective_bytes
        what = self.trace.content_hash(), variant_key(self.variant, self.machine)
        return *what, *how, self.aside, self.surveyed, current_setting().scale

    def plan(self) -> Plan:
        plan = build_plan(
            self.variant.scheme,
            self.trace,
            self.variant.machine(self.machine),
            self.collective,
            all_gpus=self.all_gpus,
            independent=self.independent,
            collective_bytes=self.collective_bytes,
        )
        return with_survey(plan, self.trace) if self.surveyed else plan


class Batch(NamedTuple, Generic[Name]):
    runs: dict[Name, Run]
    skipped: dict[Name, str]  # why each variant that was not required does not apply


class Runner:
    """It remembers its runs, so that the experiments of a study can share them."""

    def __init__(self, **options: Unpack[RunOptions]) -> None:
        self.options = options
        self._runs: dict[Hashable, Run] = {}

    def run(
        self, requests: Mapping[Name, Request], *, bar: str | None = None, announced: bool = False
    ) -> Batch[Name]:
        """Those that are new run side by side, with a progress bar each or else one `bar`.

        `announced` means that the user already knows that this will take long.
        """
        keys = {name: request.key() for name, request in requests.items()}
        plans: dict[Hashable, tuple[Name, Plan]] = {}
        skipped: dict[Name, str] = {}
        progress = progress_of(self.options)
        progress("planning", math.nan)
        for name, request in requests.items():
            try:
                if keys[name] not in self._runs and keys[name] not in plans:
                    plans[keys[name]] = name, _planned(request)
            except NotApplicableError as error:
                if request.variant.required:
                    raise NotApplicableError(f"{request.variant.label}: {error}") from None
                skipped[name] = str(error)
        progress("planning", 1)
        if plans:
            self._runs |= zip(
                plans, self._simulate(requests, dict(plans.values()), bar, announced), strict=True
            )
        runs = {name: self._runs[key] for name, key in keys.items() if name not in skipped}
        return Batch(runs, skipped)

    def _simulate(
        self,
        requests: Mapping[Name, Request],
        plans: Mapping[Name, Plan],
        bar: str | None,
        announced: bool,
    ) -> list[Run]:
        labels = {name: _label(name, requests[name], index) for index, name in enumerate(plans)}
        own = {labels[name]: plan for name, plan in plans.items() if not requests[name].aside}
        asides = {labels[name]: plan for name, plan in plans.items() if requests[name].aside}
        options = self.options.copy()
        if bar and (progress := options.get("progress")):
            options["progress"] = one_bar(progress, bar, len(plans))
        runs = run_plans(own, asides, announced, **options)
        return [runs[label] for label in labels.values()]


def _planned(request: Request) -> Plan:
    with usage.recording(request.variant.label):
        plan = request.plan()
        note_plan(plan)
    for remark in plan.remarks:
        warn(f"{request.variant.label} {remark}")
    return plan


def _label(name: object, request: Request, index: int) -> str:
    """For progress bars and errors."""
    return (
        name
        if isinstance(name, str)
        else f"{request.trace.name} ({request.variant.label}, {index})"
    )
