"""Collectives as plans: the right data, the closed forms for bytes, and the bounds on time."""

import pytest
from support.audited import run_audited

from archmodel import engine
from archmodel.collectives import library
from archmodel.collectives.chunks import Span, contributed, promised
from archmodel.collectives.program import PROTOCOLS
from archmodel.collectives.runtime import add_collective
from archmodel.errors import NotApplicableError, StallError
from archmodel.machine import load_machine
from archmodel.plan import Contents, Op, PlanBuilder, UnitKind
from archmodel.studies.collective import NAMES, STANDARD, Case, plan_alone

KIB = 1 << 10
SUMS = ("all-reduce", "reduce-scatter", "all-gather")
SWITCH = {"link.topology": "switch", "switch.reduces": True}
LIKE_NCCL = {
    "collective.cached": True,
    "collective.direct": False,
    "collective.pull": True,
    "collective.pass_size": "4KiB",
    "collective.fuse_all_reduce": True,
    "collective.in_place": False,
}


@pytest.fixture
def run(tiny_machine):
    def run(*case, settings=None, all_gpus=False, **choices):
        machine = load_machine(tiny_machine, settings)
        return run_audited(plan_alone(machine, Case(*case, **choices), all_gpus=all_gpus))

    return run


def dram_bytes(outcome, op):
    return outcome.gpus[0].dram_bytes[:, op].sum()


def link_bytes(outcome, column="payload_bytes"):
    return outcome.gpus[0].links[column].sum()


@pytest.mark.parametrize("settings", [{}, LIKE_NCCL], ids=["plain", "like-nccl"])
@pytest.mark.parametrize("how", ["LL", "LL128", "Simple", "copy", "copy-add"])
@pytest.mark.parametrize("name", NAMES)
def test_every_algorithm_delivers_its_result(run, name, how, settings):
    choices = {"protocol": how} if how in PROTOCOLS else {"engine": how}
    for algorithm in library.algorithms(name):
        two_nodes = algorithm in ("hierarchical", "two-step", "striped", "rails", "rail-trees")
        nodes = {"nodes.gpus_per_node": 2} if two_nodes else {}
        run(
            name,
            4,
            48 * KIB,
            algorithm,
            settings=settings | nodes | {"compute.units": 8},
            **choices,
        )


@pytest.mark.parametrize("engine_name", ["sm", "copy"])
@pytest.mark.parametrize("topology", ["ring", "mesh"])
@pytest.mark.parametrize("size_bytes", [2, 70, 10_001])
@pytest.mark.parametrize("name", STANDARD)
def test_sizes_that_the_ranks_do_not_divide(run, name, size_bytes, topology, engine_name):
    run(name, 3, size_bytes, engine=engine_name, settings={"link.topology": topology})


@pytest.mark.parametrize("protocol", ["LL", "Simple"])
def test_a_fifo_is_reused_safely_behind_a_slow_receiver(run, protocol):
    settings = {"collective.channels": 1, "uneven.late_gpu": 1, "uneven.late_start_us": 200}
    run("reduce-scatter", 5, 5 * 100 * KIB, protocol=protocol, settings=settings)


@pytest.mark.parametrize("topology", ["ring", "mesh"])
@pytest.mark.parametrize("gpus", [2, 3, 8])
def test_bytes_meet_the_closed_forms(run, gpus, topology):
    chunk = 56 * KIB
    chunks_read_written_sent = {
        "reduce-scatter": (2 * gpus - 1, gpus, gpus - 1),
        "all-gather": (gpus - 1, gpus - 1, gpus - 1),
        "all-reduce": (3 * gpus - 2, 2 * gpus - 1, 2 * gpus - 2),
        "all-to-all": (gpus, gpus, gpus - 1),
    }
    for name, expected in chunks_read_written_sent.items():
        outcome = run(name, gpus, gpus * chunk, settings={"link.topology": topology})
        found = dram_bytes(outcome, Op.READ), dram_bytes(outcome, Op.WRITE), link_bytes(outcome)
        assert found == tuple(chunk * count for count in expected), name


@pytest.mark.parametrize(("protocol", "share"), [("LL", 1 / 2), ("LL128", 15 / 16), ("Simple", 1)])
def test_flags_take_their_share_of_the_wire(run, protocol, share):
    outcome = run("all-gather", 4, 4 * 120 * KIB, protocol=protocol)
    assert link_bytes(outcome) == 3 * 120 * KIB
    assert link_bytes(outcome, "wire_bytes") * share == 3 * 120 * KIB


def test_a_slow_link_sets_the_time(run):
    outcome = run("all-gather", 4, 1024 * KIB, settings={"link.gb_per_s": 2})
    assert 1 <= outcome.time_us / (768 * KIB / 2e3) < 1.03


def test_few_channels_cannot_fill_the_link(run):
    settings = {"collective.simple.unit_gb_per_s": 4}  # a load and a store for each byte sent
    for channels in (1, 4):
        settings["collective.channels"] = channels
        outcome = run("all-gather", 2, 1024 * KIB, settings=settings)
        assert outcome.time_us == pytest.approx(512 * KIB / (2e3 * channels), rel=0.06)


def test_a_small_ring_pays_one_start_and_a_latency_for_each_step(run):
    costs = {"collective.ll.start_ns": 9000, "collective.ll.step_ns": 2000}
    free, paying = (run("all-gather", 4, KIB, protocol="LL", settings=s) for s in ({}, costs))
    hidden_us = 4 * 0.3  # each step's loads overlap its handshake
    assert 9 + 4 * 2 - hidden_us < paying.time_us - free.time_us <= 9 + 4 * 2


def test_a_block_that_pulls_in_passes_waits_a_round_trip_for_each(run):
    settings = LIKE_NCCL | {"collective.channels": 1, "cache.size": "1MiB"}
    near, far = (
        run("all-gather", 2, 64 * KIB, settings=settings | {"link.latency_ns": ns})
        for ns in (500, 1500)
    )
    passes, signals = 32 // 4, 1
    assert far.time_us - near.time_us == pytest.approx(2 * passes + signals, abs=0.1)


def test_copies_start_one_after_another(run):
    free, paying = (
        run("all-gather", 5, KIB, engine="copy", settings=SWITCH | {"dma.start_ns": ns})
        for ns in (0, 3000)
    )
    assert paying.time_us - free.time_us == pytest.approx(4 * 3, abs=0.1)


def test_across_nodes_every_network_card_carries_a_share(run):
    settings = {"nodes.gpus_per_node": 2, "nodes.gb_per_s": 1, "link.topology": "switch"}
    default, one_ring = (
        run("all-gather", 4, 512 * KIB, a, settings=settings) for a in (None, "ring")
    )
    assert one_ring.time_us > 384 * KIB / 1e3
    assert default.time_us == pytest.approx(one_ring.time_us / 2, rel=0.1)


@pytest.mark.parametrize("algorithm", [None, "ring"])
def test_a_mesh_uses_every_link(run, algorithm):
    outcome = run("all-gather", 5, 320 * KIB, algorithm, settings={"link.topology": "mesh"})
    assert list(outcome.gpus[0].links["payload_bytes"]) == [64 * KIB] * 4


@pytest.mark.parametrize("settings", [{}, LIKE_NCCL], ids=["plain", "like-nccl"])
def test_one_mirrored_gpu_stands_for_all(run, settings):
    settings = settings | {"cache.size": "1MiB"}  # evictions would differ with each rank's chunks
    one, every = (run("all-reduce", 4, 256 * KIB, settings=settings, all_gpus=a) for a in (0, 1))
    assert (len(one.gpus), len(every.gpus)) == (1, 4)
    assert one.time_us == pytest.approx(every.time_us, rel=0.03)


@pytest.mark.parametrize("all_gpus", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_the_switch_delivers_the_result(run, name, all_gpus):
    run(name, 4, 100 * KIB, "in-switch", settings=SWITCH, all_gpus=all_gpus)


def test_adding_in_the_switch_cuts_the_bytes_sent(run):
    ring, switch = (
        run("all-reduce", 8, 256 * KIB, a, settings=SWITCH) for a in ("ring", "in-switch")
    )
    assert link_bytes(switch) < 0.7 * link_bytes(ring)


def test_copy_engines_need_compute_units_only_to_add(tiny_machine):
    def uses_units(name, engine_name):
        plan = plan_alone(tiny_machine, Case(name, 4, 64 * KIB, engine=engine_name))
        return any(
            plan.pools[pool].kind == UnitKind.COMPUTE for pool in plan.parts[0].tasks["pool"]
        )

    assert uses_units("reduce-scatter", "copy")
    assert not uses_units("reduce-scatter", "copy-add")
    assert not uses_units("all-gather", "copy")


def declared(machine, name, gpus, size_bytes):
    plan = PlanBuilder(machine, gpus)
    buffer = plan.buffer("data", size_bytes, chunk_bytes=size_bytes // gpus, watched=True)
    for gpu in plan.parts:
        gpu.initial += contributed(name, buffer, gpu.rank)
        gpu.expected += promised(name, buffer, gpu.rank, gpus)
    return plan, buffer


@pytest.mark.parametrize("engine_name", ["sm", "copy", "copy-add"])
def test_parts_of_every_chunk_add_up_to_the_whole(tiny_machine, engine_name):
    plan, buffer = declared(tiny_machine, "all-reduce", 3, 30 * KIB)
    ends = None
    for part in (Span(0, 4 * KIB), Span(4 * KIB, 8 * KIB)):
        ends = add_collective(plan, "all-reduce", buffer, ends, part=part, engine=engine_name)
    run_audited(plan.build())


def test_groups_of_gpus_work_side_by_side(tiny_machine):
    plan = PlanBuilder(tiny_machine, 4)
    buffer = plan.buffer("data", 8 * KIB, chunk_bytes=4 * KIB, watched=True)
    for group in ((0, 2), (1, 3)):
        add_collective(plan, "all-reduce", buffer, ranks=group)
        for rank in group:
            plan.parts[rank].initial += contributed("all-reduce", buffer, rank)
            plan.parts[rank].expected.append(Contents(0, 8 * KIB, group, 0))
    run_audited(plan.build())


def test_a_program_moves_its_chunks_through_fifos(run):
    program = library.build("all-gather", "ring", 4)
    outcome = run(program, 4, 64 * KIB)
    assert link_bytes(outcome) * 4 == program.chunks_sent * 16 * KIB
    # Each chunk that arrives is written to the FIFO, read from it and written to its place.
    assert dram_bytes(outcome, Op.READ) == 4 * 16 * KIB
    assert dram_bytes(outcome, Op.WRITE) == 6 * 16 * KIB


def test_a_program_that_overfills_its_fifos_stalls(tiny_machine):
    program = library.build("all-reduce", "all-pairs", 4)
    plan = plan_alone(tiny_machine, Case(program, 4, program.chunks * 1100 * KIB))
    with pytest.raises(StallError, match="FIFO"):
        engine.run(plan)


def test_blocks_that_cannot_all_be_resident_are_refused(tiny_machine):
    program = library.build("all-gather", "ring", 2, instances=9)
    with pytest.raises(NotApplicableError, match="9 thread blocks"):
        plan_alone(tiny_machine, Case(program, 2, 18 * KIB))
