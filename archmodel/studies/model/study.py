"""`archmodel model`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from archmodel.errors import InputError
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.results import Result, provenance
from archmodel.schemes import default_schemes, select_schemes
from archmodel.schemes.variants import Choices, take_options
from archmodel.studies.keys import plug_in_digests
from archmodel.studies.model.runs import Chains, failures_of, requests_of
from archmodel.studies.model.tables import model_tables
from archmodel.studies.runner import Runner
from archmodel.studies.scaled import takes_scale
from archmodel.studies.simulate import Progress
from archmodel.trace.checks import MAX_DIMENSION, check_choice, check_range
from archmodel.trace.model import DTYPE_BYTES
from archmodel.workloads.transformer.dimensions import Transformer, describe
from archmodel.workloads.transformer.huggingface import find_transformer, warn_of_caveats
from archmodel.workloads.transformer.passes import Pass

WORKLOADS = ("training", "prompt")
ATTENTIONS = ("fused", "unfused")


@guarded()
@takes_scale
def model(
    model: PathLike | Transformer,
    gpus: int,
    *,
    tokens: int | None = None,
    sequence: int | None = None,
    dtype: str | None = None,
    attention: str = "fused",
    workloads: str | Sequence[str] = WORKLOADS,
    schemes: Choices = (),
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    all_gpus: bool = False,
    audit: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """A training step and a prompt of a transformer that is sliced over `gpus` GPUs, by scheme.

    Tables: `summary`, `shares` (of the time, by kind of kernel), `kernels`, and `chains` (what
    was simulated, and how often it counts).
    """
    variants, overrides = take_options(select_schemes(schemes), overrides)
    machine = load_machine(config, overrides)
    transformer = _sized(find_transformer(model), tokens, sequence, dtype)
    check_choice("attention", attention, ATTENTIONS)
    chains = chains_of(transformer, gpus, machine, attention, workloads)
    variants = select_schemes(variants, default_schemes(gpus > 1))
    requests, skipped = requests_of(chains, variants, machine, all_gpus)
    warn_of_caveats(transformer)
    runs = (
        Runner(audit=audit, jobs=jobs, progress=progress).run(requests, bar=transformer.name).runs
    )
    options = {
        "gpus": gpus,
        "sequence": transformer.sequence,
        "batch": transformer.batch,
        "dtype": transformer.dtype,
        "attention": attention,
        "all_gpus": all_gpus,
        "variants": {each.label: dict(each.overrides) for each in variants if each.overrides},
    }
    facts = {
        "model": describe(transformer),
        "parameters": transformer.parameters,
        "active_parameters": transformer.active_parameters,
        "caveats": list(transformer.caveats),
        "options": options,
        "skipped": skipped,
        "plug_ins": plug_in_digests(machine, variants),
    }
    origin = provenance("model", machine, **facts)
    return Result(model_tables(chains, runs), origin, failures_of(requests, runs))


def chains_of(
    model: Transformer,
    gpus: int,
    machine: Machine,
    attention: str,
    workloads: str | Sequence[str] = (),
) -> Chains:
    chains = {}
    for name in [workloads] if isinstance(workloads, str) else workloads or WORKLOADS:
        check_choice("workload", workload := name.strip().lower(), WORKLOADS)
        run = Pass(model, gpus, machine, workload == "training", attention == "fused")
        chains[workload] = run.chains()
    return chains


def _sized(
    model: Transformer, tokens: int | None, sequence: int | None, dtype: str | None
) -> Transformer:
    """Without a `sequence`, the longest that divides the tokens, up to the model's own."""
    for name, count in (("tokens", tokens), ("sequence", sequence)):
        check_range(name, 1 if count is None else count, 1, MAX_DIMENSION)
    check_choice("dtype", dtype or model.dtype, tuple(DTYPE_BYTES))
    tokens = tokens or (sequence or model.sequence) * model.batch
    sequence = sequence or next(n for n in range(model.sequence, 0, -1) if tokens % n == 0)
    if tokens % sequence:
        raise InputError(f"{tokens} tokens are not a whole number of sequences of {sequence}")
    return replace(model, sequence=sequence, batch=tokens // sequence, dtype=dtype or model.dtype)
