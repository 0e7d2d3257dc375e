"""Times that no run can beat. They are formulas, shown beside the simulated time."""

from typing import Any

import numpy as np

from archmodel.machine import Machine
from archmodel.plan import GpuPlan, Plan
from archmodel.plan.outcome import GpuOutcome, Outcome


def bounds_of(machine: Machine, plan: Plan | None, outcome: Outcome) -> dict[str, Any]:
    """Each resource's work over its peak rate, on the GPU that has the most."""
    parts = plan.parts if plan else ()
    bounds_us = {
        "compute": max((_compute_us(machine, part) for part in parts), default=0.0),
        "dram": max(_dram_us(machine, gpu) for gpu in outcome.gpus),
        "link": max(_link_us(machine, plan, gpu) for gpu in outcome.gpus) if plan else 0.0,
    }
    limit = max(bounds_us, key=bounds_us.__getitem__)
    columns = {f"{name}_us": bound for name, bound in bounds_us.items()}
    return columns | {"bound_us": bounds_us[limit], "limit": limit}


def _compute_us(machine: Machine, part: GpuPlan) -> float:
    compute = machine.compute
    flops = float(part.steps["flops"].astype(float) @ part.steps["repeat"])
    clock_mhz, speed = compute.matrix_clock_mhz, machine.uneven.gpu_speed(part.rank)
    return flops / (compute.units * compute.fp16_flops_per_cycle * clock_mhz * speed)


def _dram_us(machine: Machine, gpu: GpuOutcome) -> float:
    return float(gpu.dram_bytes.sum()) / machine.dram.peak_gb_per_s / 1000


def _link_us(machine: Machine, plan: Plan, gpu: GpuOutcome) -> float:
    """The busiest port. All peers behind a switch share one, as do all in other nodes."""
    peers, wire_bytes = gpu.links["peer"].astype(int), gpu.links["wire_bytes"].astype(float)
    node_gpus = machine.nodes.gpus_per_node or plan.gpus
    far = (peers >= 0) & (peers // node_gpus != gpu.rank // node_gpus)
    near = np.sum if machine.link.topology == "switch" else np.max
    speed = machine.uneven.link_speed(gpu.rank)
    near_ns = near(wire_bytes[~far], initial=0) / machine.link.gb_per_s
    return float(max(near_ns, wire_bytes[far].sum() / machine.nodes.gb_per_s)) / speed / 1000
