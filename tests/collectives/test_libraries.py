"""What NCCL and multimem choose, and what each choice moves and costs."""

import pytest
from support.audited import run_audited

import archmodel
from archmodel.collectives.chunks import Span, contributed, promised
from archmodel.collectives.runtime import add_collective, choose
from archmodel.errors import InputError
from archmodel.machine import load_machine
from archmodel.plan import Op, PlanBuilder, UnitKind
from archmodel.studies.collective import Case, plan_alone

KIB, MIB = 1 << 10, 1 << 20
SUMS = "all-reduce", "reduce-scatter", "all-gather"
SWITCH = {"link.topology": "switch", "switch.reduces": True}
NCCL = SWITCH | {"collective.direct": False, "collective.algorithm": "in-switch"}
MULTIMEM = SWITCH | {"collective.library": "multimem"}


@pytest.fixture
def run(tiny_machine):
    def run(settings, *case, all_gpus=False):
        machine = load_machine(tiny_machine, settings)
        return run_audited(plan_alone(machine, Case(*case), all_gpus=all_gpus))

    return run


@pytest.mark.parametrize(
    ("preset", "collective", "gpus", "size_bytes", "chosen"),
    [
        # Each pair lies on the two sides of a knee in NVIDIA's measured times.
        ("a100", "reduce-scatter", 4, 1 * MIB, "ring/LL"),
        ("a100", "reduce-scatter", 4, 2 * MIB, "ring/Simple"),
        ("h100", "all-gather", 4, 2 * MIB, "ring/LL"),
        ("h100", "all-gather", 4, 4 * MIB, "ring/Simple"),
        ("h100", "all-to-all", 8, 128 * KIB, "send-receive/LL"),
        ("h100", "all-to-all", 8, 256 * KIB, "send-receive/Simple"),
        # Only this all-reduce is measured to beat the ring's limit.
        ("h100", "all-reduce", 8, 128 * MIB, "in-switch/sm"),
        ("h100", "all-reduce", 4, 128 * MIB, "ring/Simple"),
        ("h100", "reduce-scatter", 8, 128 * MIB, "ring/Simple"),
        ("a100", "all-reduce", 8, 128 * MIB, "ring/Simple"),
        ("t3-paper", "all-reduce", 8, 1 * KIB, "ring/Simple"),
    ],
)
def test_the_library_chooses_by_size(preset, collective, gpus, size_bytes, chosen):
    assert Case(collective, gpus, size_bytes).settled(load_machine(preset)).scheme == chosen


def test_what_is_named_is_not_chosen_again():
    def chosen(settings, **named):
        return choose(load_machine("h100", settings), "all-reduce", 8, 128 * MIB, **named)[:2]

    assert chosen({"collective.algorithm": "ring"}) == ("ring", "Simple")
    assert chosen({"collective.ll_up_to": "1GiB"}) == ("ring", "LL")
    assert chosen({}, protocol="LL128") == ("ring", "LL128")
    assert chosen({}, group=True) == ("ring", "Simple")


def test_across_nodes_trees_take_the_small_sizes():
    machine = load_machine("a100", {"nodes.gpus_per_node": 8})
    small, large = (choose(machine, "all-reduce", 16, size) for size in (128 * KIB, 128 * MIB))
    assert (small.algorithm, large.algorithm) == ("rail-trees", "rails")


def test_ll_takes_a_channel_for_each_4_kib_of_a_chunk():
    machine = load_machine("a100")
    counts = [choose(machine, "all-gather", 8, n * KIB).channels for n in (16, 64, 256, 1024)]
    assert counts == [1, 2, 8, 24]


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("settings", [NCCL, MULTIMEM], ids=["nccl", "multimem"])
@pytest.mark.parametrize("name", SUMS)
def test_both_libraries_deliver_an_uneven_buffer_through_the_switch(run, name, settings, in_place):
    run(settings | {"collective.in_place": in_place}, name, 3, 100_001)


def test_nccl_reuses_its_slots_without_overwriting_them(run):
    late = {"collective.channels": 1, "uneven.late_gpu": 1, "uneven.late_start_us": 100}
    run(NCCL | late, "all-reduce", 2, 2 * 320 * KIB)  # ten steps, and eight slots


def test_nccl_copies_in_and_out_where_multimem_does_not(run):
    size_bytes = 256 * KIB
    for settings, passes in ((MULTIMEM, 1), (NCCL, 3)):
        gpu = run(settings, "all-reduce", 4, size_bytes).gpus[0]
        moved = gpu.dram_bytes[:, [Op.READ, Op.WRITE]].sum(axis=0)
        assert moved.tolist() == [passes * size_bytes] * 2


@pytest.mark.parametrize(("settings", "own"), [(NCCL, "in_switch"), (MULTIMEM, "multimem")])
def test_each_library_pays_its_own_start_up_alone(run, settings, own):
    starts = {"collective.in_switch.start_ns": 7000, "collective.multimem.start_ns": 20_000}
    free, charged = (run(settings | extra, "all-reduce", 4, 16 * KIB) for extra in ({}, starts))
    extra_ns = 1000 * (charged.time_us - free.time_us)
    assert extra_ns == pytest.approx(starts[f"collective.{own}.start_ns"], rel=0.02)


@pytest.mark.parametrize("settings", [NCCL, MULTIMEM], ids=["nccl", "multimem"])
def test_the_switch_serves_piece_after_piece_from_reserved_units(tiny_machine, settings):
    plan = PlanBuilder(load_machine(tiny_machine, settings), 4, symmetric=False)
    buffer = plan.buffer("sums", 128 * KIB, chunk_bytes=32 * KIB, watched=True)
    pool, after = plan.pool(UnitKind.COMPUTE, first=3, units=1), None
    for index in range(2):
        part = Span(index * 16 * KIB, 16 * KIB)
        after = add_collective(
            plan, "all-reduce", buffer, after, part=part, pool=pool, launch=index == 0
        )
    for gpu in plan.parts:
        gpu.initial += contributed("all-reduce", buffer, gpu.rank)
        gpu.expected += promised("all-reduce", buffer, gpu.rank, 4, None)
    built = plan.build()
    own = built.parts[0].tasks["pool"] == pool
    assert set(run_audited(built).gpus[0].tasks["unit"][own]) == {3}


def test_sends_and_receives_keep_the_link_busy(run):
    """A block that sends and then receives leaves its link idle while it copies."""
    slow_blocks = {"collective.simple.unit_gb_per_s": 40, "collective.direct": False}
    settings = slow_blocks | {"link.gb_per_s": 10, "collective.channels": 2}
    in_turn, side_by_side = (
        run(settings, "all-to-all", 2, 4 * MIB, name).time_us for name in ("direct", "send-receive")
    )
    assert 2 * MIB / 10e3 < side_by_side < 0.95 * in_turn


def test_a_task_of_no_slots_needs_a_task_to_join(tiny_machine):
    plan = PlanBuilder(load_machine(tiny_machine), 1)
    plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "lonely", slots=0).step()
    with pytest.raises(InputError, match="a task of no slots"):
        run_audited(plan.build())


def test_multimem_needs_a_switch_that_adds():
    with pytest.raises(InputError, match=r"needs switch\.reduces"):
        load_machine("a100", {"collective.library": "multimem"})


def test_the_other_librarys_cost_is_reported_as_idle(tiny_config):
    settings = MULTIMEM | {"collective.in_switch.start_ns": 5000}
    with pytest.warns(UserWarning, match=r"in_switch\.start_ns"):
        archmodel.collective("all-reduce", "4KiB", gpus=2, config=tiny_config, overrides=settings)
