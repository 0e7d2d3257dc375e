"""Fit a preset's matrix clock and the costs of a tile to its measured GEMMs that are marked `fit`.

It prints the lines for `[compute]`. The search always starts from the same place, so the result
does not depend on the values that the preset has now.
"""

import sys
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import least_squares

from archmodel.machine import load_machine
from archmodel.validation.gemm import gemm_times_us, library_traces, measured_gemms
from archmodel.validation.suite import Context

ROUNDS = 2
PROBE = 1.25  # how far a value is moved to find its effect
NOISE = 0.03  # errors beyond this count by their size, and not by its square
ROWS_FOR_EACH_VALUE = 4


class Knob(NamedTuple):
    """Times are nearly linear in `value ** power`, which is what is solved for."""

    power: int
    rounding: float
    least: float
    most: float
    slack: float  # for --check: runs are chaotic, so any change to the engine moves a fit a little


KNOBS = {  # a machine with few measurements has only the first ones fitted
    "sustained_clock_mhz": Knob(-1, 10, 100, 10_000, 20),
    "epilogue_bytes_per_cycle": Knob(-1, 1, 1, 1024, 4),
    "tile_start_ns": Knob(1, 50, 0, 10_000, 200),
}


def errors_of(rows, traces, machine):
    return gemm_times_us(traces, machine, Context()) / rows["time_us"].to_numpy() - 1


def with_values(machine, values):
    return load_machine(machine, {f"compute.{key}": value for key, value in values.items()})


def improved(rows, base, values):
    """One round: let the library pick, probe each value, and solve the linear model."""
    traces = library_traces(rows, with_values(base, values))
    errors = errors_of(rows, traces, with_values(base, values))
    knobs = [KNOBS[key] for key in values]
    now, slopes = [], []
    for (key, value), knob in zip(values.items(), knobs, strict=True):
        moved = max(value * PROBE, value + 4 * knob.rounding)
        change = errors_of(rows, traces, with_values(base, values | {key: moved})) - errors
        now.append(value**knob.power)
        slopes.append(change / (moved**knob.power - now[-1]))
    bounds = np.sort([[knob.least**knob.power, knob.most**knob.power] for knob in knobs]).T
    solved = least_squares(
        lambda x: errors + (x - now) @ slopes,
        now,
        bounds=bounds,
        loss="soft_l1",
        f_scale=NOISE,
        x_scale="jac",
    ).x
    return {
        key: round(x**knob.power / knob.rounding) * knob.rounding
        for key, knob, x in zip(values, knobs, solved.tolist(), strict=True)
    }


@click.command(help=__doc__)
@click.argument("preset")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a key.")
@click.option("--check", is_flag=True, help="Exit 1 unless the preset has about these values.")
def main(preset, settings, check):
    base = load_machine(preset, dict(setting.split("=", 1) for setting in settings))
    rows = measured_gemms(base.name).query("use == 'fit'")
    if len(rows) < ROWS_FOR_EACH_VALUE:
        raise click.UsageError(f"{base.name} has too few measured GEMMs that are marked `fit`")
    start = zip(KNOBS, (0.8 * base.compute.clock_mhz, 32, 500), strict=True)
    values = dict(list(start)[: len(rows) // ROWS_FOR_EACH_VALUE])
    for _ in range(ROUNDS):
        before, values = values, improved(rows, base, values)
        if values == before:
            break

    machine = with_values(base, values)
    rows = rows.assign(error=errors_of(rows, library_traces(rows, machine), machine))
    for key, value in values.items():
        click.echo(f"{f'{key} = {value:g}':<30} # fitted: scripts/fit_gemms.py")
    for kind, errors in rows.groupby("kind")["error"]:
        each = " ".join(f"{error:+.0%}" for error in errors)
        click.echo(f"# {kind}: mean error {errors.abs().mean():.1%} ({each})")
    held = {key: getattr(base.compute, key) or 0 for key in values}
    apart = [
        f"{key} = {held[key]:g}"
        for key in values
        if abs(held[key] - values[key]) > KNOBS[key].slack
    ]
    if check and apart:
        sys.exit(f"{preset} has {', '.join(apart)}")


if __name__ == "__main__":
    main()
