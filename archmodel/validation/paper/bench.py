"""Runs on the paper's machine. The experiments share many, and each is simulated once."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from archmodel.machine import Machine
from archmodel.results import Result, provenance
from archmodel.results.overlap import add_overlap_columns
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.results.tables import Run, gemm_us
from archmodel.schemes import Variant
from archmodel.schemes.registry import scheme_named
from archmodel.studies import runner
from archmodel.studies.simulate import Progress, result_of
from archmodel.trace.model import ALL_REDUCE, Trace

Overrides = Mapping[str, Any]
AS_IT_IS: Overrides = {}


class Request(NamedTuple):
    trace: Trace
    scheme: str = SERIAL
    overrides: Overrides = AS_IT_IS
    collective: str = ALL_REDUCE  # unless it has one GPU, or names its own
    independent: bool = False


class Bench:
    def __init__(self, machine: Machine, progress: Progress | None = None) -> None:
        self.machine, self.runner = machine, runner.Runner(progress=progress)

    def runs(self, label: str, requests: Mapping[Any, Request]) -> dict[Any, Run]:
        """A run for each request, under its name."""
        whole = {name: self._whole(request) for name, request in requests.items()}
        return self.runner.run(whole, bar=label).runs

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

    def _whole(self, request: Request) -> runner.Request:
        trace, scheme, overrides, collective, independent = request
        return runner.Request(
            trace,
            self.machine,
            Variant(scheme, scheme_named(scheme), overrides),
            None if trace.states_collectives or trace.gpus == 1 else collective,
            independent=independent,
        )
