"""Run a small GEMM and its collective under one scheme."""

from pathlib import Path

from support.audited import run_audited

from archmodel import engine
from archmodel.machine import load_machine
from archmodel.plan import Op
from archmodel.schemes import build_plan
from archmodel.workloads.gemm.kernel import gemm_trace

TINY = Path(__file__).parents[1] / "tiny.toml"
ADDING_SWITCH = {"link.topology": "switch", "switch.reduces": True}
# Sixteen waves on the tiny machine. At 15 GB/s one pass round a ring of 4 takes about as long.
BALANCED = {"shape": (4096, 256, 256), "tile": (64, 128, 64)}
SLOW_LINK = {"link.gb_per_s": 15}


def plan_of(
    scheme,
    shape=(512, 128, 64),
    gpus=4,
    collective="all-reduce",
    keys=None,
    config=TINY,
    tile=(32, 64, 32),
    order=None,
    **options,
):
    keys = (ADDING_SWITCH if scheme == "in-switch" else {}) | (keys or {})
    machine = load_machine(config, keys)
    trace = gemm_trace(*shape, gpus=gpus, tile=tile, order=order, machine=machine)
    return build_plan(scheme, trace, machine, collective, **options)


def audited(*args, **options):
    return run_audited(plan_of(*args, **options))


def time_us(*args, **options):
    return engine.run(plan_of(*args, **options)).time_us


def traffic(outcome, gpu=0):
    """DRAM bytes by "source op" and the payload "sent", without the GEMM's reads and spills."""
    counted = outcome.gpus[gpu]
    table = {
        f"{source} {op.name.lower()}": int(counted.dram_bytes[index, op])
        for index, source in enumerate(outcome.sources)
        for op in (Op.READ, Op.WRITE, Op.UPDATE)
        if source != "tracker" and (source, op) != ("gemm", Op.READ)
    }
    return without_zeros(table | {"sent": int(counted.links["payload_bytes"].sum())})


def without_zeros(table):
    return {key: count for key, count in table.items() if count}


def span_us(plan, outcome, phase, gpu=0):
    """When the tasks of a phase began and ended."""
    own = plan.parts[gpu].tasks["phase"] == plan.phases.index(phase)
    tasks = outcome.gpus[gpu].tasks
    return tasks["start_us"][own].min(), tasks["end_us"][own].max()
