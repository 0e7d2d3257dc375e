"""Fit a preset's `[attention]` to its measured calls that are marked `fit`.

python scripts/fit_attention.py h100
"""

from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from archmodel.machine import load_machine
from archmodel.machine.attention import SOFTMAX_OPS
from archmodel.validation.serving.attention import time_us
from archmodel.validation.suite import reference_table

SHARES_OF_PEAK = (0.5, 0.6, 0.7, 0.85, 1, 1.25, 1.6, 2)  # of DRAM's rate, over all units


@click.command(help=__doc__)
@click.argument("preset")
def main(preset: str) -> None:
    rows = reference_table("attention.csv").query("machine == @preset and use == 'fit'")
    if rows.empty:
        raise click.BadParameter(f"no attention was measured on {preset}")
    _fit_decode(preset, rows.query("phase == 'decode'"))
    _fit_prompt(preset, rows.query("phase == 'prompt'"))


def _fit_decode(preset: str, rows: Any) -> None:
    """The start-up adds to every time, so only the rate needs runs."""
    machine, starts_us, fits = load_machine(preset), np.arange(0, 30, 0.25), []
    for share in SHARES_OF_PEAK:
        rate = round(share * machine.dram.peak_gb_per_s / machine.compute.units, 1)
        times_us = _times_us(preset, rows, decode_gb_per_s=rate, decode_start_ns=0)
        error, best = _best(rows, times_us + starts_us[:, None])
        fits.append((error, rate, 1000 * starts_us[best]))
    click.echo("{:.1%}: decode_gb_per_s = {:g}, decode_start_ns = {:g}".format(*min(fits)))


def _fit_prompt(preset: str, rows: Any) -> None:
    """Times are nearly linear in the operations, so two runs of each row are enough."""
    low, high = (_times_us(preset, rows, softmax_ops=ops) for ops in (2, SOFTMAX_OPS))
    ops = np.arange(0, 2 * SOFTMAX_OPS, 0.5)
    error, best = _best(rows, low + (high - low) * (ops[:, None] - 2) / (SOFTMAX_OPS - 2))
    click.echo(f"{error:.1%}: softmax_ops = {ops[best]:g}")


def _times_us(preset: str, rows: Any, **values: float) -> NDArray[np.float64]:
    machine = load_machine(preset, {f"attention.{key}": value for key, value in values.items()})
    return np.array([time_us(row, machine) for row in rows.itertuples()])


def _best(rows: Any, candidates_us: NDArray[np.float64]) -> tuple[float, int]:
    """The smallest mean error, and the candidate that has it."""
    errors = np.abs(candidates_us / rows["time_us"].to_numpy() - 1).mean(axis=1)
    return errors.min(), int(errors.argmin())


if __name__ == "__main__":
    main()
