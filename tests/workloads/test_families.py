"""Model configs that are easy to misread, and what is said of a family that is not known."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import archmodel
from archmodel.machine import Machine
from archmodel.workloads.transformer.huggingface import find_transformer
from archmodel.workloads.transformer.huggingface.families import families
from archmodel.workloads.transformer.passes import Pass

CASES = Path(__file__).parents[1] / "support" / "cases"
# On two GPUs with 128 tokens: a GEMM's name, M, N and K, and its launches.
GEMMS = {
    "active-experts-a": [("expert fc2", 32, 256, 64, 4), ("fc2", 128, 256, 256, 4)],
    "dense-width-a": [("fc1", 128, 1024, 256, 2), ("fc2", 128, 256, 512, 2)],
    "family-defaults-a": [("op", 128, 640, 512, 2), ("head", 1, 131104, 640, 1)],
    "family-defaults-c": [("ip", 128, 6144, 4096, 32), ("fc1", 128, 11008, 4096, 32)],
    "gating-a": [("fc1", 128, 256, 256, 1)],
    "gating-c": [("fc1", 128, 640, 256, 4), ("fc2", 128, 256, 320, 4)],
    "key-size-a": [("ip", 128, 352, 256, 1)],
    "layer-count-a": [("linear op", 128, 256, 4096, 1)],
    "layer-list-a": [("fc2", 128, 256, 256, 1), ("router", 128, 8, 256, 3)],
    "layer-list-c": [("op", 128, 256, 256, 1)],
    "low-rank-a": [("latent", 128, 64, 256, 4), ("ip", 128, 256, 64, 4)],
    "params-json-a": [("ip", 128, 384, 512, 2), ("fc2", 128, 512, 896, 2)],
    "query-gate-a": [("ip", 128, 384, 256, 1)],
    "shared-expert-a": [("shared fc1", 128, 384, 256, 4), ("shared fc2", 128, 256, 192, 4)],
    "shared-expert-c": [("shared fc2", 128, 256, 320, 1)],
}
# Total and active parameters. The makers' model cards round these.
PARAMETERS = {
    "meta-llama--Meta-Llama-3.1-70B": (70.55e9, 70.55e9),
    "mistralai--Mixtral-8x7B-v0.1": (46.7e9, 12.9e9),
    "Qwen--Qwen3-30B-A3B": (30.5e9, 3.3e9),
    "deepseek-ai--DeepSeek-V3": (671e9, 37e9),
    "openai-community--gpt2": (124e6, 124e6),
}


@pytest.mark.parametrize("case", GEMMS)
def test_a_config_gives_its_gemms(case):
    model = replace(find_transformer(CASES / f"hf-{case}.json"), sequence=128, batch=1)
    counts = {}
    for chain in Pass(model, 2, Machine(), training=False).chains():
        for launch in chain.launches:
            if gemm := launch.kernels[0].gemm:
                key = launch.name, gemm.m, gemm.n, gemm.k
                counts[key] = counts.get(key, 0) + chain.repeats
    assert set(GEMMS[case]) <= {(*key, count) for key, count in counts.items()}


def test_state_space_layers_count_and_are_warned_of():
    with pytest.warns(UserWarning, match="state-space"):
        assert archmodel.info(CASES / "hf-layer-count-a.json").summary["layers"].item() == 4


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_are_those_that_the_makers_state(samples, name):
    summary = archmodel.info(samples / "hf" / name / "config.json").summary
    counted = summary["parameters"].item(), summary["active_parameters"].item()
    assert counted == pytest.approx(PARAMETERS[name], rel=0.02)


def test_llama_s_defaults_are_llama_7b(cli):
    Path("config.json").write_text('{"model_type": "llama"}')
    (summary,) = json.loads(cli("info", "config.json", "--json").stdout)["summary"]
    assert summary["parameters"] == summary["active_parameters"] == 6_738_415_616


def test_an_unknown_family_has_its_guesses_and_unread_keys_named(cli):
    config = {"model_type": "novel", "hidden_size": 64, "num_attention_heads": 4, "n_layer": 2}
    Path("config.json").write_text(json.dumps(config | {"side_width": 96, "eos_token_id": 2}))
    said = " ".join(cli("info", "config.json").stderr.split())
    for words in ("'novel' is not known", "not gated", "4 key-value heads", "side_width=96"):
        assert words in said
    assert "eos_token_id" not in said


def test_a_known_family_names_a_key_that_it_does_not_read(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "num_local_experts": 8}')
    with pytest.warns(UserWarning, match="may matter: num_local_experts=8"):
        archmodel.info(tmp_path)


def test_every_family_uses_only_quantities_that_have_a_spelling():
    for family in families().values():
        assert {*family.defaults, *family.traits} <= set(family.spellings), family.name
