"""Replay a workload with a survey, and add what the survey shows to the result."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from archmodel.errors import warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.plan.scale import parse_scale
from archmodel.results import Result
from archmodel.results.tables import Run
from archmodel.schemes import SERIAL
from archmodel.studies.explain import counted
from archmodel.studies.explain.findings import findings
from archmodel.studies.replay import replay
from archmodel.studies.runner import Request, Runner
from archmodel.studies.survey import arrays_in, stride_for
from archmodel.trace.model import Trace
from archmodel.trace.requests import RequestTrace

_OF_EVERY_RUN = ("jobs", "progress", "policy")


@guarded()
def explain(trace: PathLike | Trace | RequestTrace | None = None, **options: Any) -> Result:
    """Say where a run's DRAM traffic comes from. It takes the arguments of `replay`.

    Only `serial` runs unless `schemes` are given. The result has the tables of `replay`, and
    `operands`, `waves`, `reads`, `capacity`, `orders` and `findings`.
    """
    if parse_scale(options.pop("scale", None) or 1) != 1:
        warn("explain needs every byte, so the run is not thinned and runs whole")
    runner = Runner(**{name: options[name] for name in _OF_EVERY_RUN if name in options})
    pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
    strides: dict[str, int] = {}
    sizes: dict[str, int] = {}  # a variant may have a cache of its own

    def examine(
        workload: Trace | RequestTrace, requests: Mapping[str, Request], runs: Mapping[str, Run]
    ) -> None:
        for scheme, run in runs.items():
            tables, strides[scheme] = _explained(workload, requests.get(scheme), run, runner)
            if run.plan:
                sizes[scheme] = run.machine.cache.size
            for name, table in tables.items():
                pieces[name].append(table.assign(scheme=scheme)[["scheme", *table.columns]])

    options["schemes"] = options.get("schemes") or SERIAL
    result = replay(trace, **options, _examine=examine)
    for name, tables in pieces.items():
        filled = [table for table in tables if len(table)] or tables[:1]
        result.tables[name] = pd.concat(filled, ignore_index=True)
    result.provenance |= {"command": "explain", "cache_bytes": sizes, "line_strides": strides}
    return result


def _explained(
    workload: Trace | RequestTrace, request: Request | None, run: Run, runner: Runner
) -> tuple[dict[str, pd.DataFrame], int]:
    from archmodel.engine.untimed.caches import Rereads  # slow to import, as the engine is
    from archmodel.engine.untimed.surveyor import survey_requests
    from archmodel.studies.explain import curves
    from archmodel.studies.explain.orders import orders

    machine, surveys, arrays = run.machine, run.outcome.surveys, []
    if isinstance(workload, RequestTrace):
        stride = stride_for(workload.counts().requests, machine)
        surveys = (survey_requests(machine, workload.batches(machine.dram), stride),)
    elif run.plan:
        arrays = arrays_in(run.plan, workload)
    traffic = counted.traffic_of(run, surveys, arrays)
    rereads = [Rereads(each.visits, each.stride, machine) for each in surveys]
    tables = {
        "operands": counted.operands(traffic, arrays, len(surveys)),
        "waves": counted.waves(traffic),
        "reads": curves.reads(traffic, rereads, machine),
        "capacity": curves.capacity(surveys, rereads, machine),
        "orders": orders(request, run, traffic, runner),
    }
    tables["findings"] = pd.DataFrame({"sentence": findings(tables, run)})
    return tables, surveys[0].stride
