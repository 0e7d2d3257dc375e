"""The data audit, on events written by hand for a small ring reduce-scatter."""

import numpy as np
import pytest

from archmodel.audit.data import DataAudit
from archmodel.machine.model import Machine
from archmodel.plan import EVERY_GPU, Access, Contents, Op, PlanBuilder, Tile, UnitKind
from archmodel.plan.events import DATA

GPUS, CHUNK = 3, 64
SEND, MIDDLE, LAST, DMA_READ, DMA_SEND = range(5)  # each rank's accesses


def ring(mirrored):
    """Rank r sends chunk r+1 straight on, forwards chunk r+2 by DMA, and keeps chunk r."""
    plan = PlanBuilder(Machine(), GPUS, symmetric=mirrored)
    plan.buffer("output", GPUS * CHUNK, chunk_bytes=CHUNK, watched=True)
    for gpu in plan.parts:
        first, middle, last = ((gpu.rank + step) % GPUS * CHUNK for step in (1, 2, 3))
        update = Access(0, CHUNK, op=Op.UPDATE, cached=False)
        onward = update._replace(peer=(gpu.rank - 1) % GPUS, tile=gpu.tile(Tile(0, 0, 128, 0)))
        gpu.task(plan.pool(UnitKind.COMPUTE), "gemm").step(
            stores=[
                onward._replace(address=first, origin=first),
                update._replace(address=middle, origin=middle, tile=0),
                update._replace(address=last, origin=last),
            ]
        )
        gpu.task(plan.pool(UnitKind.COPY), "reduce-scatter").step(
            loads=[Access(middle, CHUNK, cached=False)],
            stores=[onward._replace(address=middle, sums=1)],
        )
        gpu.expected.append(Contents(last, CHUNK, tuple(range(GPUS)), last))
    return plan.build()


def event(plan, sender, access, gpu=None):
    """Mirrored, rank 0's packet to rank d comes back from rank -d, d chunks earlier."""
    row = plan.parts[sender].accesses[access]
    address = row["address"]
    if gpu is None:
        gpu = sender if row["peer"] < 0 else row["peer"]
    if plan.mirrored:
        gpu, sender, address = 0, -gpu % GPUS, (address - gpu * CHUNK) % (GPUS * CHUNK)
    return gpu, address, row["row_bytes"], sender, access, 0, 0


def violations(plan, order):
    return violations_of(plan, [event(plan, p.rank, a) for a in order for p in plan.parts])


def violations_of(plan, events):
    audit = DataAudit(plan)
    audit.feed(np.array(events, DATA))
    return audit.finish()


@pytest.fixture(params=[False, True], ids=["all-gpus", "mirrored"])
def plan(request):
    return ring(request.param)


def test_updates_may_land_in_any_order(plan):
    assert violations(plan, [SEND, MIDDLE, LAST, DMA_READ, DMA_SEND]) == []
    assert violations(plan, [MIDDLE, SEND, DMA_READ, DMA_SEND, LAST]) == []


def test_a_lost_update_names_the_missing_gpu(plan):
    (violation,) = violations(plan, [MIDDLE, LAST, DMA_READ, DMA_SEND])
    assert violation.startswith("data: GPU 0, output + 0x0 lacks a contribution from GPU 2 (")


def test_a_doubled_update_names_the_extra_gpu(plan):
    (violation,) = violations(plan, [SEND, MIDDLE, MIDDLE, LAST, DMA_READ, DMA_SEND])
    assert "has an extra contribution from GPU 1 (" in violation


def test_a_lost_update_is_not_made_good_by_a_doubled_one(plan):
    assert len(violations(plan, [MIDDLE, MIDDLE, LAST, DMA_READ, DMA_SEND])) == 2


def test_a_dma_that_reads_before_the_last_update_fails(plan):
    early, lacking = violations(plan, [MIDDLE, DMA_READ, SEND, LAST, DMA_SEND])
    assert "is updated after a DMA has read it" in early
    assert "lacks a contribution" in lacking


def test_a_store_ahead_of_its_load_fails(plan):
    assert "before the load" in violations(plan, [SEND, MIDDLE, LAST, DMA_SEND, DMA_READ])[0]


def test_an_event_outside_the_plan_fails(plan):
    assert "no access of the plan" in violations_of(plan, [(0, 0, CHUNK, 0, 99, 0, 0)])[0]


def one_gpu(steps, initial=(), expected=()):
    plan = PlanBuilder(Machine(), 1)
    plan.buffer("data", 4 * CHUNK, watched=True)
    (gpu,) = plan.parts
    for step in steps:
        gpu.task(plan.pool(UnitKind.COMPUTE), "gemm").step(**step)
    gpu.initial += initial
    gpu.expected += expected
    return plan.build()


def test_the_right_gpus_data_for_the_wrong_element_fails():
    copy = {"loads": [Access(2, CHUNK)], "stores": [Access(128, CHUNK, sums=1)]}
    plan = one_gpu([copy], [Contents(0, 128, (0,), 0)], [Contents(128, CHUNK, (0,), 0)])
    (violation,) = violations(plan, [0, 1])
    assert "data + 0x80 holds the data of data + 0x2" in violation


def test_a_sum_of_different_elements_fails():
    add = {"loads": [Access(64, CHUNK), Access(0, CHUNK)], "stores": [Access(128, CHUNK, sums=3)]}
    plan = one_gpu([add], [Contents(0, 128, (0,), 0)], [Contents(128, CHUNK, (0, 0), 0)])
    (violation,) = violations(plan, [0, 1, 2])
    assert "sum of different elements" in violation


def test_computing_with_an_operand_that_has_not_arrived_fails():
    steps = [{"stores": [Access(0, CHUNK, origin=0)]}, {"loads": [Access(0, CHUNK)], "flops": 1}]
    plan = one_gpu(steps, expected=[Contents(0, CHUNK, (0,), 0)])
    assert violations(plan, [0, 1]) == []
    empty, changed = violations(plan, [1, 0])
    assert "before anything has been stored" in empty
    assert "before its last store landed" in changed


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_switch_sums_a_load_and_multicasts_a_store(mirrored):
    builder = PlanBuilder(Machine(), GPUS, symmetric=mirrored)
    builder.buffer("data", GPUS * CHUNK, chunk_bytes=CHUNK, watched=True)
    for gpu in builder.parts:
        own = Access(gpu.rank * CHUNK, CHUNK, peer=EVERY_GPU)
        task = gpu.task(builder.pool(UnitKind.COMPUTE), "all-reduce")
        task.step(loads=[own], stores=[own._replace(sums=1)])
        gpu.initial.append(Contents(0, GPUS * CHUNK, (gpu.rank,), 0))
        gpu.expected.append(Contents(0, GPUS * CHUNK, tuple(range(GPUS)), 0))
    plan = builder.build()
    events = [
        event(plan, part.rank, access, gpu)
        for access in (0, 1)
        for part in plan.parts
        for gpu in range(GPUS)
    ]
    assert violations_of(plan, events) == []
    assert "lacks a contribution from GPU 0" in violations_of(plan, events[1:])[0]
    assert violations_of(plan, events[:-1]) != []
