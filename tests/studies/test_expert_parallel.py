"""`archmodel model --expert-parallel`, as a user meets it."""

import json
from pathlib import Path

import numpy as np
import pytest

import archmodel
from archmodel.errors import InputError

TINY = Path(__file__).parents[1] / "tiny.toml"
HIDDEN, FFN, LAYERS = 128, 64, 2


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(gpus=4, experts=8, **options):
    config = {"model_type": "mixtral", "hidden_size": HIDDEN, "intermediate_size": FFN}
    config |= {"num_hidden_layers": LAYERS, "num_attention_heads": 2, "num_key_value_heads": 2}
    config |= {"num_local_experts": experts, "num_experts_per_tok": 2, "vocab_size": 256}
    Path("config.json").write_text(json.dumps(config))
    defaults = {"expert_parallel": True, "workloads": "prompt", "schemes": ["serial", "t3"]}
    return archmodel.model("config.json", gpus, config=TINY, **defaults | options)


def crossings(result, gpus, experts):
    """The mean, over GPUs, of the pairs of a token and another GPU that holds an expert of it."""
    routing = result.routing
    holders = routing.filter(like="expert_").to_numpy() // (experts // gpus)
    visited = (holders[:, :, None] == np.arange(gpus)).any(axis=1)
    return (visited.sum() - visited[np.arange(len(routing)), routing["gpu"]].sum()) / gpus


@pytest.mark.parametrize(
    ("gpus", "experts", "options", "bytes_of_a_number"),
    [
        (4, 8, {"tokens": 32, "routing": "zipf:1"}, 2 + 2),
        (4, 8, {"workloads": "decode", "batch": 5, "context": 16, "dtype": "fp8"}, 1 + 2),
        (72, 144, {"tokens": 32}, 2 + 2),
    ],
)
def test_link_bytes_equal_a_count_of_the_routing(gpus, experts, options, bytes_of_a_number):
    result = run(gpus, experts, audit=True, **options)
    expected = crossings(result, gpus, experts) * HIDDEN * bytes_of_a_number * LAYERS
    assert not result.failures
    assert result.summary["link_bytes"].tolist() == [expected] * 2


def test_a_saved_routing_gives_the_same_run_and_its_own_count_of_tokens():
    drawn = run(tokens=24, routing="zipf:0.8", seed=7)
    drawn.routing.to_csv("routing.csv", index=False)
    assert run(routing="routing.csv").summary.equals(drawn.summary)
    with pytest.raises(InputError, match="24 tokens for each of 4 GPUs, and this run has 32"):
        run(routing="routing.csv", tokens=32)


def test_a_baseline_names_a_routing_that_changed(cli):
    def record(seed):
        run(tokens=8, seed=seed, schemes="serial").routing.to_csv("routing.csv", index=False)

    record(seed=0)
    options = f"--model config.json --gpus 4 --config {TINY} --workload prompt --scheme serial"
    options += " --expert-parallel --routing routing.csv --update"
    assert cli("check", "base.json", *options.split()).exit_code == 0
    record(seed=1)
    assert "routing.csv changed" in cli("check", "base.json").output


def test_attention_is_whole_and_the_grouped_gemm_has_the_busiest_gpus_rows():
    result = run(tokens=32, routing="zipf:1", schemes="serial")
    shapes = result.kernels.set_index("kernel")[["m", "n", "k"]]
    busiest = result.experts.groupby("gpu")["visits"].sum().max()
    assert shapes.loc["op"].tolist() == [32, HIDDEN, HIDDEN]
    assert shapes.loc["expert fc1"].tolist() == [busiest, 2 * FFN, HIDDEN]


def test_training_sends_the_gradients_the_same_way_and_sums_those_of_shared_weights():
    result = run(tokens=32, workloads="training", schemes="t3", audit=True)
    sent = result.chains.set_index("chain")["link_bytes"]
    shared_weights = result.provenance["parameters"] - LAYERS * 8 * 3 * HIDDEN * FFN
    assert not result.failures
    assert sent["layer 0 experts backward"] == sent["layer 0 experts forward"] > 0
    assert sent["gradients"] == pytest.approx(2 * 3 / 4 * shared_weights * 2, rel=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gpus": 3}, "its 8 experts do not divide among 3 GPUs; use 2, 4, 8"),
        ({"gpus": 1}, "needs at least 2 GPUs"),
        ({"expert_parallel": False, "routing": "zipf:1"}, "--routing needs --expert-parallel"),
        ({"sequence_parallel": True}, "choose one"),
        ({"routing": "absent.csv"}, "absent.csv"),
        ({"routing": "absent.csv", "seed": 1}, "leave one of them out"),
        ({"schemes": "mc2", "tokens": 8}, "not a dispatch or a combine"),
        ({"workloads": "decode", "batch": 1 << 20, "context": 1 << 16}, "do not fit"),
    ],
)
def test_an_impossible_request_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        run(**options)


def test_a_model_without_experts_is_refused(cli):
    refused = cli("model", "t-nlg", "--gpus", "8", "--expert-parallel")
    assert refused.exit_code == 2
    assert "t-nlg has no experts" in refused.output
