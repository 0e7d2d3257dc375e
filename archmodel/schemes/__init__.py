"""The schemes: each turns a job, a kernel and its collective, into a plan for the one engine."""

from collections.abc import Callable, Sequence
from functools import partial

from archmodel.collectives.program import Program
from archmodel.errors import InputError, NotApplicableError, did_you_mean
from archmodel.machine.model import Machine
from archmodel.plan import Plan
from archmodel.schemes import chunked, copy_engine, cu_split, fused, in_switch, mc2, serial, t3
from archmodel.schemes.job import NO_COLLECTIVE, Job
from archmodel.trace.model import Trace

__all__ = ["EVERY_SCHEME", "SCHEMES", "build_plan", "default_schemes", "scheme_names"]

SCHEMES: dict[str, Callable[[Job], Plan]] = {
    "serial": serial.plan,
    "t3": partial(t3.plan, policy="round-robin"),
    "t3-mca": partial(t3.plan, policy="threshold"),
    "t3-adaptive": partial(t3.plan, policy="adaptive"),
    "chunked": chunked.plan,
    "cu-split": cu_split.plan,
    "copy-engine": copy_engine.plan,
    "fused": fused.plan,
    "mc2": mc2.plan,
    "in-switch": in_switch.plan,
}
EVERY_SCHEME = "all"


def scheme_names(schemes: str | Sequence[str] | None) -> list[str]:
    """Known names in lower case, each once. A text may list several, with commas."""
    texts = [schemes] if isinstance(schemes, str) else schemes or []
    names = [name.strip().lower() for text in texts for name in text.split(",")]
    for name in names:
        if name not in (*SCHEMES, EVERY_SCHEME):
            hint = did_you_mean(name, (*SCHEMES, EVERY_SCHEME))
            raise InputError(f"unknown scheme {name!r}{hint}")
    return list(dict.fromkeys(names))


def default_schemes(collective: str | Program, independent: bool = False) -> tuple[str, ...]:
    if collective == NO_COLLECTIVE:
        return ("serial",)
    return ("serial", "chunked", "copy-engine") if independent else ("serial", "t3", "t3-mca")


def build_plan(
    name: str,
    trace: Trace,
    machine: Machine,
    collective: str | Program,
    *,
    all_gpus: bool = False,
    independent: bool = False,
) -> Plan:
    """Raises NotApplicableError if the scheme cannot run this job on this machine."""
    if name not in SCHEMES:
        raise InputError(f"unknown scheme {name}{did_you_mean(name, SCHEMES)}")
    job = Job(trace, machine, collective, all_gpus, independent)
    if collective != NO_COLLECTIVE:
        return SCHEMES[name](job)
    if name != "serial":
        raise NotApplicableError("there is no collective to overlap")
    return serial.kernels_alone(job)
