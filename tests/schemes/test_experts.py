"""Dispatch and combine under each scheme: bytes against a plain count, and the audit."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.audited import run_audited

from archmodel import engine, load_machine
from archmodel.errors import NotApplicableError
from archmodel.plan import LOCAL, NONE, Op, UnitKind
from archmodel.schemes import build_plan
from archmodel.trace.model import Trace
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.experts.passes import RoutedExperts
from archmodel.workloads.experts.routing import (
    NO_EXPERT,
    Router,
    Routing,
    balanced_routing,
    zipf_routing,
)

TINY = Path(__file__).parents[1] / "tiny.toml"
HIDDEN, FFN, ROUTER = 128, 64, Router(experts=12, active=3)
SCHEMES = ["serial", "t3", "t3-adaptive", "fused", "cu-split", "chunked", "copy-engine"]
UNEVEN = zipf_routing(ROUTER, gpus=4, tokens=40, seed=1, exponent=1)


def plan_of(scheme, routing=UNEVEN, keys=None, *, backward=False, sizes=(HIDDEN, FFN), **options):
    machine = load_machine(TINY, {"compute.units": 8, "link.topology": "switch", **(keys or {})})
    experts = RoutedExperts(Layout(routing), machine, *sizes, gated=True, dtype="fp8")
    kernels = experts.backward() if backward else experts.forward()
    return build_plan(scheme, Trace("experts", tuple(kernels), routing.gpus), machine, **options)


def tokens_sent(routing):
    """[home, holder]: tokens that have an expert on another GPU."""
    sent = np.zeros((routing.gpus, routing.gpus), int)
    for home, tokens in enumerate(routing.choices.tolist()):
        for experts in tokens:
            holders = {e * routing.gpus // routing.experts for e in experts if e != NO_EXPERT}
            sent[home, list(holders - {home})] += 1
    return sent


def link_bytes(outcome):
    """[sender, receiver]"""
    sent = np.zeros((len(outcome.gpus),) * 2, int)
    for gpu in outcome.gpus:
        np.add.at(sent[gpu.rank], gpu.links["peer"], gpu.links["payload_bytes"])
    return sent


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_token_goes_once_in_fp8_to_each_holder_and_returns_once_in_16_bits(scheme):
    sent = tokens_sent(UNEVEN)
    expected = sent * HIDDEN + sent.T * 2 * HIDDEN
    assert (link_bytes(run_audited(plan_of(scheme))) == expected).all()


@pytest.mark.parametrize("scheme", ["serial", "t3", "fused", "cu-split", "chunked"])
def test_a_token_crosses_the_network_once_for_each_node(scheme):
    routing = zipf_routing(ROUTER, gpus=6, tokens=24, seed=2, exponent=0.5)
    sent = link_bytes(run_audited(plan_of(scheme, routing, {"nodes.gpus_per_node": 3})))
    visits_other_node = (routing.choices // 6 != np.arange(6)[:, None, None] // 3).any(axis=2)
    assert sent[:3, 3:].sum() + sent[3:, :3].sum() == visits_other_node.sum() * 3 * HIDDEN
    assert sent.sum() == tokens_sent(routing).sum() * 3 * HIDDEN


def test_copy_engines_cross_nodes_only_without_forwarding():
    keys, sent = {"nodes.gpus_per_node": 2}, tokens_sent(UNEVEN)
    with pytest.raises(NotApplicableError, match=r"experts\.forwards=false"):
        plan_of("copy-engine", keys=keys)
    outcome = run_audited(plan_of("copy-engine", keys=keys | {"experts.forwards": False}))
    assert (link_bytes(outcome) == (sent + 2 * sent.T) * HIDDEN).all()


@pytest.mark.parametrize("scheme", ["serial", "t3", "cu-split", "copy-engine"])
def test_one_gpu_stands_for_all_under_a_balanced_routing(scheme):
    routing = balanced_routing(ROUTER, gpus=4, tokens=40, seed=0)
    one, every = (run_audited(plan_of(scheme, routing, all_gpus=whole)) for whole in (False, True))
    assert (len(one.gpus), len(every.gpus)) == (1, 4)
    assert one.time_us == pytest.approx(every.time_us, rel=0.02)
    assert one.gpus[0].links["payload_bytes"].sum() == link_bytes(every)[0].sum()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_idle_gpus_and_dropped_tokens_stall_nothing(scheme):
    choices = np.tile([0, 1, NO_EXPERT], (4, 9, 1))
    choices[1], choices[2, 0] = NO_EXPERT, NO_EXPERT
    outcome = run_audited(plan_of(scheme, Routing(choices, 12), backward=True))
    assert link_bytes(outcome)[:, 0].tolist() == [0, 0, 8 * HIDDEN, 9 * HIDDEN]


@pytest.mark.parametrize(
    "keys",
    [
        {"t3.op_and_store": False},
        {"t3.bypass_cache": False},
        {"t3.clear_output": True},
        {"t3.stagger": False},
        {"tracker.sets": 1, "tracker.ways": 1},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_each_knob_of_t3_has_an_effect_and_keeps_the_sums_right(keys):
    blocks = {"dma.block": 1024}
    changed = run_audited(plan_of("t3", keys=blocks | keys))
    assert changed.time_us != engine.run(plan_of("t3", keys=blocks)).time_us


def test_t3_sums_in_memory_and_no_compute_unit_communicates():
    plan = plan_of("t3")
    outcome = engine.run(plan)
    holders, home = UNEVEN.choices // 3, np.arange(4)[:, None, None]
    shares_gpu = (holders[..., None] == holders[..., None, :]).sum(axis=-1) > 1
    terms = (shares_gpu | (holders == home)).sum() + tokens_sent(UNEVEN).sum()
    assert sum(gpu.dram_bytes[:, Op.UPDATE].sum() for gpu in outcome.gpus) == terms * 2 * HIDDEN
    for part in plan.parts:
        senders = part.tasks[
            part.steps["task"][part.accesses["step"][part.accesses["peer"] != LOCAL]]
        ]
        assert {plan.pools[pool].kind for pool in senders["pool"]} == {UnitKind.COPY}


@pytest.mark.parametrize("scheme", ["t3", "fused", "cu-split", "chunked", "copy-engine"])
def test_overlap_hides_slow_links_but_cannot_beat_them(scheme):
    routing = balanced_routing(ROUTER, gpus=4, tokens=256, seed=0)
    keys = {
        "link.gb_per_s": 4,
        "compute.units": 16,
        "dram.channels": 16,
        "compute.fp16_flops_per_cycle": 128,
    }
    keys |= {
        "blas.tiles": [[32, 64, 64]],
        "blas.skinny_tiles": [],
        "dma.block": 8192,
        "dma.window": 16384,
        "fused.block": 8192,
    }
    serial, overlapped = (
        engine.run(plan_of(name, routing, keys, sizes=(1024, 128))) for name in ("serial", scheme)
    )
    links_us = tokens_sent(routing)[0].sum() * 3 * 1024 / 4 / 1000
    assert links_us < overlapped.time_us < serial.time_us - links_us / 5


def with_first_part(plan, **tables):
    return replace(plan, parts=(replace(plan.parts[0], **tables), *plan.parts[1:]))


@pytest.mark.parametrize("scheme", ["serial", "t3"])
@pytest.mark.parametrize("stage", [0, 2], ids=["dispatch", "combine"])
def test_the_audit_finds_two_tokens_that_changed_places(scheme, stage):
    plan = plan_of(scheme)
    part = plan.parts[0]
    accesses = part.accesses.copy()
    stages = part.tasks["stage"][part.steps["task"][accesses["step"]]]
    sent = np.flatnonzero((accesses["peer"] == 1) & (stages == stage) & (accesses["sums"] > 0))
    accesses["address"][sent[:2]] = accesses["address"][sent[1::-1]]
    with pytest.raises(AssertionError, match=r"holds the data of|sum of different elements"):
        run_audited(with_first_part(plan, accesses=accesses))


def test_the_audit_finds_a_gemm_that_does_not_wait_for_its_tokens():
    plan = plan_of("t3")
    tasks = plan.parts[0].tasks.copy()
    tasks["after_counter"][(tasks["in_kernel"] > 0) & (tasks["stage"] == 0)] = NONE
    with pytest.raises(AssertionError, match="before anything has been stored"):
        run_audited(with_first_part(plan, tasks=tasks))
