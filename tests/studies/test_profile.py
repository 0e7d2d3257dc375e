"""`archmodel profile`, against `replay`, `collective` and sums done by hand."""

import json
from pathlib import Path

import pytest
from support.profiles import Recorder

import archmodel
from archmodel.errors import ArchmodelWarning

SHAPE = (512, 256, 128)
ELEMENTS = SHAPE[0] * SHAPE[1]


@pytest.fixture
def profile(tmp_path, tiny_config):
    def run(recorder, **options):
        path = recorder.save(tmp_path / "p.json")
        return archmodel.profile(path, **{"config": tiny_config} | options)

    return run


def times_us(config, **options):
    summary = archmodel.replay(gemm=SHAPE, dtype="bf16", config=config, **options).summary
    return list(summary["time_us"])


def test_calls_are_simulated_and_the_rest_is_carried_over(profile, tiny_config):
    run = Recorder("some GPU").gemm(*SHAPE, 10).kernel("softmax", 30).gemm(*SHAPE, 14)
    for length_us in (20, 20, 50):
        run.collective("allreduce", 4096, length_us)
    result = profile(run.collective("broadcast", 8, 6, at=2000))
    (gemm_us,) = times_us(tiny_config)
    sum_us = archmodel.collective("all-reduce", 8192, gpus=2, config=tiny_config).summary.time_us[0]
    calls = result.calls.set_index("kind")
    assert calls.loc["gemm", ["launches", "measured_us", "time_us"]].tolist() == [2, 12, gemm_us]
    assert calls.loc["all-reduce", ["bytes", "measured_us", "time_us"]].tolist() == [
        8192,
        20,
        sum_us,
    ]
    carried_us = 30 + 6 + (50 - 20)
    (summary,) = result.summary.itertuples()
    assert (summary.measured_us, summary.idle_us) == (150, 856)
    assert summary.not_modelled_share == pytest.approx(carried_us / 150)
    assert summary.time_us == pytest.approx(carried_us + 2 * gemm_us + 3 * sum_us)
    assert result.not_modelled["measured_us"].sum() == pytest.approx(carried_us)


def test_a_collective_keeps_what_was_hidden_under_other_work(profile):
    def result(length_us):
        run = Recorder("some GPU").kernel("backward", length_us)
        return profile(run.collective("allreduce", ELEMENTS, 1000, at=1000))

    short, long = result(1), result(900)
    assert short.summary.time_us[0] == pytest.approx(short.calls.time_us[0])
    assert (long.summary.measured_us[0], long.summary.time_us[0]) == (1000, 900)


def test_a_faster_machine_gets_no_credit_for_waiting(profile):
    with pytest.warns(ArchmodelWarning, match="taken for waiting"):
        result = profile(Recorder().collective("allreduce", 4096, 5000))
    assert result.summary.time_us[0] == pytest.approx(5000, rel=0.01)
    assert result.summary.not_modelled_share[0] > 0.99


def test_a_scheme_saves_what_it_does_in_replay_for_each_pair(profile, tiny_config):
    run = Recorder("some GPU")
    for _ in range(2):
        run.gemm(*SHAPE, 10).kernel("Memcpy DtoD", 1, category="gpu_memcpy")
        run.collective("allreduce", ELEMENTS, 10)
    run.gemm(*SHAPE, 10).collective("allreduce", ELEMENTS // 2, 10)  # another matrix
    run.gemm(*SHAPE, 10).kernel("gelu", 1).collective("allreduce", ELEMENTS, 10)
    result = profile(run, schemes="t3", audit=True)
    serial_us, t3_us = times_us(tiny_config, gpus=2, schemes="serial,t3")
    assert -result.summary.time_us.diff()[1] == pytest.approx(2 * (serial_us - t3_us))
    assert result.pairs["launches"].tolist() == [2]
    assert result.audit["commands"].all() and not result.failures


def test_an_all_gather_pairs_with_the_gemm_that_it_feeds(profile):
    run = Recorder("some GPU").collective("_allgather_base", SHAPE[0] * SHAPE[2] // 2, 5)
    assert profile(run.gemm(*SHAPE, 5), schemes="chunked").pairs.collective[0] == "all-gather"


def test_a_scheme_with_nothing_to_overlap_is_refused(profile):
    with pytest.raises(archmodel.InputError, match="t3: no GEMM stands next to a collective"):
        profile(Recorder().gemm(*SHAPE, 5), schemes="t3")


def test_the_tile_of_a_name_holds_only_on_the_profiles_own_gpu(profile):
    run = Recorder().gemm(*SHAPE, 5)
    own, other = profile(run, config=None), profile(run, config="a100")
    stated = {"tile": "64x128x64", "stages": 4, "cluster": "1x2"}
    assert own.calls.time_us.tolist() == times_us("h100", **stated)
    assert other.calls.time_us.tolist() == times_us("a100")
    assert [own.calls.tile_from[0], other.calls.tile_from[0]] == ["name", "library"]


def test_a_group_that_spans_nodes_uses_the_network(profile):
    run = Recorder("some GPU").collective("allreduce", ELEMENTS, 9, ranks=(0, 2))
    result = profile(run.collective("allreduce", ELEMENTS, 1), overrides={"nodes.gpus_per_node": 2})
    across_us, within_us = result.calls["time_us"]
    assert across_us > 2 * within_us


def test_a_collective_without_a_group_takes_the_world_or_gpus(profile):
    run = Recorder("some GPU", world_size=4)
    run.operator("nccl:all_reduce", {"Input Dims": [[64]], "Input type": ["float"]})
    run.kernel("ncclKernel_AllReduce", 5)
    with pytest.warns(ArchmodelWarning, match="on all 4 GPUs"):
        assert profile(run).calls.gpus[0] == 4
    assert profile(run, gpus=2).calls.gpus[0] == 2


def test_the_command_prints_saves_and_spares_its_input(cli):
    Recorder().gemm(*SHAPE, 5).gemm(8, 8, 8, 15, dtype="double").save(Path("p.json"))
    run = cli("profile", "p.json", "--out", "r.h5")
    assert "75.0% of the busy time is not modelled" in run.stdout
    assert "the type double is not modelled" in run.stdout
    assert json.loads(cli("profile", "p.json", "--json").stdout)["calls"][0]["time_us"] is None
    assert archmodel.load("r.h5").calls["launches"].sum() == 2
    assert "would replace an input" in cli("profile", "p.json", "--out", "p.json").stderr


def test_info_counts_the_calls(tmp_path):
    run = Recorder().gemm(*SHAPE, 5).gemm(*SHAPE, 6).collective("allreduce", 8, 2)
    summary = archmodel.info(run.save(tmp_path / "p.json")).summary
    assert summary.loc[0, "busy_us":].tolist() == [13, 2, 1, 1]


def test_a_multimem_kernel_runs_as_one_unless_the_user_names_a_library(profile):
    run = Recorder()
    run.operator(
        "symm_mem::multimem_all_reduce_", {"Input Dims": [[4096]], "Input type": ["float"]}
    )
    run.kernel("multimem_all_reduce_kernel", 10)
    for library, stated in (("multimem", None), ("nccl", {"collective.library": "nccl"})):
        machine = archmodel.load_machine("h100", {"collective.library": library})
        alone = archmodel.collective("all-reduce", 16384, gpus=2, config=machine)
        assert (
            profile(run, config=None, overrides=stated).calls.time_us[0] == alone.summary.time_us[0]
        )


def test_an_unknown_gpu_needs_a_config(profile):
    with pytest.raises(archmodel.InputError, match="no preset for 'NVIDIA GH200'; give --config"):
        profile(Recorder("NVIDIA GH200").gemm(*SHAPE, 5), config=None)
