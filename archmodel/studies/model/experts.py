"""What `--expert-parallel` adds to a study of a model: its options and its tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.studies.model.runs import Chains
from archmodel.studies.model.steps import Step
from archmodel.studies.model.tables import is_range
from archmodel.workloads.experts.kernels import ExpertKernel
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.experts.source import UNIFORM, routing_source
from archmodel.workloads.transformer.expert_parallel import ExpertPass
from archmodel.workloads.transformer.passes import Pass


def with_experts(base: Pass, parallel: bool, routing: PathLike | None, seed: int | None) -> Pass:
    if parallel:
        source = routing_source(UNIFORM if routing is None else routing, base.gpus, seed)
        return ExpertPass(**vars(base), source=source)
    for flag, value in (("--routing", routing), ("--seed", seed)):
        if value is not None:
            raise InputError(f"{flag} needs --expert-parallel")
    return base


def expert_options(base: Pass) -> dict[str, Any]:
    if not isinstance(base, ExpertPass):
        return {"expert_parallel": False}
    seed = {} if base.source.path else {"seed": base.source.seed}
    return {"expert_parallel": True, "routing": str(base.source), **seed}


def routing_digests(chains: Chains, base: Pass) -> dict[str, str]:
    """By its file's name, so that a baseline can tell when a recorded routing has changed."""
    if not (isinstance(base, ExpertPass) and base.source.path):
        return {}
    return {str(base.source): layout.digest for _, layout in _layouts(chains)}


def expert_tables(chains: Chains) -> dict[str, pd.DataFrame]:
    """`experts` has each expert's load, and `routing` each token's experts."""
    loads, routings = [], []
    for step, layout in _layouts(chains):
        keys = step._asdict() if is_range(chains) else {"workload": step.workload}
        expert, visits = np.arange(layout.groups.size), layout.groups.ravel()
        holder = expert // layout.groups.shape[1]
        loads.append(pd.DataFrame({**keys, "expert": expert, "gpu": holder, "visits": visits}))
        gpus, tokens, active = layout.routing.choices.shape
        gpu, token = np.divmod(np.arange(gpus * tokens), tokens)
        choices = {f"expert_{i}": layout.routing.choices[..., i].ravel() for i in range(active)}
        routings.append(pd.DataFrame({**keys, "gpu": gpu, "token": token, **choices}))
    tables = {"experts": loads, "routing": routings}
    return {name: pd.concat(each, ignore_index=True) for name, each in tables.items() if each}


def _layouts(chains: Chains) -> Iterator[tuple[Step, Layout]]:
    """That of each step's first layer with experts."""
    for step, listed in chains.items():
        for kernel in (chain.launches[0].kernels[0] for chain in listed):
            if isinstance(kernel, ExpertKernel) and kernel.exchange:
                yield step, kernel.exchange.layout
                break
