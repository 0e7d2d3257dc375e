"""Fit the costs of software, and the rate of a unit of `t3-paper`. Fail if a preset differs.

python scripts/fit_software.py
"""

import warnings

import click
import numpy as np
from scipy.interpolate import RegularGridInterpolator

import archmodel
from archmodel.studies.calibrate.fitting import value_of
from archmodel.validation.overlap.whole import measured_rows, simulate
from archmodel.validation.paper.sublayers import slowdowns_alone
from archmodel.validation.suite import reference_table

SCALE = 4  # of the model on which the candidates run
SIGNALS_NS, BARRIERS_NS, STEP_NS = (4000, 12000, 20000), (0, 20000), 1000
UNIT_RATES, RATE_STEP = (14, 17, 20), 0.5
UNIT_RATE = "collective.simple.unit_gb_per_s"


def software() -> dict[str, float]:
    """Speed-ups are smooth in both costs, so a few runs of each row are interpolated."""
    rows = measured_rows().query("use == 'fit' and scheme in ('fused', 'async-tp')")
    measured = (rows["serial_us"] / rows["together_us"]).to_numpy()

    def slowdowns(signal_ns: int, barrier_ns: int) -> list[float]:
        costs = {"host.signal_ns": signal_ns, "host.barrier_ns": barrier_ns}
        return [1 / simulate(row, costs, scale=SCALE)["speedup"] for row in rows.itertuples()]

    runs = [[slowdowns(signal, barrier) for barrier in BARRIERS_NS] for signal in SIGNALS_NS]
    between = RegularGridInterpolator((SIGNALS_NS, BARRIERS_NS), runs)
    candidates = [
        (signal, barrier)
        for signal in range(SIGNALS_NS[0], SIGNALS_NS[-1] + 1, STEP_NS)
        for barrier in range(BARRIERS_NS[0], BARRIERS_NS[-1] + 1, STEP_NS)
    ]
    squares = (np.log(between(candidates) * measured) ** 2).sum(axis=1)
    signal_ns, barrier_ns = candidates[squares.argmin()]
    return {"host.signal_ns": signal_ns, "host.barrier_ns": barrier_ns}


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
    for preset, fit in (("t3-paper", paper_unit), ("h100", software)):
        for key, value in fit().items():
            own = value_of(archmodel.load_machine(preset), key)
            click.echo(f"{preset}: {key} is {own:g}, and the fit gives {value:g}")
            differs |= own != value
    if differs:
        raise click.ClickException("a preset is not what its fit gives")


if __name__ == "__main__":
    main()
