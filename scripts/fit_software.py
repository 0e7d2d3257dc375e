"""Fit the cost of a signal, and the rate of a unit of `t3-paper`. Fail if a preset differs.

python scripts/fit_software.py
"""

import warnings

import click
import numpy as np

import archmodel
from archmodel.studies.calibrate.fitting import value_of
from archmodel.validation.overlap.whole import measured_rows, simulate
from archmodel.validation.paper.sublayers import slowdowns_alone
from archmodel.validation.suite import reference_table

SCALE = 4  # of the model on which the candidates run
SIGNALS_NS, STEP_NS = (4000, 12000, 20000), 1000
UNIT_RATES, RATE_STEP = (14, 17, 20), 0.5
SIGNAL, UNIT_RATE = "host.signal_ns", "collective.simple.unit_gb_per_s"


def signal() -> dict[str, float]:
    """Speed-ups are smooth in the cost, so a few runs of each row are interpolated."""
    rows = measured_rows().query("use == 'fit' and scheme in ('fused', 'async-tp')")
    candidates_ns = np.arange(SIGNALS_NS[0], SIGNALS_NS[-1] + 1, STEP_NS)
    squares = np.zeros(len(candidates_ns))
    for row in rows.itertuples():
        runs = (simulate(row, {SIGNAL: cost_ns}, scale=SCALE) for cost_ns in SIGNALS_NS)
        shares = np.interp(candidates_ns, SIGNALS_NS, [1 / run["speedup"] for run in runs])
        squares += np.log(shares * row.serial_us / row.together_us) ** 2
    return {SIGNAL: candidates_ns[squares.argmin()]}


def paper_unit() -> dict[str, float]:
    """The rate at which an all-reduce on 8 units is as slow as the paper says."""
    published = reference_table("paper.csv").set_index("quantity")["value"]
    machines = (archmodel.load_machine("t3-paper", {UNIT_RATE: rate}) for rate in UNIT_RATES)
    speeds = [1 / slowdowns_alone(machine, [8])["slowdown"][0] for machine in machines]
    rate = np.interp(1 / published["all-reduce, on 8 units"], speeds, UNIT_RATES)
    return {UNIT_RATE: round(rate / RATE_STEP) * RATE_STEP}


@click.command(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore")
    differs = False
    for preset, fit in (("t3-paper", paper_unit), ("h100", signal)):
        for key, value in fit().items():
            own = value_of(archmodel.load_machine(preset), key)
            click.echo(f"{preset}: {key} is {own:g}, and the fit gives {value:g}")
            differs |= own != value
    if differs:
        raise click.ClickException("a preset is not what its fit gives")


if __name__ == "__main__":
    main()
