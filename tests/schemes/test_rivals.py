"""What the field knows about the other ways to overlap."""

from functools import partial

import numpy as np
import pytest
from support.overlapping import (
    ADDING_SWITCH,
    BALANCED,
    SLOW_LINK,
    TINY,
    audited,
    plan_of,
    span_us,
    time_us,
    traffic,
)

import archmodel
from archmodel import engine, replay
from archmodel.errors import InputError, NotApplicableError
from archmodel.machine import load_machine
from archmodel.plan import Op
from archmodel.schemes import SCHEMES, build_plan, mc2
from archmodel.schemes.driver import Driver
from archmodel.schemes.stages import stages_of
from archmodel.workloads.gemm.kernel import gemm_trace

RS, AG = "reduce-scatter", "all-gather"
IN_THE_SWITCH = ADDING_SWITCH | {"collective.algorithm": "in-switch"}


def test_a_copy_engine_beats_a_kernel_most_beside_a_compute_bound_gemm():
    def gap(clock_mhz):
        keys = {"dram.clock_mhz": clock_mhz, "compute.units": 8, "collective.channels": 3}
        kernel_us, copy_us = (
            time_us(
                scheme,
                collective=AG,
                keys=keys | {"link.gb_per_s": 30},
                independent=True,
                **BALANCED,
            )
            for scheme in ("chunked", "copy-engine")
        )
        return kernel_us / copy_us - 1

    compute_bound, memory_bound = gap(4000), gap(200)
    assert compute_bound > 0.15
    assert memory_bound < compute_bound / 3


def test_on_an_a100_8_units_starve_the_collective_and_24_slow_the_gemm():
    def gemm_and_collective_us(units):
        keys = {"cu_split.units": units}
        case = (4096, 2688, 512), 8, RS, keys, "a100", (128, 128, 64)
        plan = plan_of("cu-split", *case, independent=True)
        outcome = engine.run(plan)
        return [np.ptp(span_us(plan, outcome, phase)) for phase in ("gemm", RS)]

    few, many = gemm_and_collective_us(8), gemm_and_collective_us(24)
    assert few[1] > 1.4 * many[1]
    assert many[0] > 1.08 * few[0]


def test_a_few_chunks_win_and_too_many_lose_to_serial():
    keys = {"compute.launch_ns": 3000, "collective.channels": 1}
    keys |= {"link.gb_per_s": 30, "dram.channels": 16}
    serial_us = time_us("serial", keys=keys, **BALANCED)
    few_us, many_us = (
        time_us("chunked", keys=keys | {"chunked.chunks": count}, **BALANCED) for count in (4, 64)
    )
    assert few_us < 0.9 * serial_us
    assert many_us > 1.5 * serial_us


def test_cu_split_launches_its_collective_once():
    keys = SLOW_LINK | {"cu_split.chunks": 16}
    free, costly = (
        time_us("cu-split", keys=keys | {"collective.simple.start_ns": ns}, **BALANCED)
        for ns in (0, 50_000)
    )
    assert 25 < costly - free < 75


def test_cu_split_joins_waves_only_where_small_messages_are_slow():
    def default_and_each_wave_us(step_ns):
        keys = {"link.gb_per_s": 60, "dram.channels": 16, "collective.simple.step_ns": step_ns}
        return [
            time_us("cu-split", keys=keys | cut, **BALANCED)
            for cut in ({}, {"cu_split.chunks": 22})  # 128 workgroups, 6 at a time
        ]

    default_us, each_wave_us = default_and_each_wave_us(3000)
    assert default_us < 0.6 * each_wave_us
    default_us, each_wave_us = default_and_each_wave_us(0)
    assert default_us <= each_wave_us


def mc2_job(collective, link_gb_per_s):
    keys = {"link.gb_per_s": link_gb_per_s, "dram.channels": 16, "cache.size": "512KiB"}
    trace = gemm_trace(*BALANCED["shape"], gpus=2, tile=BALANCED["tile"])
    return Driver(trace, stages_of(trace, collective), load_machine(TINY, keys)).first_job()


@pytest.mark.parametrize(
    ("collective", "link_gb_per_s", "short_at"),
    [("all-reduce", 15, 0), ("all-reduce", 50, -1), (AG, 7, -1), (AG, 30, 0)],
)
def test_the_short_mc2_tile_is_where_the_faster_part_is_exposed(
    collective, link_gb_per_s, short_at
):
    tiles = mc2.tiles(mc2_job(collective, link_gb_per_s))
    short = tiles.pop(short_at)
    assert len(set(tiles)) == 1
    assert short < tiles[0]


@pytest.mark.parametrize(("link_gb_per_s", "best"), [(8, 0), (80, 1)])
def test_the_short_mc2_tile_is_slower_at_the_other_end(link_gb_per_s, best):
    job = mc2_job("all-reduce", link_gb_per_s)
    machines = (
        load_machine(job.machine, {"mc2.tiles": tiles}) for tiles in ([1024, 3072], [3072, 1024])
    )
    times_us = [engine.run(build_plan("mc2", job.trace, m, job.kind)).time_us for m in machines]
    assert times_us[best] < 0.94 * times_us[1 - best]


def test_the_mc2_rule_gives_the_guides_tiles():
    # These lines ask for long tiles of 768 rows after a short one of 384, as the guide's fit does.
    matmul, collective = mc2.Cost(0, 803 / 4096), mc2.Cost(34, 1037 / 4096)
    assert mc2.long_and_short(4096, 384, 128, matmul, collective, 1.15) == [512, 896, 896, 896, 896]


def test_mc2_multiplies_its_own_shard_before_anything_arrives():
    plan = plan_of("mc2", collective=AG, keys={"link.latency_ns": 20_000, "mc2.tiles": [64, 64]})
    tasks = engine.run(plan).gpus[0].tasks
    ends_us = tasks["end_us"][plan.parts[0].tasks["source"] == plan.sources.index("gemm")]
    assert (ends_us < 20).mean() == 1 / 4


@pytest.mark.parametrize("scheme", ["t3", "fused", "mc2", "copy-engine"])
def test_workgroups_start_as_their_input_lands(scheme):
    case = {"collective": AG, "keys": SLOW_LINK, **BALANCED}
    assert audited(scheme, **case).time_us < 0.8 * time_us("serial", **case)


def test_fused_pays_a_start_up_for_each_shard_that_it_gathers():
    case = {"collective": AG, **BALANCED}
    quick, slow = (
        time_us("fused", keys={"link.gb_per_s": 5, "dma.start_ns": ns}, **case) for ns in (0, 9000)
    )
    assert slow - quick == pytest.approx(3 * 9, abs=3)


@pytest.mark.parametrize("algorithm", ["direct", "ring"])
def test_fused_can_leave_its_sums_to_a_second_kernel(algorithm):
    def tail_us(sum_kernel):
        keys = {"fused.sum_kernel": sum_kernel, "collective.algorithm": algorithm}
        keys |= {"fused.block": 8192, "compute.launch_ns": 20_000}
        run = {"gemm": "1024x256x256", "gpus": 4, "config": TINY, "collective": RS}
        result = replay(**run, overrides=keys, schemes="fused", audit=True)
        assert not result.failures
        return result.summary["time_us"][0] - result.summary["gemm_us"][0]

    assert tail_us(False) < 2 * 20 < tail_us(True)  # the first launch is in both


def test_making_chunks_side_by_side_keeps_the_operands_in_the_cache():
    def gemm_read_bytes(scheme):
        # A group of 8 rows of tiles fits the cache; one from each of 7 chunks would not.
        keys = {"link.topology": "mesh", "cache.size": "256KiB"}
        outcome = engine.run(plan_of(scheme, (2048, 512, 256), 8, RS, keys))
        return outcome.gpus[0].dram_bytes[outcome.sources.index("gemm"), Op.READ]

    assert gemm_read_bytes("fused") < 1.3 * gemm_read_bytes("serial")


@pytest.mark.parametrize("scheme", ["chunked", "cu-split"])
def test_pieces_can_be_gathered_through_the_switch(scheme):
    outcome = audited(scheme, collective=AG, keys=IN_THE_SWITCH)
    assert traffic(outcome)["sent"] == 512 * 64 * 2 // 4


def test_in_switch_reduction_cuts_link_bytes_and_hides_nothing():
    plan = plan_of("in-switch", gpus=8)
    outcome, ring = engine.run(plan), audited("serial", gpus=8, keys=ADDING_SWITCH)
    assert traffic(outcome)["sent"] * 14 == traffic(ring)["sent"] * 9
    assert span_us(plan, outcome, "all-reduce")[0] >= span_us(plan, outcome, "gemm")[1]


@pytest.mark.parametrize("scheme", ["serial", "t3"])
@pytest.mark.parametrize(
    "keys",
    [
        {"uneven.slow_gpu": 1, "uneven.slow_gpu_speed": 0.1},
        {"uneven.slow_link": 2, "uneven.slow_link_speed": 0.1},
        {"uneven.late_gpu": 3, "uneven.late_start_us": 20},
        {"nodes.gpus_per_node": 2, "nodes.gb_per_s": 5},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_one_straggler_delays_the_whole_ring(scheme, keys):
    even, uneven = audited(scheme), audited(scheme, keys=keys)
    assert len(uneven.gpus) == 4
    for gpu in uneven.gpus:
        assert gpu.tasks["end_us"].max() > even.time_us + 3
        assert traffic(uneven, gpu.rank) == traffic(even)


@pytest.mark.parametrize("scheme", ["t3", "fused"])
def test_across_nodes_every_network_card_is_used(scheme):
    case = {"collective": RS, "keys": {"nodes.gpus_per_node": 2, "nodes.gb_per_s": 1}}
    assert audited(scheme, **case).time_us < time_us("serial", **case)


def test_an_independent_collective_ends_with_the_later_of_the_two():
    case = {"keys": {"link.gb_per_s": 20, "dma.adds": True}, "independent": True, **BALANCED}
    plan = plan_of("copy-engine", **case)
    outcome = audited("copy-engine", **case)
    gemm, moving = span_us(plan, outcome, "gemm"), span_us(plan, outcome, RS)
    assert gemm[0] < 1 > moving[0]
    assert max(gemm[1], span_us(plan, outcome, AG)[1]) <= outcome.time_us
    assert outcome.time_us < 0.7 * time_us("serial", **case)


@pytest.mark.parametrize("preset", ["t3-paper", "a100", "h100", "mi300x", "ascend-910b"])
def test_every_scheme_passes_the_audit_on_the_presets(preset):
    result = replay(gemm="1024x256x64", gpus=8, config=preset, schemes="all", audit=True, jobs=1)
    assert not result.failures
    assert list(result.provenance["skipped"]) == ([] if preset == "h100" else ["in-switch"])


def test_all_lists_what_it_skips_and_accounts_for_each_units_time(tiny_config):
    result = replay(gemm="512x128x64", gpus=4, config=tiny_config, schemes="all", audit=True)
    assert not result.failures
    assert list(result.summary["scheme"]) == [name for name in SCHEMES if name != "in-switch"]
    assert "switch.reduces" in result.provenance["skipped"]["in-switch"]
    parts = result.stalls[["computing_us", "memory_us", "communication_us", "idle_us"]]
    assert np.allclose(parts.sum(axis=1), result.summary["time_us"])


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("t3", {"independent": True}, "--independent"),
        ("fused", {"collective": "none"}, "no collective"),
        ("in-switch", {"collective": "all-to-all"}, "nothing for the switch"),
        ("cu-split", {"keys": {"cu_split.units": 4}}, "4 of 4 compute units"),
        ("mc2", {"keys": IN_THE_SWITCH}, "runs on compute units"),
    ],
)
def test_a_scheme_that_does_not_apply_says_why(scheme, options, message):
    with pytest.raises(NotApplicableError, match=message):
        plan_of(scheme, **options)


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("t3-mac", {}, "did you mean t3-mca"),
        ("serial", {"collective": "allreduce"}, "did you mean all-reduce"),
        ("serial", {"gpus": 1}, "at least 2 GPUs"),
        ("t3", {"keys": {"uneven.slow_gpu": 4}}, "the GPUs are 0 to 3"),
        ("mc2", {"keys": {"mc2.tiles": [128, 128]}}, "add up to 256 rows; M is 512"),
        ("mc2", {"keys": {"mc2.short_tile": 640}}, "only 512"),
    ],
)
def test_bad_input_is_named(scheme, options, message):
    with pytest.raises(InputError, match=message):
        plan_of(scheme, **options)


@pytest.mark.parametrize("key", ["slow_gpu", "slow_link", "late_gpu"])
@pytest.mark.parametrize(
    "study",
    [
        partial(archmodel.collective, "all-reduce", "64KiB"),
        partial(archmodel.matmul, "256x256x256", a="row", b="col", c="row"),
    ],
    ids=["collective", "matmul"],
)
def test_every_study_refuses_a_straggler_that_is_not_there(study, key):
    with pytest.raises(InputError, match=f"uneven.{key} is 4, but the GPUs are 0 to 3"):
        study(gpus=4, config=TINY, overrides={f"uneven.{key}": 4})


def test_other_kernels_of_the_trace_run_before_and_after(tiny_machine):
    trace = gemm_trace(128, 64, 256, gpus=4, tile=(32, 64, 32), split_k=2)
    for collective in (RS, AG):
        plans = [build_plan(name, trace, tiny_machine, collective) for name in ("serial", "t3")]
        launched = [
            (plan.parts[0].tasks["source"] == plan.sources.index("gemm")).sum() for plan in plans
        ]
        assert launched == [sum(kernel.workgroups for kernel in trace.kernels)] * 2
