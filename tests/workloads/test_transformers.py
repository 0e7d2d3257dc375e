"""Transformers' shapes, from their names and from Hugging Face configs."""

import csv
import json
import re

import pytest

from archmodel.errors import InputError
from archmodel.workloads.transformer.blocks import Attention, Experts, Mlp
from archmodel.workloads.transformer.huggingface import load_transformer
from archmodel.workloads.transformer.sublayers import SUBLAYERS, sublayer_gemm, sublayer_trace

LLAMA = {
    "model_type": "llama",
    "hidden_size": 512,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "intermediate_size": 1536,
    "num_hidden_layers": 3,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}
GPT2 = {"model_type": "gpt2", "n_embd": 512, "n_head": 8, "n_layer": 2, "n_inner": None}
GLM = {"model_type": "chatglm", "hidden_size": 512, "num_attention_heads": 8, "num_layers": 2}
GLM |= {"ffn_hidden_size": 2048, "kv_channels": 64}
GLM |= {"multi_query_attention": True, "multi_query_group_num": 2}
T5 = {"model_type": "t5", "d_model": 512, "num_heads": 4, "d_kv": 32, "d_ff": 640, "num_layers": 2}
EXPERTS = LLAMA | {"model_type": "qwen3_moe", "num_experts": 16, "num_experts_per_tok": 2}
EXPERTS |= {"moe_intermediate_size": 256}
LATENT = LLAMA | {
    "model_type": "deepseek_v3",
    "head_dim": None,
    "num_key_value_heads": 8,
    "v_head_dim": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 512,
    "kv_lora_rank": 64,
}


@pytest.fixture
def load(tmp_path):
    def load(config, encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config)
        (tmp_path / "config.json").write_bytes(text.encode(encoding))
        return load_transformer(tmp_path)

    return load


def depths(model, gpus):
    return [sublayer_gemm(model, layer, gpus, 16).k for layer in SUBLAYERS]


@pytest.mark.parametrize(
    ("name", "gpus", "tokens", "hidden"),
    [
        ("mega-gpt-2", 8, 16384, 3072),
        ("T-NLG", 16, 8192, 4256),
        ("gpt-3", 32, 2048, 12288),
        ("palm", 32, 2048, 18432),
        ("mt-nlg", 32, 2048, 20480),
    ],
)
def test_the_paper_s_models_slice_the_hidden_size(name, gpus, tokens, hidden):
    for layer, multiple in {"op": 1, "fc2": 4, "fc1": 4, "ip": 3}.items():
        gemm = sublayer_trace(name, layer, gpus).kernels[0].gemm
        assert (gemm.m, gemm.n, gemm.k) == (tokens, hidden, multiple * hidden / gpus)
        assert gemm.b_layout == ("column" if layer in ("op", "fc2") else "row")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LLAMA, [256, 384, 768, 256 + 2 * 128]),  # two GPUs repeat each key-value head
        ({"text_config": LLAMA, "hidden_size": 7, "n_head": 7}, [256, 384, 768, 512]),
        (GPT2, [128, 512, 512, 384]),
        (T5, [32, 160, 160, 96]),
        (T5 | {"feed_forward_proj": "gated-gelu"}, [32, 160, 320, 96]),
        (EXPERTS, [256, 64, 128, 512]),
        (LATENT, [64, 384, 768, 96]),
        (
            {"model_type": "mpt", "d_model": 512, "n_heads": 8, "expansion_ratio": 3},
            [128, 384, 384, 384],
        ),
        (GLM, [128, 512, 1024, 128 + 2 * 64]),
        (GLM | {"multi_query_attention": False}, [128, 512, 1024, 384]),
    ],
)
def test_each_family_gives_its_k_for_op_fc2_fc1_and_ip(load, config, expected):
    assert depths(load(config), 4) == expected


def test_the_data_type_is_the_config_s_unless_given(load):
    model = load({"text_config": GPT2, "dtype": "bfloat16"})
    assert sublayer_trace(model, "op", 2).kernels[0].dtype == "bf16"
    assert sublayer_trace(model, "op", 2, dtype="fp8").kernels[0].dtype == "fp8"
    assert load(GPT2).dtype == "fp16"


def test_a_split_that_cuts_a_head_is_refused_with_the_splits_that_work(load):
    model = load(LLAMA | {"num_attention_heads": 12, "num_key_value_heads": 3})
    with pytest.raises(InputError, match=r"12 attention heads .* 8 GPUs.* use 1, 3, 6, 12$"):
        sublayer_trace(model, "fc2", 8)
    with pytest.raises(InputError, match="3 key-value heads"):
        sublayer_trace(model, "fc2", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(load, encoding):
    odd = {
        "url": "http://a/#b,}",
        "drop_out": float("nan"),
        "hidden_size": 512.0,
        "head_dim": "128",
    }
    body = json.dumps(LLAMA | odd, indent="\t").replace("head_dim", "Head_Dim")
    text = f"// mine\n# also mine\n{body[:-2]}, /* the\nend */\n}}".replace("\n", "\r\n")
    assert load(text, encoding) == load(LLAMA)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('/*\n*/{"n_embd": 8,\n"n_head" 2}', "line 3: not valid JSON"),
        ("[1]", "one JSON object"),
        ("[" * 100_000, "too deep"),
        ('{"n_embd": 8, "n_embd": 16}', "n_embd is given twice"),
        ({"n_embd": 8, "n_layer": 1}, "there is no num_attention_heads"),
        (GPT2 | {"n_head": "many"}, "n_head is 'many'"),
        (GPT2 | {"n_layer": 0}, "n_layer is 0"),
        (GPT2 | {"n_head": 7}, "7 heads"),
        (EXPERTS | {"num_experts_per_tok": 17}, "17 of 16 experts"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_config_is_refused(load, config, cause):
    with pytest.raises(InputError, match=f"config.json.*{cause}"):
        load(config)


def test_real_configs_give_their_stated_shapes(samples):
    with (samples / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["format"] == "hf-config"]
    assert rows
    for row in rows:
        model, parse = load_transformer(samples / row["file"]), row["right_parse"]
        stated = {k: int(v) for k, v in re.findall(r"([a-zA-Z][a-zA-Z -]*?)[ -](\d+)\b", parse)}
        op, fc2, _, _ = depths(model, 1)
        heads, mlp, experts = (model.commonest(kind) for kind in (Attention, Mlp, Experts))
        ours = {"hidden": model.hidden, "heads": heads.heads.query, "kv heads": heads.heads.kv}
        ours |= {"head dim": heads.heads.value_size, "out-proj K": op}
        ours["layers"] = sum(not any(getattr(b, "cross", 0) for b in each) for each in model.layers)
        ours["ffn"] = mlp.ffn if mlp else stated["ffn"]  # which no layer may use
        if experts:
            ours |= {"experts": experts.total, "top": experts.active, "expert ffn": fc2}
        assert ours == stated
        assert not model.caveats
        assert model.dtype == ("bf16" if "bfloat16" in parse else "fp16")
