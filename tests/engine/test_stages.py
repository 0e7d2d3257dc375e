"""Each stage of a plan gets its own time and bytes."""

import pandas as pd
import pytest
from support.overlapping import plan_of

from archmodel import engine
from archmodel.plan import Access, Op, PlanBuilder, UnitKind, Wait

KIB = 1024


def test_each_stage_counts_what_it_moved(tiny_machine):
    plan = PlanBuilder(tiny_machine, gpus=2, symmetric=True)
    gpu, units = plan.parts[0], plan.pool(UnitKind.COMPUTE)
    block = Access(plan.buffer("data", 64 * KIB).address, 8 * KIB, cached=False)
    works = {
        0: {"loads": [block]},
        1: {"stores": [block._replace(row_bytes=4 * KIB, peer=1)]},
        3: {"stores": [block._replace(row_bytes=2 * KIB, op=Op.UPDATE)]},
    }
    after = None
    for plan.stage, work in works.items():
        done = gpu.counter()
        gpu.task(units, "work", after=after, done=done).step(**work)
        after = gpu.host(Wait(done), delay_ns=1000)  # stores leave the bank queues meanwhile

    outcome = engine.run(plan.build())
    stages = pd.DataFrame(outcome.gpus[0].stages)
    assert stages.drop(columns="end_us").to_numpy().tolist() == [
        [0, 8 * KIB, 0, 0, 0],
        [1, 0, 4 * KIB, 0, 4 * KIB],
        [2, 0, 0, 0, 0],
        [3, 0, 0, 2 * KIB, 0],
    ]
    ends_us = outcome.gpus[0].tasks["end_us"]
    assert list(stages.end_us) == [ends_us[1], ends_us[3], ends_us[3], outcome.time_us]


def test_a_stage_ends_no_sooner_than_the_one_before(tiny_machine):
    plan = PlanBuilder(tiny_machine, gpus=1)
    for plan.stage, delay_ns in enumerate([2000, 1000, 3000]):
        plan.parts[0].host(delay_ns=delay_ns)
    assert list(engine.run(plan.build()).gpus[0].stages["end_us"]) == pytest.approx([2, 2, 3])


@pytest.mark.parametrize("scheme", ["chunked", "t3"])
def test_stages_add_up_to_the_run_on_every_gpu(scheme):
    plan = plan_of(scheme, all_gpus=True)
    for part in plan.parts:
        part.tasks["stage"] = part.tasks["in_kernel"] == 0
    for gpu in engine.run(plan).gpus:
        stages = pd.DataFrame(gpu.stages)
        assert list(stages.filter(like="dram").sum()) == list(gpu.dram_bytes.sum(axis=0))
        assert stages.link_bytes.sum() == gpu.links["payload_bytes"].sum()
        assert (stages.link_bytes > 0).all()
