"""Try sustained clocks, in MHz, on a machine's measured GEMMs that are marked `fit`.

python scripts/fit_gemms.py a100 1225 1250 1275
"""

import click
import numpy as np

from archmodel.machine import load_machine
from archmodel.validation.gemm import GEMM_SOURCES, gemm_times_us, measured_gemms
from archmodel.validation.suite import Context


@click.command(help=__doc__)
@click.argument("preset", type=click.Choice(list(GEMM_SOURCES)))
@click.argument("clocks_mhz", type=float, nargs=-1, required=True)
def main(preset: str, clocks_mhz: tuple[float, ...]) -> None:
    rows = measured_gemms(preset).query("use == 'fit'")
    for clock_mhz in clocks_mhz:
        machine = load_machine(preset, {"compute.sustained_clock_mhz": clock_mhz})
        errors = gemm_times_us(rows, machine, Context()) / rows["time_us"].to_numpy() - 1
        each = " ".join(f"{error:+.0%}" for error in errors)
        click.echo(f"{clock_mhz:g} MHz: mean error {np.abs(errors).mean():.1%} ({each})")


if __name__ == "__main__":
    main()
