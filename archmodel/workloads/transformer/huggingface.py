"""Find a transformer by its name, or read it from a Hugging Face `config.json`."""

import re
from pathlib import Path
from typing import Any

from archmodel import limits
from archmodel.errors import InputError, did_you_mean, place, warn
from archmodel.io.json_file import read_json
from archmodel.io.paths import PathLike
from archmodel.trace.checks import MAX_DIMENSION, check_range
from archmodel.trace.model import DTYPE_SPELLINGS
from archmodel.workloads.transformer.dimensions import PAPER_MODELS, Experts, Latent, Transformer

DEFAULT_TOKENS = 2048

# The spellings of each quantity, over the families of models.
_HIDDEN = ("hidden_size", "n_embd", "d_model", "n_embed", "dim")
_LAYERS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers", "encoder_layers")
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads", "encoder_attention_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads")
_HEAD_SIZE = ("v_head_dim", "head_dim", "d_kv", "kv_channels")
_FFN = (
    *("intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size", "encoder_ffn_dim"),
    "hidden_dim",
)
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE = ("num_experts_per_tok", "moe_top_k", "moe_topk", "moe_k", "num_selected_experts")
_EXPERT_STEP = ("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period")
_ACTIVATION = ("feed_forward_proj", "hidden_act", "hidden_activation", "activation_function")
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config")
_SUBSECTIONS = ("attn_config", "ffn_config")
_ENCODERS = ("bert", "electra", "vit", "mpnet")
_ALWAYS_GATED = ("gemma", "chatglm", "dbrx")
_NO_ATTENTION = ("mamba_d_state", "hybrid_override_pattern", "linear_num_value_heads")


def load_transformer(model: PathLike | Transformer) -> Transformer:
    """One of the paper's models, a `config.json`, or the folder that holds one."""
    if isinstance(model, Transformer):
        return model
    name, path = str(model).strip().lower(), Path(model).expanduser()
    if name in PAPER_MODELS:
        return PAPER_MODELS[name]
    if path.is_dir():
        path /= "config.json"
    elif not path.exists() and ".json" not in path.suffixes:
        choices = did_you_mean(name, [*PAPER_MODELS, "a config.json"])
        raise InputError(f"unknown model {str(model)!r}{choices}")
    values = read_json(path, limits.TABLE_BYTES, _spelling)
    with place(path):
        return _transformer(_Config(values), _name_of(path))


def _name_of(path: Path) -> str:
    if path.stem != "config":
        return path.stem
    folder = path.absolute().parent
    if folder.parent.name == "snapshots":  # the hub's cache: models--OWNER--NAME/snapshots/HASH
        folder = folder.parent.parent
    return folder.name.removeprefix("models--") or path.name


def _spelling(key: str) -> str:
    """Maps of class labels may have keys that differ by case alone; a dimension may not."""
    return key.lower() if "_" in key or key.lower() == "dim" else key


class _Config:
    """The language model's keys, wherever the file nests them."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = dict(values)
        for key in (*_LANGUAGE_MODEL, *_SUBSECTIONS):
            if isinstance(nested := self._values.get(key), dict):
                if key in _LANGUAGE_MODEL:  # what stays outside describes the whole, not the text
                    kept = ("dtype", "torch_dtype", "quantization_config", "vocab_size")
                    self._values = {name: values.get(name) for name in kept}
                self._values |= {name: each for name, each in nested.items() if each is not None}

    def get(self, *keys: str) -> Any:
        return next((self._values[k] for k in keys if self._values.get(k) is not None), None)

    def text(self, *keys: str) -> str:
        return str(self.get(*keys) or "").lower()

    def number(self, *keys: str, default: int | None = None) -> int:
        """The first of these keys that is there. It may be 0 only if the default is."""
        for key in keys:
            if (value := self.get(key)) is not None:
                if whole := re.fullmatch(r"\s*(\d{1,18})(\.0*)?\s*", str(value)):  # "8" or 8.0
                    value = int(whole[1])
                check_range(key, value, int(default != 0), MAX_DIMENSION)
                return value
        if default is None:
            raise InputError(f"there is no {' or '.join(keys[:3])}")
        return default


def _transformer(config: _Config, name: str) -> Transformer:
    hidden, heads = config.number(*_HIDDEN), config.number(*_HEADS)
    layers = config.number(*_LAYERS)
    if hidden % heads and config.get(*_HEAD_SIZE) is None:
        raise InputError(f"{heads} heads do not divide the hidden size, {hidden}; give head_dim")
    one_kv_head = config.get("multi_query") and not config.get("new_decoder_architecture")
    groups = ("multi_query_group_num",) if config.get("multi_query_attention") else ()
    kv_heads = 1 if one_kv_head else config.number(*_KV_HEADS, *groups, default=heads)
    if heads % kv_heads:
        raise InputError(f"{kv_heads} key-value heads do not divide {heads} attention heads")
    family = config.text("model_type")
    activation = config.text(*_ACTIVATION) or ("silu" if config.get("rms_norm_eps") else "gelu")
    ffn = config.number(*_FFN, default=hidden * config.number("expansion_ratio", default=4))
    if config.get(*_NO_ATTENTION):
        warn(f"{name}: its state-space or linear-attention layers count as plain attention")
    latent = _latent(config)
    two_stacks = config.get("is_encoder_decoder") or config.get("num_decoder_layers")
    decoder_layers = config.number("num_decoder_layers", "decoder_layers", default=layers)
    positions = config.number("max_position_embeddings", "n_positions", default=DEFAULT_TOKENS)
    sequence = 1 << min(positions, DEFAULT_TOKENS).bit_length() - 1
    return Transformer(
        name,
        hidden,
        layers,
        heads,
        kv_heads,
        config.number(*_HEAD_SIZE, default=hidden // heads),
        ffn,
        # Configs do not say it outright: gating goes with SiLU, and with some families.
        gated=bool(re.search("gated|glu|silu|swish", activation))
        or any(kind in family for kind in _ALWAYS_GATED),
        key_size=latent.rotary_size + config.number("qk_nope_head_dim") if latent else 0,
        experts=_experts(config, ffn, layers),
        latent=latent,
        causal=not two_stacks and not any(kind in family for kind in _ENCODERS),
        decoder_layers=decoder_layers if two_stacks else 0,
        vocabulary=config.number("vocab_size", "padded_vocab_size", default=0),
        dtype=_dtype(config, name),
        quantized=bool(config.get("quantization_config")),
        sequence=sequence,
        batch=DEFAULT_TOKENS // sequence,
    )


def _experts(config: _Config, ffn: int, layers: int) -> Experts | None:
    total = config.number(*_EXPERTS, default=0)
    if total < 2:
        return None
    active = config.number(*_ACTIVE, default=1)
    if active > total:
        raise InputError(f"a token cannot visit {active} of {total} experts")
    width = config.number("moe_intermediate_size", default=ffn)
    shared = width * config.number("n_shared_experts", default=0)
    first = config.number("first_k_dense_replace", default=0)
    step = config.number(*_EXPERT_STEP, default=1)
    return Experts(
        total,
        active,
        width,
        config.number("shared_expert_intermediate_size", default=0) or shared,
        layers - max(layers - first, 0) // step,
    )


def _latent(config: _Config) -> Latent | None:
    keys = ("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim")
    latent = Latent(*(config.number(key, default=0) for key in keys))
    return latent if latent.kv_rank else None


def _dtype(config: _Config, name: str) -> str:
    stated = config.text("dtype", "torch_dtype").removeprefix("torch.")
    if stated and stated not in DTYPE_SPELLINGS:
        warn(f"{name}: its data type, {stated[:40]!r}, is not modelled; fp16 is the default")
    return DTYPE_SPELLINGS.get(stated, "fp16")
