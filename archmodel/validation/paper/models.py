"""Whole models, with unfused attention as in the paper."""

from collections.abc import Iterable, Sequence

import pandas as pd

from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.schemes import select_schemes
from archmodel.studies.model.runs import requests_of
from archmodel.studies.model.steps import DEFAULT_WORKLOADS, steps_of
from archmodel.studies.model.tables import COMMUNICATION, model_tables
from archmodel.validation.paper.bench import Bench
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.passes import Pass


def model_table(
    bench: Bench, models: Iterable[Transformer], schemes: Sequence[str]
) -> pd.DataFrame:
    """A row for each model, split and workload, with serial's shares and each scheme's gain."""
    splits = [(model, gpus) for model in models for gpus in model.paper_gpus]
    rows = []
    for model, gpus in splits:
        name = f"{model.name}/{gpus}"
        steps = steps_of(Pass(model, gpus, bench.machine, training=False, fused=False))
        chains = {step: each.chains() for step, each in steps.items()}
        requests, _ = requests_of(chains, select_schemes([SERIAL, *schemes]), bench.machine)
        tables = model_tables(chains, bench.runner.run(requests, bar=name).runs)
        summary = tables["summary"].set_index(["workload", "scheme"])
        shares = tables["shares"].set_index(["workload", "scheme", "part"])["share"]
        rows += [
            {"model": model.name, "gpus": gpus, "workload": workload}
            | {"serial_us": summary["time_us"][workload, SERIAL]}
            | {
                f"{part}_percent": 100 * shares[workload, SERIAL, part]
                for part in (COMMUNICATION, "attention")
            }
            | {f"{scheme}_speedup": summary["speedup"][workload, scheme] for scheme in schemes}
            for workload in DEFAULT_WORKLOADS
        ]
    return pd.DataFrame(rows)
