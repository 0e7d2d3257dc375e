"""Fit a machine's launch latency and sustained clock to its measured GEMMs that are marked `fit`.

python scripts/fit_gemms.py a100 1250 1275 1300
"""

import click
import numpy as np

from archmodel.machine import load_machine
from archmodel.studies.validate.gemm import GEMM_SOURCES, gemm_times_us, measured_gemms
from archmodel.studies.validate.suite import Context
from archmodel.workloads.gemm import gemm_trace

LAUNCHES_NS = np.arange(0, 10_001, 500)


@click.command(help=__doc__)
@click.argument("preset", type=click.Choice(list(GEMM_SOURCES)))
@click.argument("clocks_mhz", type=float, nargs=-1, required=True)
def main(preset: str, clocks_mhz: tuple[float, ...]) -> None:
    rows = measured_gemms(preset).query("use == 'fit'")
    for clock_mhz in clocks_mhz:
        machine = load_machine(preset, {"compute.sustained_clock_mhz": clock_mhz})
        traces = [gemm_trace(r.m, r.n, r.k, machine=machine) for r in rows.itertuples()]
        # A launch only delays its kernel, so one run serves every latency.
        launches = np.array([len(trace.kernels) for trace in traces])
        shifts_us = np.outer(LAUNCHES_NS - machine.compute.launch_ns, launches) / 1000
        times_us = gemm_times_us(rows, machine, Context()) + shifts_us
        errors = times_us / rows["time_us"].to_numpy() - 1
        best = np.abs(errors).mean(axis=1).argmin()
        click.echo(
            f"sustained_clock_mhz = {clock_mhz:g}, launch_ns = {LAUNCHES_NS[best]}: mean error "
            f"{np.abs(errors[best]).mean():.1%} ({' '.join(f'{e:+.0%}' for e in errors[best])})"
        )


if __name__ == "__main__":
    main()
