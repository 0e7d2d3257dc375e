"""Runs on the paper's machine. The experiments share many, and each is simulated once."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from archmodel.machine import Machine, load_machine
from archmodel.plan import Plan
from archmodel.results import Result, provenance
from archmodel.results.overlap import add_overlap_columns
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.results.tables import Run, gemm_us
from archmodel.schemes import build_plan
from archmodel.schemes.job import NO_COLLECTIVE
from archmodel.studies.simulate import Progress, one_bar, result_of, run_plans
from archmodel.trace.model import ALL_REDUCE, Trace

Overrides = Mapping[str, Any]
AS_IT_IS: Overrides = {}


class Request(NamedTuple):
    trace: Trace
    scheme: str = SERIAL
    overrides: Overrides = AS_IT_IS
    collective: str = ALL_REDUCE  # ignored on one GPU
    independent: bool = False


class Bench:
    def __init__(self, machine: Machine, progress: Progress | None = None) -> None:
        self.machine, self.progress = machine, progress
        self._runs: dict[Hashable, Run] = {}

    def runs(self, label: str, requests: Mapping[Any, Request]) -> dict[Any, Run]:
        """A run for each request, under its name. Those that are new run side by side."""
        keys = {name: self._key(request) for name, request in requests.items()}
        new = {key: requests[name] for name, key in keys.items() if key not in self._runs}
        if new:
            plans = {
                f"{request.trace.name} ({request.scheme}, {index})": self._plan(request)
                for index, request in enumerate(new.values())
            }
            progress = self.progress and one_bar(self.progress, label, len(plans))
            self._runs |= zip(new, run_plans(plans, progress=progress).values(), strict=True)
        return {name: self._runs[key] for name, key in keys.items()}

    def results(self, label: str, cases: Mapping[Any, Mapping[str, Request]]) -> dict[Any, Result]:
        """For each case, the tables of `replay`. One of its requests is named `serial`."""
        flat = {(case, name): each for case in cases for name, each in cases[case].items()}
        runs, results = self.runs(label, flat), {}
        for case, requests in cases.items():
            own = {name: runs[case, name] for name in requests}
            result = results[case] = result_of(own, provenance("replay", own[SERIAL].machine))
            independent = any(request.independent for request in requests.values())
            add_overlap_columns(result, gemm_us(own[SERIAL]), independent=independent)
        return results

    def _key(self, request: Request) -> Hashable:
        trace, scheme, overrides, *how = request
        return trace.content_hash(), scheme, load_machine(self.machine, overrides), *how

    def _plan(self, request: Request) -> Plan:
        trace, scheme, overrides, collective, independent = request
        return build_plan(
            scheme,
            trace,
            load_machine(self.machine, overrides),
            collective if trace.gpus > 1 else NO_COLLECTIVE,
            independent=independent,
        )
