"""Whether a plan can be thinned, and how far that is safe."""

from typing import Literal, NamedTuple

import numpy as np

from archmodel.errors import InputError, NotApplicableError
from archmodel.plan.model import Plan
from archmodel.plan.outcome import Outcome
from archmodel.plan.scale.outcome import scaled_back
from archmodel.plan.scale.thinning import thinned
from archmodel.plan.tables import Op

Scale = int | Literal["auto"]
AUTO: Literal["auto"] = "auto"
SCALES = (1, 2, 4, 8, 16, 32, 64)

# An access that shrinks below a burst still costs a whole one. So much more work is borne.
MOST_EXCESS = 0.25
# What `auto` keeps to; docs/guide/fast-studies.md has the evidence.
SAFE_SCALES = (8, 4, 2)
SAFE_EXCESS = 0.02
SAFE_CHANNELS = 8


class ScaleModel(NamedTuple):
    whole: Plan
    plan: Plan  # what the engine is to run
    scale: int
    refusal: str = ""  # why it is whole, though a scale was asked for

    def estimate(self, outcome: Outcome) -> Outcome:
        """The whole machine's outcome, from that of `plan`."""
        channels = self.whole.machine.dram.channels
        return outcome if self.scale == 1 else scaled_back(outcome, self.scale, channels)


def parse_scale(value: object) -> Scale:
    text = str(value).strip().lower()
    if text == AUTO:
        return AUTO
    if text not in map(str, SCALES):
        choices = ", ".join(map(str, SCALES))
        raise InputError(f"--scale {str(value)[:40]}: must be auto or one of {choices}")
    return int(text)


def model_of(plan: Plan, scale: Scale) -> ScaleModel:
    """The plan at this scale, or else whole."""
    refusal = ""
    for each in SAFE_SCALES if scale == AUTO else () if scale == 1 else (scale,):
        try:
            return ScaleModel(plan, _checked(plan, each, safely=scale == AUTO), each)
        except NotApplicableError as error:
            refusal = f"at scale {each}, {error}"
    return ScaleModel(plan, plan, 1, refusal)


def _checked(plan: Plan, scale: int, *, safely: bool) -> Plan:
    if safely and plan.machine.dram.channels < scale * SAFE_CHANNELS:
        raise NotApplicableError(f"fewer than {SAFE_CHANNELS} DRAM channels would be left")
    thin = thinned(plan, scale)
    if _bursts(thin) * scale > _bursts(plan) * (1 + (SAFE_EXCESS if safely else MOST_EXCESS)):
        raise NotApplicableError("its accesses would be shorter than a burst")
    return thin


def _bursts(plan: Plan) -> float:
    total = 0.0
    for part in plan.parts:
        accesses = part.accesses
        per_row = np.ceil(accesses["row_bytes"] / plan.machine.dram.burst_bytes)
        repeats = part.steps["repeat"][accesses["step"]] * (accesses["op"] != Op.FLUSH)
        total += (per_row * accesses["rows"]) @ repeats
    return total
