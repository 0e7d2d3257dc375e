"""Show how a GEMM's DRAM reads grow once its workgroups fall out of step.

Each workgroup waits before its first load, for a random share of a tile's time. The waits are an
experiment on the plan: nothing in the model causes them.
"""

from dataclasses import replace

import click
import numpy as np

from archmodel import engine
from archmodel.machine import load_machine
from archmodel.plan import Op
from archmodel.plan.scale.thinning import thinned
from archmodel.validation.alone import plan_of_trace
from archmodel.workloads.gemm.kernel import gemm_trace

BF16 = {"dtype": "bf16", "tile": "128x128x64", "reads_c": True}
FP32 = {"dtype": "fp32", "tile": "128x64x32", "b_layout": "row"}
KERNELS = {  # of the group `drift` in validation/traffic.csv
    "8192^3 bf16, 1 resident": (8192, BF16 | {"stages": 5, "resident": 1}),
    "8192^3 bf16, 2 resident": (8192, BF16 | {"resident": 2}),
    "4096^3 fp32, 3 resident": (4096, FP32 | {"stages": 3, "resident": 3}),
}
LONGEST_WAITS = (0.02, 0.05, 0.1, 0.2, 0.4)  # as shares of a tile's time


def with_waits(plan, longest_us):
    tasks = plan.parts[0].tasks.copy()
    waits_ps = np.random.default_rng(0).uniform(0, longest_us * 1e6, len(tasks))
    tasks["start_ps"] += waits_ps.astype(int) * tasks["in_kernel"]
    return replace(plan, parts=(replace(plan.parts[0], tasks=tasks),))


def row(plan, scale):
    first = engine.run(plan)
    tasks = first.gpus[0].tasks
    tile_us = np.median(tasks["end_us"] - tasks["start_us"])
    runs = [first, *(engine.run(with_waits(plan, share * tile_us)) for share in LONGEST_WAITS)]
    return [f"{run.gpus[0].dram_bytes[:, Op.READ].sum() * scale / 1e6:,.0f}" for run in runs]


@click.command(help=__doc__)
@click.option("--scale", default=8, show_default=True, help="Run a 1/S scale model.")
def main(scale):
    machine = load_machine("h100", {"compute.fp32_rate": 0.0625})
    click.echo(" | ".join(["Reads, MB", "no wait", *(f"{share:.0%}" for share in LONGEST_WAITS)]))
    for name, (size, options) in KERNELS.items():
        trace = gemm_trace(size, size, size, machine=machine, order="row-major", **options)
        plan = plan_of_trace(trace, machine)
        click.echo(" | ".join([name, *row(thinned(plan, scale) if scale > 1 else plan, scale)]))


if __name__ == "__main__":
    main()
