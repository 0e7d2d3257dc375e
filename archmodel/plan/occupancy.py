"""How many stages a workgroup has, and how many workgroups fit on a compute unit."""

from typing import NamedTuple

from archmodel.errors import InputError, warn
from archmodel.machine.chip import Compute
from archmodel.trace.gemm import Gemm, shape_text
from archmodel.units import format_size


class Occupancy(NamedTuple):
    stages: int
    resident: int


def occupancy(gemm: Gemm | None, compute: Compute) -> Occupancy:
    """Raises InputError if the kernel was asked for and not even one workgroup fits."""
    if gemm is None:
        return Occupancy(compute.prefetch_depth, compute.workgroups)
    stages = gemm.stages or compute.prefetch_depth
    if gemm.adapts or not gemm.stages:
        stages = max(stages_that_fit(gemm, compute, stages), 1)
    fit = workgroups_that_fit(gemm, compute, stages)
    if not fit and not gemm.adapts:
        raise InputError(_why_none_fits(gemm, compute, stages))
    return Occupancy(stages, gemm.resident or max(fit, 1))


def warn_if_none_fits(gemm: Gemm | None, compute: Compute, stages: int) -> None:
    """A library's or a stored kernel is not refused, as nobody asked for its tile."""
    if gemm and not workgroups_that_fit(gemm, compute, stages):
        warn(f"{_why_none_fits(gemm, compute, stages)}. It is simulated as if it did fit")


def stages_that_fit(gemm: Gemm, compute: Compute, most: int) -> int:
    """For one workgroup on a unit, or for as many as the kernel states."""
    if not compute.shared_memory:
        return most
    return min(compute.shared_memory // (gemm.stage_bytes * (gemm.resident or 1)), most)


def workgroups_that_fit(gemm: Gemm, compute: Compute, stages: int) -> int:
    fit = compute.workgroups
    if compute.shared_memory:
        fit = min(fit, compute.shared_memory // (stages * gemm.stage_bytes))
    if compute.accumulator_memory:
        fit = min(fit, compute.accumulator_memory // gemm.accumulator_bytes)
    return fit


def _why_none_fits(gemm: Gemm, compute: Compute, stages: int) -> str:
    kernel = f"the tile {shape_text(gemm.tile)} does not fit a compute unit"
    if compute.accumulator_memory and gemm.accumulator_bytes > compute.accumulator_memory:
        return (
            f"{kernel}: its sums take {format_size(gemm.accumulator_bytes)} of registers, and "
            f"compute.accumulator_memory is {format_size(compute.accumulator_memory)}; "
            "use a smaller tile"
        )
    assert compute.shared_memory
    most = compute.shared_memory // gemm.stage_bytes
    fewer = f"--stages {most} or " if most else ""
    return (
        f"{kernel}: with {stages} stage{'s' * (stages > 1)} of {gemm.dtype} it takes "
        f"{format_size(stages * gemm.stage_bytes)} of shared memory, and compute.shared_memory is "
        f"{format_size(compute.shared_memory)}; use {fewer}a smaller tile"
    )
