"""The adaptive arbiter, and arbiters of the user's own."""

import re
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import archmodel
from archmodel.policy import Choice

MANUAL = Path(__file__).parents[2] / "docs" / "extending" / "arbiters.md"
CONTENDED = {"dram.channels": 1, "link.gb_per_s": 20}


def take_turns(view):
    if view.compute_waiting and view.communication_waiting:
        view.state[0] ^= 1
        return Choice.COMPUTE if view.last_choice == Choice.COMMUNICATION else Choice.COMMUNICATION
    return Choice.COMPUTE if view.compute_waiting else Choice.COMMUNICATION


def compute_only(view):
    return Choice.COMPUTE if view.compute_waiting else Choice.NONE


def compute_only_and_ask_again(view):
    view.wake_cycle = view.cycle + 1000
    return Choice.COMPUTE if view.compute_waiting else Choice.NONE


@pytest.fixture
def replay(tiny_config):
    def run(scheme, overrides=None, gemm="512x256x64", **options):
        overrides = CONTENDED | (overrides or {})
        return archmodel.replay(
            gemm=gemm, gpus=4, config=tiny_config, schemes=scheme, overrides=overrides, **options
        )

    return run


@pytest.mark.parametrize("compiled", [True, False])
def test_round_robin_written_by_a_user_is_the_built_in_one(replay, compiled):
    own = replay(
        "t3-mca", {"arbiter.compiled": compiled, "arbiter.threshold": 5}, policy=take_turns
    )
    assert_frame_equal(own.dram.drop(columns="scheme"), replay("t3").dram.drop(columns="scheme"))
    assert own.summary.time_us[0] != replay("t3-mca", {"arbiter.threshold": 5}).summary.time_us[0]


def test_the_manuals_policy_runs_from_a_file_and_passes_the_audit(replay, tmp_path):
    path = tmp_path / "credits.py"
    path.write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1])
    result = replay("t3", {"arbiter.policy": str(path)}, audit=True)
    assert not result.failures
    assert result.summary.time_us[0] != replay("t3").summary.time_us[0]


@pytest.mark.parametrize("policy", [compute_only, compute_only_and_ask_again])
def test_a_policy_that_starves_a_class_gets_the_stall_error(replay, policy):
    with pytest.raises(archmodel.StallError, match=f"{policy.__name__} starves communication"):
        replay("t3", policy=policy)


@pytest.mark.parametrize("scheme", ["t3", "copy-engine"])
def test_the_manuals_adaptive_is_the_built_in_one(replay, tmp_path, scheme):
    path = tmp_path / "urgency.py"
    path.write_text(re.search(r"```python\n(# urgency.*?)```", MANUAL.read_text(), re.S)[1])
    keys = {"dram.channels": 2, "link.gb_per_s": 8, "arbiter.compiled": scheme == "t3"}
    own, built_in, fixed = (
        replay(scheme, keys | {"arbiter.policy": policy}, gemm="2048x256x256").samples
        for policy in (str(path), "adaptive", "threshold")
    )
    assert_frame_equal(own, built_in)
    assert not own.threshold.equals(fixed.threshold)


def test_a_policy_sees_a_changed_variable_and_is_named_in_the_result(replay):
    def limited(view):
        if view.communication_waiting and (view.occupancy < limit or not view.compute_waiting):
            return Choice.COMMUNICATION
        return Choice.COMPUTE

    limit = 0
    first = replay("t3", policy=limited)
    limit = 1000
    assert replay("t3", policy=limited).summary.time_us[0] != first.summary.time_us[0]
    assert first.provenance["options"]["policy"].endswith("limited")


def test_only_a_function_is_a_policy(replay):
    with pytest.raises(archmodel.InputError, match="plain function, not a str"):
        replay("t3", policy="mine.py")


def test_adaptive_holds_no_all_gather_back(replay):
    adaptive = replay("t3-adaptive", collective="all-gather")
    unlimited = replay("t3-mca", {"arbiter.threshold": "none"}, collective="all-gather")
    assert adaptive.summary.time_us[0] == unlimited.summary.time_us[0]


def test_adaptive_follows_whichever_of_kernel_and_link_is_late():
    def times_us(overrides):
        return archmodel.replay(
            gemm="4096x2048x1024",
            gpus=8,
            collective="reduce-scatter",
            schemes=["t3", "t3-mca", "t3-adaptive"],
            overrides=overrides | {"arbiter.threshold": 10},
        ).summary.time_us

    turns, fixed, adaptive = times_us({"dram.channels": 16})
    assert adaptive < 1.03 * turns < fixed
    turns, fixed, adaptive = times_us({"link.gb_per_s": 300, "compute.loads_in_flight": 16})
    assert adaptive < min(1.03 * fixed, turns)


def test_threads_change_no_table(replay):
    alone, shared = (replay("t3-adaptive", all_gpus=True, jobs=jobs) for jobs in (1, 3))
    assert_frame_equal(alone.dram, shared.dram)
    assert_frame_equal(alone.summary, shared.summary)
