"""Whole models, with unfused attention as in the paper."""

from collections.abc import Iterable, Sequence

import pandas as pd

from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.studies.model import COMMUNICATION, RunKey, model_tables, operations_of
from archmodel.validation.paper.bench import Bench, Request
from archmodel.workloads.transformer.dimensions import Transformer


def model_table(
    bench: Bench, models: Iterable[Transformer], schemes: Sequence[str]
) -> pd.DataFrame:
    """A row for each model, split and workload, with serial's shares and each scheme's gain."""
    splits = [(model, gpus) for model in models for gpus in model.paper_gpus]
    rows = []
    for model, gpus in splits:
        name = f"{model.name}/{gpus}"
        operations = operations_of(model, gpus, bench.machine, "unfused")
        requests = {
            RunKey(each.key, scheme): Request(each.trace, scheme)
            for listed in operations.values()
            for each in listed
            for scheme in ((SERIAL, *schemes) if each.trace.gpus > 1 else (SERIAL,))
        }
        tables = model_tables(operations, (SERIAL, *schemes), bench.runs(name, requests))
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
            for workload in operations
        ]
    return pd.DataFrame(rows)
