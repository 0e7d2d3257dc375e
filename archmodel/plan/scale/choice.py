"""Whether a plan can be thinned, and how far that is safe."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from archmodel.errors import InputError, NotApplicableError
from archmodel.machine import Machine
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
# What `auto` keeps to; docs/reference/scale.md has the evidence.
FEWEST_CHANNELS = {16: 8, 8: 4, 4: 4, 2: 4}  # that each scale must leave
SAFE_EXCESS = 0.02
FEWEST_BURSTS = 4e6  # a shorter run is quick, and turns on single events
FEW_CHANNELS, FEWEST_BURSTS_ON_FEW = 64, 16e6  # there, contention takes longer to even out
PROBE_LATENCY_NS, PROBE_BATCH_LINES, SAFE_SLOWDOWN = 200, 2, 0.04


class Estimate(NamedTuple):
    outcome: Outcome  # of the whole machine
    scale: int
    refusal: str  # why it ran whole, though a scale was asked for


class ScaleModel(NamedTuple):
    whole: Plan
    plan: Plan  # what the engine is to run
    scale: int
    refusal: str = ""
    probed: bool = False  # it is trusted only if a probe with a worse memory takes about as long

    def run(self, simulate: Callable[[Plan], Outcome]) -> Estimate:
        """Thinning changes how long the slowest line of a step takes, which lines share a DRAM row,
        and how finely a unit's lines are batched. The probe shows whether that matters here."""
        outcome = simulate(self.plan)
        if self.scale == 1:
            return Estimate(outcome, 1, self.refusal)
        if self.probed:
            probe = simulate(replace(self.plan, machine=_probing(self.plan.machine)))
            if abs(probe.time_us - outcome.time_us) > SAFE_SLOWDOWN * outcome.time_us:
                refusal = (
                    "its time turns on the memory's latency and open rows, which thinning changes"
                )
                return Estimate(simulate(self.whole), 1, refusal)
        channels = self.whole.machine.dram.channels
        return Estimate(scaled_back(outcome, self.scale, channels), self.scale, "")


def parse_scale(value: object) -> Scale:
    text = str(value).strip().lower()
    if text == AUTO:
        return AUTO
    if text not in map(str, SCALES):
        choices = ", ".join(map(str, SCALES))
        raise InputError(f"--scale {str(value)[:40]}: must be auto or one of {choices}")
    return int(text)


def safe_scales(machine: Machine) -> list[int]:
    """Those that leave the machine enough channels, from the largest down."""
    return [s for s, fewest in FEWEST_CHANNELS.items() if machine.dram.channels >= s * fewest]


def model_of(plan: Plan, scale: Scale) -> ScaleModel:
    """The plan at this scale, or else whole."""
    if scale == 1:
        return ScaleModel(plan, plan, 1)
    is_auto, bursts = scale == AUTO, _bursts(plan)
    has_few = plan.machine.dram.channels < FEW_CHANNELS
    if is_auto and bursts < (FEWEST_BURSTS_ON_FEW if has_few else FEWEST_BURSTS):
        return ScaleModel(plan, plan, 1, "it is too short to be estimated safely")
    refusal = "too few DRAM channels would be left"
    for each in safe_scales(plan.machine) if scale == AUTO else [scale]:
        try:
            thin = thinned(plan, each)
            if _bursts(thin) * each <= bursts * (1 + (SAFE_EXCESS if is_auto else MOST_EXCESS)):
                return ScaleModel(plan, thin, each, probed=is_auto)
            refusal = f"at scale {each}, its accesses would be shorter than a burst"
        except NotApplicableError as error:
            refusal = f"at scale {each}, {error}"
    return ScaleModel(plan, plan, 1, refusal)


def _probing(machine: Machine) -> Machine:
    cache, dram = machine.cache, machine.dram
    later = cache.miss_cycles + round(PROBE_LATENCY_NS * machine.compute.clock_mhz / 1000)
    row_bytes = min(cache.line_bytes, dram.row_bytes)
    short_rows = {"row_bytes": row_bytes, "rows": dram.rows * dram.row_bytes // row_bytes}
    changes = {
        "compute": machine.compute.model_copy(update={"batch_lines": PROBE_BATCH_LINES}),
        "cache": cache.model_copy(update={"miss_cycles": later}),
        "dram": dram.model_copy(update=short_rows),
    }
    return machine.model_copy(update=changes)


def _bursts(plan: Plan) -> float:
    total = 0.0
    for part in plan.parts:
        accesses = part.accesses
        per_row = np.ceil(accesses["row_bytes"] / plan.machine.dram.burst_bytes)
        repeats = part.steps["repeat"][accesses["step"]] * (accesses["op"] != Op.FLUSH)
        total += (per_row * accesses["rows"]) @ repeats
    return total
