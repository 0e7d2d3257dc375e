"""Run a model's chains under each scheme."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from archmodel.errors import NotApplicableError, warn
from archmodel.machine import Machine
from archmodel.results.tables import Run
from archmodel.schemes import Variant
from archmodel.studies.model.steps import Step
from archmodel.studies.model.tables import Job
from archmodel.studies.runner import Request
from archmodel.workloads.transformer.passes import Chain

Chains = Mapping[Step, Sequence[Chain]]


def requests_of(
    chains: Chains, variants: Sequence[Variant], machine: Machine, all_gpus: bool = False
) -> tuple[dict[Job, Request], dict[str, str]]:
    """What to run, and why each variant that overlaps nothing is skipped.

    A chain with nothing to overlap is asked for as under `serial`, which the runner runs once.
    """
    requests: dict[Job, Request] = {}
    skipped = {}
    for variant in variants:
        own = {
            Job(step, variant.label, index): Request(chain.trace, machine, variant, None, all_gpus)
            for step, listed in chains.items()
            for index, chain in enumerate(listed)
        }
        refusals = _refusals(own) if variant.scheme != variant.as_serial().scheme else {}
        reasons = {_name(job, own): why for job, why in refusals.items() if why}
        if len(refusals) == len(own):
            reason = next(iter(reasons.values()), "one GPU has no collective to overlap")
            if variant.required:
                raise NotApplicableError(f"{variant.label}: {reason}")
            skipped[variant.label] = reason
            continue
        for name, reason in reasons.items():
            warn(f"{variant.label} leaves {name} serial: {reason}")
        for job in refusals:
            own[job] = replace(own[job], variant=variant.as_serial())
        requests |= own
    order = list(chains)
    return dict(sorted(requests.items(), key=lambda item: order.index(item[0].step))), skipped


def works_of(
    chains: Chains, requests: Mapping[Job, Request]
) -> dict[str, list[tuple[Request, float]]]:
    """For the tuner: each scheme's requests, and how often each counts."""
    works: dict[str, list[tuple[Request, float]]] = {}
    for job, request in requests.items():
        works.setdefault(job.scheme, []).append((request, chains[job.step][job.chain].repeats))
    return works


def _name(job: Job, requests: Mapping[Job, Request]) -> str:
    return f"{requests[job].trace.name} of {job.step.tokens} tokens"


def _refusals(requests: Mapping[Job, Request]) -> dict[Job, str]:
    """The chains in which the scheme overlaps nothing, with its reason if they communicate."""
    refusals = {}
    for job, request in requests.items():
        try:
            request.plan()
        except NotApplicableError as error:
            refusals[job] = str(error) if request.trace.gpus > 1 else ""
    return refusals


def failures_of(requests: Mapping[Job, Request], runs: Mapping[Job, Run]) -> list[str]:
    """What the audit found, once for each run."""
    once = {id(run): job for job, run in reversed(list(runs.items()))}
    return [
        f"{_name(job, requests)} ({job.scheme}): {failure}"
        for job in reversed(once.values())
        for failure in runs[job].failures
    ]
