"""A cache with partitions: against a plain model, closed forms and the presets' measurements."""

import random
from collections import Counter, OrderedDict

import numpy as np
import pytest
from support.overlapping import TINY, audited

from archmodel import InputError, engine, load_machine
from archmodel.engine.core.hashing import scatter
from archmodel.plan import Access, Op, PlanBuilder, UnitKind, Wait
from archmodel.schemes import build_plan
from archmodel.validation.cache import latency_ns, pointer_chase
from archmodel.workloads.gemm.kernel import gemm_trace

LINE, WAYS = 128, 4
HALVES = {"cache.partitions": 2}
DIES = {"cache.partitions": 3, "cache.private_size": WAYS * LINE}
COPY_ENGINE = None


def in_turn(keys, accesses, gpus=1):
    """Run (unit, access) pairs one after another, on GPU 0 unless the access goes to a peer."""
    plan, after = PlanBuilder(load_machine(overrides={"cache.ways": WAYS} | keys), gpus), None
    for index, (unit, access) in enumerate(accesses):
        kind = UnitKind.COPY if unit is COPY_ENGINE else UnitKind.COMPUTE
        pool, done = plan.pool(kind, first=unit or 0, units=1), plan.counter(index)
        task = plan.parts[0].task(pool, "work", after=after, done=done)
        task.step(**{"loads" if access.op == Op.READ else "stores": [access]})
        after = Wait(done)
    return engine.run(plan.build()).gpus[0]


def plain_counts(partitions, is_private, accesses):
    """Every partition is one set of whole lines: a dict from line to state, oldest first."""
    held, counts = [OrderedDict() for _ in range(partitions + is_private)], Counter()

    def touch(partition, line):
        own = held[partition]
        if line not in own and len(own) == WAYS:
            counts["written"] += own.popitem(last=False)[1] == "dirty"
        own[line] = own.pop(line, "empty")
        return own

    for unit, access in accesses:
        line, op = access.address // LINE, access.op
        home = (line + scatter(line // partitions, partitions)) % partitions
        home = partitions if is_private else home
        near = home if unit is COPY_ENGINE else unit
        if near != home:
            copies = touch(near, line)
            if op == Op.READ and copies[line] == "clean":
                continue
            counts["crossed"] += 1
            copies[line] = copies[line] if op == Op.UPDATE else "clean"
        lines = touch(home, line)
        counts["read"] += lines[line] == "empty" and op != Op.WRITE
        lines[line] = "clean" if op == Op.READ and lines[line] != "dirty" else "dirty"
        if op != Op.READ:
            for other in set(range(partitions)) - {home, near if op == Op.WRITE else home}:
                counts["dropped"] += held[other].pop(line, None) == "clean"
    return counts


@pytest.mark.parametrize("policy", ["lru", "file"])
@pytest.mark.parametrize("partitions", [2, 3])
@pytest.mark.parametrize("is_private", [False, True])
def test_partitions_move_the_bytes_of_a_plain_model(partitions, is_private, policy, tmp_path):
    rng, units = random.Random(partitions), [*range(partitions)] * 3 + [COPY_ENGINE]
    ops = [Op.READ] * 4 + [Op.WRITE, Op.UPDATE]
    accesses = [
        (rng.choice(units), Access(LINE * rng.randrange(9), LINE, op=rng.choice(ops)))
        for _ in range(600)
    ]
    keys = {
        "cache.partitions": partitions,
        "cache.size": partitions * WAYS * LINE,
        "dma.adds": True,
    }
    if is_private:
        keys |= {"cache.size": WAYS * LINE, "cache.private_size": WAYS * LINE}
    if policy == "file":
        (tmp_path / "lru.py").write_text("def rank_on_hit(view):\n    return view.now\n")
        keys["cache.policy"] = str(tmp_path / "lru.py")
    gpu = in_turn(keys, accesses)
    read, written, _ = gpu.dram_bytes.sum(axis=0) // LINE
    crossed, dropped = gpu.cache["fabric_bytes"] // LINE, gpu.cache["dropped_copies"]
    ours = {"read": read, "written": written, "crossed": crossed, "dropped": dropped}
    assert ours == plain_counts(partitions, is_private, accesses)
    assert min(ours.values()) > 20


@pytest.mark.parametrize("op", [Op.WRITE, Op.UPDATE])
@pytest.mark.parametrize("cached", [True, False])
def test_a_peers_store_drops_every_copy(op, cached):
    plan = PlanBuilder(load_machine(overrides={"cache.ways": WAYS} | DIES), gpus=2)
    line, landed = Access(0, LINE), plan.counter("landed")
    for unit in range(3):
        task = plan.parts[0].task(plan.pool(UnitKind.COMPUTE, first=unit, units=1), "read")
        task.step(loads=[line])
        task.step(waits=[Wait(landed, LINE)], loads=[line])
    writer = plan.parts[1].task(plan.pool(UnitKind.COMPUTE), "write")
    writer.step(delay_ns=5000, stores=[line._replace(op=op, cached=cached, peer=0, landed=landed)])
    cache = engine.run(plan.build()).gpus[0].cache
    assert (cache["dropped_copies"], cache["fabric_bytes"]) == (3, 6 * LINE)


def test_a_load_pays_for_the_fabric_only_without_a_copy():
    keys = DIES | {"compute.clock_mhz": 1000, "cache.fabric_cycles": 70}
    tasks = in_turn(keys, [(unit, Access(0, 32)) for unit in (0, 0, 1, 1)]).tasks
    to_dram, near, far, near_again = 1000 * (tasks["end_us"] - tasks["start_us"])
    hit, crossbar, closed_bank = 160, 100, 14 + 14 + 1
    assert [near, far, near_again] == pytest.approx([hit, hit + 70, hit])
    assert to_dram == pytest.approx(hit + 70 + crossbar + closed_bank, abs=4)


def test_loads_of_a_line_on_its_way_share_one_fill():
    plan = PlanBuilder(load_machine(overrides={"cache.ways": WAYS} | DIES), gpus=1)
    for _ in range(30):
        plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "read").step(loads=[Access(0, LINE)])
    gpu = engine.run(plan.build()).gpus[0]
    assert (gpu.dram_bytes.sum(), gpu.cache["fabric_bytes"]) == (LINE, 3 * LINE)
    assert len(set(gpu.tasks["end_us"])) == 1


@pytest.mark.parametrize(("op", "cached"), [(Op.READ, True), (Op.WRITE, True), (Op.WRITE, False)])
def test_the_fabric_moves_no_more_than_its_rate(op, cached):
    keys = DIES | {"cache.private_size": "64KiB", "cache.fabric_bytes_per_cycle": 4}
    gpu = in_turn(keys, [(0, Access(0, 1 << 19, op=op, cached=cached))])
    assert gpu.tasks["end_us"][0] * 1400 == pytest.approx((1 << 19) / 4, rel=0.01)


def test_a_miss_fetches_at_least_fetch_bytes():
    gpu = in_turn({"cache.fetch_bytes": 64}, [(0, Access(start, 4)) for start in (40, 0, 128)])
    assert (gpu.dram_bytes.sum(), gpu.cache["misses"]) == (128, 2)


def test_a_policy_may_bypass_both_the_copy_and_the_home(tmp_path):
    (tmp_path / "all.py").write_text("def bypass(view):\n    return True\n")
    keys = DIES | {"cache.policy": str(tmp_path / "all.py")}
    gpu = in_turn(keys, [(0, Access(0, LINE, op=op)) for op in (Op.READ, Op.WRITE, Op.READ)])
    assert gpu.dram_bytes.sum(axis=0).tolist() == [2 * LINE, LINE, 0]


@pytest.mark.parametrize("keys", [HALVES, DIES])
@pytest.mark.parametrize("scheme", ["chunked", "t3"])
def test_the_audit_passes_while_copies_and_homes_stall(keys, scheme):
    small = {"cache.size": "8KiB", "cache.ways": WAYS, "compute.deals_to_partitions": True}
    cache = audited(scheme, keys=small | keys).gpus[0].cache
    assert min(cache["set_stalls"], cache["fabric_bytes"]) > 0


@pytest.mark.parametrize("deals", [True, False])
def test_workgroups_are_dealt_to_partitions_in_turn_however_late_they_run(deals):
    keys = HALVES | {"compute.units": 6, "compute.deals_to_partitions": deals}
    machine = load_machine(TINY, keys)
    trace = gemm_trace(330, 330, 64, tile=(32, 64, 32), machine=machine)
    plan = build_plan("serial", trace, machine, "none")
    units = engine.run(plan).gpus[0].tasks["unit"][plan.parts[0].tasks["in_kernel"] == 1]
    assert np.array_equal(units % 2, np.arange(len(units)) % 2) == deals


def test_the_halves_of_h100_have_as_many_units():
    partitions = load_machine("h100").cache.partitions_of(132)
    assert partitions[:17] == [0] * 8 + [1] * 8 + [0]
    assert sum(partitions) == 66


@pytest.mark.parametrize(("mib", "cycles"), [(16, 206), (28, 399), (64, 547)])
def test_a_pointer_chase_on_a100_has_the_measured_steps(mib, cycles):
    outcome = engine.run(pointer_chase(load_machine("a100"), mib << 20))
    assert latency_ns(outcome) * 1.41 == pytest.approx(cycles, rel=0.06)


def test_mi300x_reads_its_infinity_cache_at_the_measured_rate():
    plan, share = PlanBuilder(load_machine("mi300x"), gpus=1), 64 << 10
    pool, warm, shares = plan.pool(UnitKind.COMPUTE), plan.counter("warm"), (128 << 20) // share
    for order in ({"done": warm}, {"after": Wait(warm, shares)}):
        for index in range(shares):
            plan.parts[0].task(pool, "read", **order).step(loads=[Access(index * share, share)])
    outcome = engine.run(plan.build())
    again_us = outcome.time_us - outcome.gpus[0].tasks["end_us"][:shares].max()
    assert outcome.gpus[0].dram_bytes.sum() == 128 << 20
    assert 4.1e6 < (128 << 20) / again_us < 5.5e6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cache.private_size": 1000}, "private_size 1000 is not a whole number of sets"),
        (HALVES | {"cache.size": 2048}, "no set for each of 2 partitions"),
        ({"cache.fetch_bytes": 256}, "at most line_bytes"),
    ],
)
def test_an_impossible_cache_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_machine(overrides=keys)
