"""What packets cost on each kind of wire, and that a better link never makes a run slower."""

import random

import pytest

import archmodel
from archmodel import engine, load_machine
from archmodel.plan import Access, PlanBuilder, UnitKind

PIECE, PIECES = 16 << 10, 64
SLOW = {"link.topology": "switch", "link.gb_per_s": 10, "link.header_bytes": 32}


def exchange(overrides, *, reads=False):
    """Each of two GPUs moves 1 MiB to or from the other."""
    plan = PlanBuilder(load_machine(overrides=overrides), 2)
    for gpu in plan.parts:
        remote = [Access(0, PIECE, repeat_stride=PIECE, cached=False, peer=1 - gpu.rank)]
        task = gpu.task(plan.pool(UnitKind.COMPUTE), "test", depth=4)
        task.step(loads=remote * reads, stores=remote * (not reads), repeat=PIECES)
    outcome = engine.run(plan.build())
    assert outcome.gpus[0].links["payload_bytes"].sum() == PIECE * PIECES
    return PIECE * PIECES / outcome.time_us / 1e3, outcome.gpus[0].links["wire_bytes"].sum()


@pytest.mark.parametrize(("reads", "packet_bytes"), [(False, 160), (True, 176)])
def test_only_a_read_pays_for_a_request(reads, packet_bytes):
    gb_per_s, wire_bytes = exchange(SLOW | {"link.request_bytes": 16}, reads=reads)
    assert wire_bytes == PIECE * PIECES // 128 * packet_bytes
    assert gb_per_s == pytest.approx(10 * 128 / packet_bytes, rel=0.02)


@pytest.mark.parametrize("reads", [False, True])
def test_a_network_card_has_packets_of_its_own(reads):
    card = {"gpus_per_node": 1, "gb_per_s": 2, "header_bytes": 128, "packet_bytes": 4096}
    gb_per_s, wire_bytes = exchange(SLOW | {"link.request_bytes": 16, "nodes": card}, reads=reads)
    assert wire_bytes == PIECE * PIECES * 33 // 32
    assert gb_per_s == pytest.approx(2 * 32 / 33, rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_shorter_latency_or_a_faster_link_is_never_much_slower(seed, tiny_config):
    rng = random.Random(seed)
    keys = {
        "link.topology": rng.choice(["ring", "mesh", "switch"]),
        "cache.miss_cycles": rng.choice([100, 1000]),
        "link.gb_per_s": rng.choice([10, 25, 50]),
    }
    options = {
        "gemm": f"{rng.choice([256, 512])}x256x64",
        "gpus": rng.choice([2, 4]),
        "collective": rng.choice(["all-reduce", "reduce-scatter", "all-gather", "all-to-all"]),
        "schemes": ["serial", "t3-mca", "fused", "copy-engine"],
    }

    def times_us(changes):
        result = archmodel.replay(config=tiny_config, overrides=keys | changes, jobs=1, **options)
        return result.summary["time_us"].to_numpy()

    for key, values in (("link.latency_ns", (500, 50, 5)), ("link.gb_per_s", (10, 40, 400))):
        slow, middle, fast = (times_us({key: value}) for value in values)
        assert (middle <= 1.05 * slow).all(), key
        assert (fast <= 1.05 * middle).all(), key
