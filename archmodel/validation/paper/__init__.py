"""The evaluation of T3 (Pati et al., ASPLOS 2024), run again."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from archmodel.machine import Machine, load_machine
from archmodel.results import Result
from archmodel.validation.paper import arbitration, models, published, sublayers
from archmodel.validation.paper.bench import Bench, Overrides
from archmodel.validation.paper.sublayers import MCA, Case, cases_of, replays
from archmodel.validation.suite import Comparison, Context, Figure, Finding, Point, Table
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.transformer.dimensions import PAPER_MODELS, Transformer

SCHEMES = ("t3", MCA)
RESERVED_UNITS = (8, 16)
MOST_HARM = 0.03
OTHER_MACHINES: Mapping[str, Overrides] = {
    "as it is": {},
    "faster links": {"link.gb_per_s": 150},
    "faster links, half the DRAM": {"link.gb_per_s": 150, "dram.channels": 16},
    "no write batching": {"dram.write_high": 1, "dram.write_low": 0},
}


@dataclass(frozen=True)
class Study:
    """What is evaluated. The last of `models` is also the subject of the smaller experiments."""

    machine: Machine = field(default_factory=lambda: load_machine("t3-paper"))
    models: Sequence[Transformer] = (PAPER_MODELS["mega-gpt-2"], PAPER_MODELS["t-nlg"])
    large_models: Sequence[Transformer] = tuple(
        PAPER_MODELS[name] for name in ("gpt-3", "palm", "mt-nlg")
    )
    map_gemm: tuple[int, int, int] = (4096, 2048, 1024)
    map_grid: Sequence[Sequence[int]] = ((75, 150, 300), (32, 16, 8), (256, 32, 16))


def run(context: Context) -> Iterator[Finding]:
    return (_quick if context.quick else evaluate)(Study(), context)


def evaluate(study: Study, context: Context) -> Iterator[Finding]:
    bench, subject = Bench(study.machine, context.progress), study.models[-1]
    fewest, most = min(subject.paper_gpus), max(subject.paper_gpus)
    headline = Case(subject, fewest, "fc2")
    main = replays(bench, "sub-layers", cases_of(study.models), SCHEMES)
    large = replays(bench, "large models", cases_of(study.large_models), SCHEMES)
    forward = [case for case in main if case.gpus == fewest and case.layer in ("op", "fc2")]
    small = gemm_trace(*study.map_gemm, gpus=fewest, machine=study.machine)
    tables = {
        "sublayers": sublayers.speedup_table(main),
        "large_sublayers": sublayers.speedup_table(large),
        "traffic": sublayers.traffic_table(main),
        "models": models.model_table(bench, study.models, SCHEMES),
        "side_by_side": sublayers.side_by_side(bench, forward, RESERVED_UNITS),
        "few_units": sublayers.slowdowns_alone(study.machine, RESERVED_UNITS),
        "ablation": sublayers.ablation(bench, [headline, Case(subject, most, "fc1")]),
        "arbitration": arbitration.arbitration_map(bench, small, study.map_grid),
        "other_machines": arbitration.other_machines(
            bench, [headline._replace(layer=layer) for layer in ("op", "fc2")], OTHER_MACHINES
        ),
    }
    yield from published.comparisons(published.quantities(tables))
    yield _arbiter_does_no_harm(main | large)
    yield from map(Table, tables, tables.values())
    yield _figure("speedups", tables)
    yield _figure("traffic", main, tables["traffic"])
    yield _figure("over_time", headline, main[headline])
    yield _figure("arbitration", tables["arbitration"])


def _quick(study: Study, context: Context) -> Iterator[Finding]:
    """Only the reduce-scatter's reads, whose ratio holds for any number of tokens."""
    cases = cases_of([replace(study.models[-1], batch=1)], ["op"])
    results = replays(Bench(study.machine, context.progress), "sub-layers", cases, [MCA])
    traffic = sublayers.traffic_table(results)
    return published.comparisons(published.read_ratios(traffic), partial=True)


def _arbiter_does_no_harm(results: Mapping[Case, Result]) -> Comparison:
    points = []
    for case, result in results.items():
        plain_us, own_us = result.summary.set_index("scheme")["time_us"][list(SCHEMES)]
        points.append(Point(str(case), plain_us, own_us, band=(0, plain_us * (1 + MOST_HARM))))
    return Comparison("t3-mca against t3", "us", "our run of t3", points)


def _figure(name: str, *data: Any) -> Figure:
    """Drawn by the function of that name in `figures`, which is imported only then."""

    def draw(canvas: Any) -> None:
        getattr(importlib.import_module(f"{__name__}.figures"), name)(canvas, *data)

    return Figure(name, draw)
