"""Each unit alone, on plans built by hand, against a closed form or a plain model."""

import random
from collections import OrderedDict

import numpy as np
import pytest

from archmodel import InputError, StallError, engine, load_machine
from archmodel.plan import Access, Op, PlanBuilder, Signal, UnitKind, Wait
from archmodel.validation.dram import channel
from archmodel.validation.patterns import pattern


def one_task(overrides=None, kind=UnitKind.COMPUTE, gpus=1, **options):
    plan = PlanBuilder(load_machine(overrides=overrides), gpus)
    return plan, plan.parts[0].task(plan.pool(kind), "test", **options)


def dram_bytes(outcome):
    return outcome.gpus[0].dram_bytes.sum(axis=0).tolist()


def test_a_unit_computes_at_its_matrix_rate():
    plan, task = one_task({"compute.fp16_flops_per_cycle": 512, "compute.clock_mhz": 1000})
    task.step(flops=512_000, repeat=7)
    assert engine.run(plan.build()).time_us == pytest.approx(7)


def test_workgroups_run_in_waves():
    plan = PlanBuilder(load_machine(overrides={"compute.units": 3, "compute.workgroups": 2}), 1)
    for _ in range(13):
        plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "test").step(delay_ns=1000)
    starts_us = engine.run(plan.build()).gpus[0].tasks["start_us"]
    assert starts_us.tolist() == pytest.approx([0] * 6 + [1] * 6 + [2])


def test_a_miss_costs_the_path_to_dram_and_a_hit_does_not():
    def cycles(loads):
        plan, task = one_task({"compute.clock_mhz": 1000}, depth=1)
        task.step(loads=[Access(0, 32)], repeat=loads)
        return engine.run(plan.build()).time_us * 1000

    hit, crossbar, closed_bank = 160, 100, 14 + 14 + 1
    assert cycles(1) == pytest.approx(hit + crossbar + closed_bank, abs=4)  # clock crossings
    assert cycles(11) - cycles(1) == pytest.approx(10 * hit)


@pytest.mark.parametrize("seed", range(6))
def test_the_cache_moves_the_bytes_of_a_plain_lru_model(seed):
    ways, rng = 8, random.Random(seed)
    plan, task = one_task({"cache.size": ways * 128, "cache.ways": ways}, depth=1)
    lines, read, written = OrderedDict(), 0, 0
    for _ in range(400):
        number, first = rng.randrange(14), rng.randrange(128)
        end, stores = rng.randrange(first, 128) + 1, rng.random() < 0.4
        access = [Access(128 * number + first, end - first)]
        task.step(**{"stores" if stores else "loads": access}, sync=True)

        if number not in lines and len(lines) == ways:
            written += 32 * len(lines.popitem(last=False)[1][1])
        present, dirty = lines.setdefault(number, (set(), set()))
        lines.move_to_end(number)
        for sector in range(first // 32, (end - 1) // 32 + 1):
            overwritten = stores and first <= 32 * sector and end >= 32 * sector + 32
            read += 32 * (sector not in present and not overwritten)
            present.add(sector)
            if stores:
                dirty.add(sector)
    assert dram_bytes(engine.run(plan.build())) == [read, written, 0]


def test_units_that_miss_together_fetch_once():
    plan = PlanBuilder(load_machine(), 1)
    for _ in range(20):
        plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "test").step(loads=[Access(0, 1024)])
    outcome = engine.run(plan.build())
    assert dram_bytes(outcome) == [1024, 0, 0]
    assert outcome.gpus[0].cache["merged_misses"] == 19 * 8


@pytest.mark.parametrize(("topology", "hops"), [("ring", 2), ("mesh", 1), ("switch", 1)])
def test_a_copy_takes_its_wire_time_and_a_round_trip(topology, hops):
    link = {"topology": topology, "gb_per_s": 50, "latency_ns": 2000, "header_bytes": 16}
    plan, task = one_task({"link": link}, UnitKind.COPY, gpus=4)
    task.step(stores=[Access(0, 1 << 16, repeat_stride=1 << 16, cached=False, peer=2)], repeat=32)
    outcome = engine.run(plan.build())
    wire_us = (2 << 20) * (256 + 16) / 256 / 50e3
    assert outcome.time_us == pytest.approx(wire_us + 2 * hops * 2, abs=0.4)  # and DRAM's share
    assert outcome.gpus[2].dram_bytes.sum(axis=0)[Op.WRITE] == 2 << 20


def test_the_proxy_takes_one_task_at_a_time():
    plan = PlanBuilder(load_machine(), 1)
    for _ in range(5):
        plan.parts[0].task(plan.pool(UnitKind.PROXY), "test").step(delay_ns=1000)
    assert engine.run(plan.build()).time_us == pytest.approx(5)


@pytest.mark.parametrize("later_cycles", [(1 << 30) - 700, 1 << 40])
def test_timing_holds_however_late_requests_come(later_cycles):
    machine, requests = channel({"dram.refresh": "none"}), pattern("rand_rw50", 500)
    early = engine.run_requests(machine, [requests]).gpus[0].channels
    requests["cycle"] += later_cycles
    late = engine.run_requests(machine, [requests]).gpus[0].channels
    assert late["cycles"] - later_cycles == early["cycles"]
    assert np.array_equal(late["mean_read_latency_cycles"], early["mean_read_latency_cycles"])


def test_a_stall_names_the_task_and_its_counter():
    plan, task = one_task()
    never = plan.counter("arrived")
    task.step(signals=[Signal(never)])
    task.step(waits=[Wait(never, 2)])
    with pytest.raises(StallError, match=r"test task 0, step 1 .* 'arrived' to rise from 1 to 2"):
        engine.run(plan.build())


def test_a_plan_that_names_a_missing_gpu_is_refused():
    plan, task = one_task(gpus=2)
    task.step(stores=[Access(0, 32, peer=2)])
    with pytest.raises(InputError, match="peer is 2 in row 0"):
        engine.run(plan.build())
