"""`archmodel model`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archmodel.errors import InputError
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.plan.scale import current_setting
from archmodel.results import Result, provenance
from archmodel.results.report import check_plot, write_plot
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.schemes import default_schemes, select_schemes
from archmodel.schemes.variants import Choices, take_options
from archmodel.studies.keys import plug_in_digests
from archmodel.studies.model.experts import (
    expert_options,
    expert_tables,
    routing_digests,
    with_experts,
)
from archmodel.studies.model.runs import failures_of, requests_of, works_of
from archmodel.studies.model.steps import DEFAULT_WORKLOADS, Counts, steps_of
from archmodel.studies.model.tables import is_range, model_tables
from archmodel.studies.runner import Runner
from archmodel.studies.scaled import scale_facts, takes_scale
from archmodel.studies.settings import reports_idle_keys
from archmodel.studies.simulate import Progress
from archmodel.studies.tuning import tune_schemes
from archmodel.trace.checks import check_choice
from archmodel.trace.gemm import DTYPE_BITS
from archmodel.workloads.transformer.dimensions import Transformer, describe
from archmodel.workloads.transformer.huggingface import find_transformer, warn_of_caveats
from archmodel.workloads.transformer.passes import Pass

ATTENTIONS = ("fused", "unfused")


@guarded("plot")
@reports_idle_keys
@takes_scale
def model(
    model: PathLike | Transformer,
    gpus: int,
    *,
    tokens: Counts | None = None,
    sequence: int | None = None,
    batch: Counts | None = None,
    context: int | None = None,
    sequence_parallel: bool = False,
    expert_parallel: bool = False,
    routing: PathLike | None = None,
    seed: int | None = None,
    dtype: str | None = None,
    attention: str = "fused",
    workloads: str | Sequence[str] = DEFAULT_WORKLOADS,
    schemes: Choices = (),
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    all_gpus: bool = False,
    tune: bool = False,
    audit: bool = False,
    plot: PathLike | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """A training step, a prompt or a decode step of a transformer on `gpus` GPUs, by scheme.

    Tables: `summary`, `shares` (of the time, by kind of kernel), `kernels`, `energy`, and `chains`
    (what was simulated, and how often it counts). If `tokens` or `batch` is a list, or a range
    like "128..4096", `payoff` says from where each scheme pays, and `plot` names a file for it.
    With `expert_parallel`, `experts` has each expert's load and `routing` each token's experts.
    """
    variants, overrides = take_options(select_schemes(schemes), overrides)
    machine = load_machine(config, overrides)
    transformer = find_transformer(model)
    transformer = replace(transformer, dtype=dtype or transformer.dtype)
    check_choice("dtype", transformer.dtype, tuple(DTYPE_BITS))
    check_choice("attention", attention, ATTENTIONS)
    base = Pass(transformer, gpus, machine, False, attention == "fused", sequence_parallel)
    base = with_experts(base, expert_parallel, routing, seed)
    steps = steps_of(
        base, workloads, tokens=tokens, sequence=sequence, batch=batch, context=context
    )
    if plot:
        if not is_range(steps):
            raise InputError("--plot needs a range, such as --tokens 128..4096 or --batch 8..256")
        check_plot(Path(plot))
    chains = {step: each.chains() for step, each in steps.items()}
    variants = select_schemes(variants, default_schemes(gpus > 1))
    if is_range(steps) and all(each.label != SERIAL for each in variants):
        variants = select_schemes([SERIAL, *variants])
    requests, skipped = requests_of(chains, variants, machine, all_gpus)
    warn_of_caveats(transformer)
    runner = Runner(audit=audit, jobs=jobs, progress=progress)
    tuning = tune_schemes(works_of(chains, requests), overrides, runner) if tune else None
    if tuning:
        requests = {job: tuning.applied(request) for job, request in requests.items()}
    runs = runner.run(requests, bar=transformer.name).runs
    options = {
        "gpus": gpus,
        **_sizes(next(iter(steps.values()))),
        "steps": [step._asdict() | _sizes(each) for step, each in steps.items()],
        "sequence_parallel": sequence_parallel,
        **expert_options(base),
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
        "plug_ins": plug_in_digests(machine, variants) | routing_digests(chains, base),
    }
    origin = provenance("model", machine, **facts)
    tables = model_tables(chains, runs) | expert_tables(chains)
    result = Result(tables, origin, failures_of(requests, runs))
    if tuning:
        tuning.added_to(result)
    if plot:
        result.provenance |= scale_facts(current_setting().used)
        write_plot(result, "payoff", Path(plot))
    return result


def _sizes(step: Pass) -> dict[str, int]:
    sizes = {"sequence": step.model.sequence, "batch": step.model.batch}
    if step.context is None:
        return sizes
    return sizes | {"context": step.context, "cache_bytes": step.cache_bytes}
