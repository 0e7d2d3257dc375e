"""Occupancy, clusters and schedules, as the engine runs them."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.audited import run_audited
from support.footprints import flops, touched
from support.overlapping import ADDING_SWITCH

from archmodel import engine
from archmodel.errors import NotApplicableError
from archmodel.machine import load_machine
from archmodel.plan import Op, PlanBuilder, TrafficClass, UnitKind, workgroups_of
from archmodel.schemes import SCHEMES, build_plan
from archmodel.trace.model import LOAD, STORE
from archmodel.workloads.gemm.kernel import gemm_trace

TINY = Path(__file__).parents[1] / "tiny.toml"
TILE = (64, 64, 64)
STEP_US = 2 * 64**3 / 1024 / 1400
ONE_FITS = {"compute.shared_memory": "48KiB", "cache.size": "4MiB"}


def run(tiles, steps=16, keys=None, beside=None, **options):
    """A column of tiles on four units; `beside` adds other tasks first."""
    machine = load_machine(TINY, ONE_FITS | (keys or {}))
    options = {"tile": TILE, "stages": 3} | options
    (kernel,) = gemm_trace(64 * tiles, 64, 64 * steps, machine=machine, **options).kernels
    builder = PlanBuilder(machine, 1)
    (gpu,) = builder.parts
    if beside:
        beside(gpu)
    workgroups_of(gpu, kernel).add()
    plan = builder.build()
    outcome = engine.run(plan)
    own = plan.parts[0].tasks["in_kernel"] > 0
    tasks = outcome.gpus[0].tasks
    return SimpleNamespace(
        **{name: column[own] for name, column in tasks.items()},
        others={name: column[~own] for name, column in tasks.items()},
        time_us=tasks["end_us"][own].max(),
        kernel=kernel,
        plan=plan,
    )


def holder(time_us, slots=2, after_us=0):
    """A collective's thread block."""

    def add(gpu):
        after = gpu.host(delay_ns=1000 * after_us) if after_us else None
        pool = gpu.plan.pool(UnitKind.COMPUTE, priority=1)
        kind = TrafficClass.COMMUNICATION
        task = gpu.task(pool, "block", slots=slots, after=after, traffic_class=kind)
        task.step(delay_ns=1000 * time_us)

    return add


@pytest.mark.filterwarnings("ignore:--resident")
@pytest.mark.parametrize(
    ("options", "resident"), [({}, 1), ({"stages": 1}, 2), ({"resident": 3}, 3)]
)
def test_a_unit_holds_as_many_workgroups_as_fit(options, resident):
    ran = run(16, steps=2, **options)
    assert Counter(ran.unit[ran.start_us == 0]) == dict.fromkeys(range(4), resident)


def test_stages_hide_latency():
    slow = {"cache.miss_cycles": 4000, "compute.shared_memory": "1MiB"}
    two, eight = (
        run(1, 32, slow | {"compute.loads_in_flight": 4096}, stages=n).time_us for n in (2, 8)
    )
    assert two > 32 / 2 * 4000 / 1400 > 2.5 * eight


def test_a_tile_pays_for_its_start_and_a_persistent_workgroup_only_once():
    for schedule, starts in (("dynamic", 3), ("persistent", 1)):
        free, paid = (
            run(12, keys={"compute.tile_start_ns": ns}, schedule=schedule).time_us
            for ns in (0, 5000)
        )
        assert paid - free == pytest.approx(5 * starts, abs=0.1)


@pytest.mark.parametrize("schedule", ["dynamic", "persistent"])
def test_every_tile_pays_for_its_epilogue(schedule):
    free, paid = (
        run(12, keys={"compute.epilogue_bytes_per_cycle": rate}, schedule=schedule).time_us
        for rate in (None, 2)
    )
    assert paid - free == pytest.approx(3 * 64 * 64 * 2 / 2 / 1400, rel=0.03)


def test_a_persistent_workgroup_loads_its_next_tile_during_the_epilogue():
    keys = {"cache.miss_cycles": 1000, "dram.channels": 32}
    dynamic, persistent = (run(32, 4, keys, schedule=s).time_us for s in ("dynamic", "persistent"))
    latency_us = (160 + 1000) / 1400
    assert dynamic > 8 * (latency_us + 4 * STEP_US)
    assert 8 * 4 * STEP_US < persistent < dynamic - 7 * latency_us


def test_a_held_unit_delays_a_persistent_workgroup_s_whole_share():
    dynamic, persistent = (
        run(24, beside=holder(1000), schedule=name) for name in ("dynamic", "persistent")
    )
    assert sorted(Counter(dynamic.unit).values()) == [8, 8, 8]
    assert sorted(Counter(persistent.unit).values()) == [6, 6, 12]
    assert persistent.time_us > 12 * 16 * STEP_US > 1.2 * dynamic.time_us


@pytest.mark.parametrize(
    ("schedule", "slots", "tiles_awaited"),
    [("dynamic", 2, 1), ("persistent", 2, 4), ("persistent", 1, 0)],
)
def test_a_block_gets_a_unit_between_workgroups_or_a_slot_beside_one(
    schedule, slots, tiles_awaited
):
    ran = run(16, beside=holder(1, slots, after_us=0.1), schedule=schedule)
    assert ran.others["start_us"][-1] // (16 * STEP_US) == tiles_awaited


def test_pieces_of_one_launch_go_on_dealing_to_the_same_workgroups():
    machine = load_machine(TINY, ONE_FITS)
    (kernel,) = gemm_trace(640, 64, 64, tile=TILE, stages=3, schedule="persistent").kernels
    (gpu,) = PlanBuilder(machine, 1).parts
    workgroups = workgroups_of(gpu, kernel)
    for piece in np.split(np.arange(10), [3, 5]):
        workgroups.select(piece).add()
    assert gpu.build().tasks["follows"].tolist() == [-1] * 4 + list(range(6))


def test_a_cluster_starts_only_when_all_of_it_has_room():
    ran = run(4, beside=holder(2), cluster="2x1")
    assert ran.start_us.tolist() == pytest.approx([0, 0, 2, 2], abs=0.01)


def test_a_cluster_is_as_slow_as_its_slowest_member():
    def busy(gpu):  # it keeps the matrix pipe of unit 0 for 20 us
        gpu.task(gpu.plan.pool(UnitKind.COMPUTE, units=1), "other").step(flops=20 * 1400 * 1024)

    free, tied = (run(4, beside=busy, cluster=cluster) for cluster in ("1x1", "2x1"))
    assert [(ran.end_us > 20).sum() for ran in (free, tied)] == [1, 2]


def test_a_cluster_larger_than_the_machine_is_refused():
    with pytest.raises(NotApplicableError, match="8 workgroups must be resident together"):
        run(8, cluster="8x1")


def test_stream_k_evens_out_a_ragged_last_wave():
    whole, shared = (run(5, 64, schedule=name).time_us for name in ("persistent", "stream-k"))
    assert whole > 2 * 64 * STEP_US
    assert 1.25 * 64 * STEP_US < shared < 1.4 * 64 * STEP_US


@pytest.mark.parametrize(("tiles", "steps"), [(8, 16), (5, 8)])
def test_stream_k_leaves_whole_waves_and_short_loops_alone(tiles, steps):
    assert len(run(tiles, steps, schedule="stream-k").unit) == tiles


@pytest.mark.parametrize("seed", range(8))
def test_stream_k_does_each_step_once_and_reads_back_every_partial_sum(seed):
    random = np.random.default_rng(seed)
    m, n, k = int(random.integers(1, 30)), 3, int(random.integers(35, 70))
    options = {"tile": (4, 4, 2), "cluster": (1 + seed % 2, 1), "schedule": "stream-k"}
    (kernel,) = gemm_trace(m, n, k, dtype="fp8", reads_c=seed > 3, **options).kernels
    builder = PlanBuilder(load_machine(TINY, {"compute.units": 5}), 1)
    workgroups_of(builder.parts[0], kernel).add()
    (part,) = builder.build().parts
    steps = np.rec.fromarrays([part.steps["task"], part.steps["repeat"]], names="workgroup,repeat")
    planned = SimpleNamespace(steps=steps, accesses=part.accesses)
    loads, stores = touched(planned, Op.READ), touched(planned, Op.WRITE)
    partials = stores - touched(kernel, STORE)
    assert partials and set(partials.values()) == {1} and min(partials) >= kernel.end_address
    assert (loads, stores) == (touched(kernel, LOAD) + partials, touched(kernel, STORE) + partials)
    assert flops(part) == flops(kernel)
    assert engine.run(builder.build()).time_us > 0


KERNELS = [
    {"schedule": "persistent", "cluster": "2x1", "order": "serpentine:2"},
    {"schedule": "stream-k", "cluster": "1x2", "reads_c": True},
    {"schedule": "dynamic", "cluster": "3x1", "out_dtype": "fp32"},
]


@pytest.mark.parametrize("collective", ["all-reduce", "all-gather"])
@pytest.mark.parametrize("scheme", list(SCHEMES))
def test_every_scheme_runs_every_schedule_and_passes_the_audit(scheme, collective):
    keys = {"compute.units": 7, "compute.shared_memory": "4KiB"}
    machine = load_machine(TINY, keys | (ADDING_SWITCH if scheme == "in-switch" else {}))
    for options in KERNELS:
        trace = gemm_trace(160, 80, 144, gpus=2, tile=(16, 32, 16), machine=machine, **options)
        plan = build_plan(scheme, trace, machine, collective)
        run_audited(plan)
        assert flops(plan.parts[0]) == flops(trace.kernels[0])
