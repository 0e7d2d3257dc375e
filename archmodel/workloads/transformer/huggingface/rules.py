"""What a table cannot say of a family. A rule takes one layer's config and settles quantities."""

import re
from collections.abc import Callable
from typing import Any

from archmodel.errors import InputError
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.huggingface import layer_kinds as kinds
from archmodel.workloads.transformer.huggingface.config import PER_LAYER, Config, positive, whole
from archmodel.workloads.transformer.huggingface.mixers import AS_PLAIN_ATTENTION, reuses_cache

Settled = dict[str, Any]
Rule = Callable[[Config, int], Settled]
RULES: dict[str, Rule] = {}


def rule(function: Rule) -> Rule:
    RULES[function.__name__] = function
    return function


def apply_rules(config: Config) -> Config:
    assert config.layer is not None
    for name in config.family.rules:
        config = config.having(**RULES[name](config, config.layer or 0))
    return config


def _unless_listed(config: Config, kind: str) -> Settled:
    return {} if config.value("layer_types") else {"layer_types": [kind] * config.size("layers")}


def _round_up(width: float, multiple: int) -> int:
    return multiple * ceil_div(int(width), multiple)


@rule
def unknown(config: Config, index: int) -> Settled:
    """Configs do not say it outright: gating goes with SiLU, and encoders with their names."""
    name = str(config.keys.get("model_type", "")).lower()
    is_recent = config.value("rms_norm") or config.value("experts")
    activation = config.text("activation") or ("silu" if is_recent else "")
    settled: Settled = {"gated": bool(re.search("glu|gated|silu|swish|gemma", activation + name))}
    if not config.flag("encoder_decoder"):
        is_encoder = re.search("bert|electra|vit|mpnet", name) and "decoder" not in name
        settled["causal"] = not is_encoder or config.keys.get("is_decoder") is True
    if config.key_of("groups_queries"):
        grouped = config.flag("groups_queries")
        settled |= {"one_kv_head": False} if grouped else {"kv_heads": 0}
    if any(re.search("mamba|ssm|^linear_", key) and value for key, value in config.keys.items()):
        config.caveat(AS_PLAIN_ATTENTION)
    return settled


@rule
def meta_llama(config: Config, index: int) -> Settled:
    """Two thirds of four times the hidden size, so that gating adds no weights."""
    width = int(8 * config.size("hidden") / 3) * (config.ratio("ffn_multiplier") or 1)
    return {"ffn": _round_up(width, config.size("ffn_multiple"))}


@rule
def gemma4(config: Config, index: int) -> Settled:
    """Layers of full attention, the last always among them, have heads of their own."""
    count, settled = config.size("layers"), Settled()
    if config.flag("doubles_ffn") and reuses_cache(config):
        settled["ffn"] = 2 * config.size("ffn")
    if kinds.kind_of(config) != kinds.FULL and index < count - 1:
        return settled | {"values_are_keys": False}
    if not any(key.startswith(PER_LAYER) for key in config.keys):
        settled["head_size"] = config.number("full_head_size") or config.number("head_size")
        if config.flag("values_are_keys") and config.number("full_kv_heads"):
            settled["kv_heads"] = config.number("full_kv_heads")
    return settled | {"layer_types": [kinds.FULL] * count}


@rule
def qwen1(config: Config, index: int) -> Settled:
    """Its `intermediate_size` counts the gate too."""
    return {"ffn": ceil_div(config.size("ffn"), 2)}


@rule
def qwen2_moe(config: Config, index: int) -> Settled:
    slides = index % 2 == 0 and index < config.number("first_windowed_layer")
    return _unless_listed(config, kinds.SLIDING if slides else kinds.FULL)


@rule
def deepseek_v4(config: Config, index: int) -> Settled:
    by_ratio = {0: kinds.SLIDING, 4: kinds.LIGHTLY_COMPRESSED, 128: kinds.HEAVILY_COMPRESSED}
    ratio = 4 if index > 2 and index % 2 else 128
    if config.value("compress_ratios"):
        ratio = config.number("compress_ratios")
    if ratio not in by_ratio:
        raise InputError(f"compress_ratios has {ratio}; each must be 0, 4 or 128")
    return _unless_listed(config, by_ratio[ratio])


@rule
def kimi_linear(config: Config, index: int) -> Settled:
    if config.indices("numbered_full_layers") is not None:
        return {}
    return _unless_listed(config, kinds.FULL if index and index % 4 == 0 else kinds.LINEAR)


@rule
def chatglm(config: Config, index: int) -> Settled:
    if "inner_hidden_size" in config.keys:
        raise InputError("the first ChatGLM, with inner_hidden_size, is not read; later ones are")
    return {} if config.flag("groups_queries") else {"kv_heads": 0}


@rule
def glm5_next(config: Config, index: int) -> Settled:
    """Whatever attention is not linear is sparse."""
    is_linear = kinds.kind_of(config) == kinds.LINEAR
    return {} if is_linear else {"layer_types": [kinds.INDEXED] * config.size("layers")}


@rule
def mimo_v2(config: Config, index: int) -> Settled:
    """Layers with a window have heads of their own."""
    if kinds.kind_of(config) != kinds.SLIDING:
        return {}
    settled = {"kv_heads": 2 * config.size("kv_heads"), "sinks": config.flag("window_sinks")}
    names = ("heads", "kv_heads", "head_size", "value_size")
    return settled | {name: own for name in names if (own := config.number(f"window_{name}"))}


@rule
def nemotron_nas(config: Config, index: int) -> Settled:
    """A search gave each layer its own key-value heads and FFN, or took either block away."""
    if (blocks := config.entry("block_configs")) is None:
        return {}
    name = f"block_configs[{index}]"
    try:
        attention, mlp = dict(blocks["attention"]), dict(blocks["ffn"])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{name} must hold the objects attention and ffn") from None
    settled: Settled = {}
    for part, values in (("attention", attention), ("mlp", mlp)):
        if values.get("replace_with_linear"):
            config.caveat("the blocks that it replaces with one linear map are left out")
        settled[f"skips_{part}"] = bool(values.get("no_op") or values.get("replace_with_linear"))
    if not settled["skips_attention"]:
        group = whole(f"{name}: n_heads_in_group", attention.get("n_heads_in_group"), least=1)
        settled["kv_heads"] = ceil_div(config.size("heads"), group)
        settled["window"] = attention.get("window_length")
    if not settled["skips_mlp"]:
        multiple = positive(f"{name}: ffn_mult", mlp.get("ffn_mult"))
        settled["ffn"] = _round_up(2 * multiple * config.size("hidden") / 3, 256)
    return settled


@rule
def ernie_vl(config: Config, index: int) -> Settled:
    """A list has one value for text and one for images, whose experts are left out."""
    names = ("experts", "expert_ffn", "first_expert_layer", "last_expert_layer")
    values = {name: config.value(name) for name in names}
    return {name: value[0] for name, value in values.items() if value and isinstance(value, list)}


@rule
def gpt_neo(config: Config, index: int) -> Settled:
    """`attention_types` holds patterns, each with how often it repeats."""
    count = config.size("layers")
    try:
        runs = config.value("attention_types") or ()
        listed = [kind for pattern, times in runs for kind in list(pattern) * min(times, count)]
    except (TypeError, ValueError):
        raise InputError("attention_types must list pairs of a pattern and a count") from None
    return {"layer_types": listed} if listed and not config.value("layer_types") else {}


@rule
def falcon(config: Config, index: int) -> Settled:
    """Its newer decoder groups the queries, and has two norms unless it says otherwise."""
    newer = config.flag("groups_queries") or "n_head_kv" in config.keys
    norms = config.number("parallel_norms") or 1 + newer
    settled: Settled = {"one_kv_head": False} if newer else {"kv_heads": 0}
    return settled | {"parallel": config.flag("parallel") and norms == 1}


@rule
def t5(config: Config, index: int) -> Settled:
    return {"gated": config.text("activation").startswith("gated")}
