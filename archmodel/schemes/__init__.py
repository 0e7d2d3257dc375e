"""The schemes: each adds a stage, a kernel and its collective, to a plan for the one engine."""

from dataclasses import replace

from archmodel.errors import InputError, NotApplicableError, place
from archmodel.machine.model import Machine
from archmodel.plan import LOCAL, Plan
from archmodel.plan.checks import check_plan
from archmodel.schemes.driver import Driver
from archmodel.schemes.registry import SCHEMES, SERIAL, default_schemes, scheme_named
from archmodel.schemes.scheme import Scheme, UserScheme
from archmodel.schemes.stages import Collective, stages_of
from archmodel.schemes.variants import Variant, select_schemes
from archmodel.trace.model import NO_COLLECTIVE, Trace

__all__ = ["SCHEMES", "SERIAL", "Variant", "build_plan", "default_schemes", "select_schemes"]


def build_plan(
    scheme: str | Scheme,
    trace: Trace,
    machine: Machine,
    collective: Collective | None = None,
    *,
    all_gpus: bool = False,
    independent: bool = False,
    collective_bytes: int | None = None,
) -> Plan:
    """The trace under a scheme, with `collective` or else with those that its kernels name.

    Raises NotApplicableError if the scheme can overlap none of them on this machine.
    """
    scheme = scheme_named(scheme) if isinstance(scheme, str) else scheme
    stages = [replace(s, buffer_bytes=collective_bytes) for s in stages_of(trace, collective)]
    driver = Driver(trace, stages, machine, all_gpus=all_gpus, independent=independent)
    if not driver.communicating and scheme != SCHEMES[SERIAL]:
        raise NotApplicableError("there is no collective to overlap")
    plan = driver.plan(scheme)
    if isinstance(scheme, UserScheme):
        with place(scheme.lower.path):
            check_plan(plan)
            _check_nothing_is_left_out(plan)
    return plan


def _check_nothing_is_left_out(plan: Plan) -> None:
    """A scheme that forgets its work would look fast. Only the audit finds a part that is lost."""
    tasks = plan.parts[0].tasks
    launched = set(tasks["stage"][tasks["in_kernel"] > 0].tolist())
    sent = set()
    for part in plan.parts:
        steps = part.accesses["step"][part.accesses["peer"] != LOCAL]
        sent.update(part.tasks["stage"][part.steps["task"][steps]].tolist())
    for number, (kernel, collective) in enumerate(plan.stages):
        if number not in launched:
            raise InputError(f"the scheme launches no workgroup of {kernel}")
        if collective != NO_COLLECTIVE and number not in sent:
            raise InputError(f"the scheme sends nothing for the {collective} of {kernel}")
