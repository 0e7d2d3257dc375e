"""What was guessed in reading a config, and which of its unread keys may matter."""

import re
from collections.abc import Iterator
from typing import Any

from archmodel.workloads.transformer.blocks import Attention, Experts, Mlp
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.huggingface.config import PER_LAYER, Config

MAX_KEYS_SHOWN = 24
# Keys that change no shape of the language model, by subject.
_HARMLESS = re.compile(
    "|".join(
        (
            # Bookkeeping and libraries
            r"^_|^(model_type|architectures|auto_map|use_cache|return_dict|torchscript|prefix)",
            r"dtype|version|quant|compression_config|^(use_)?(bf16|fp16|fp32|bfloat16)$|fp32",
            r"label|^output_(attentions|hidden|scores|router|past)|task|problem_type|kernels$",
            r"^tf_|impl|flash|cache|device|fusion|checkpointing|_tp$|^ep_size|slow_but|upcast",
            r"^is_(decoder|llama_config)$|chunk_size_feed|logits_to_keep|ignore_index|summary_|classifier|sparse_pred",
            # Tokens and generation
            r"token_(id|index)|tokenizer|placeholder|^(max|min)_length|penalty|beam|sampl|suppress",
            r"^(top_k|top_p|typical_p|temperature|num_return_sequences|early_stopping)$|ngram_size$",
            # Training
            r"drop|init|loss|jitter|noise|aux|prenorm_residual|mup_|time_step|_dt_",
            # Numbers and functions that are applied element by element
            r"eps|scal|softcap|clip|limit|bound|alpha|beta|_act$|_act_fn|activation|_func$|gate_type",
            r"^(embedding|attention|residual|logits?)_multiplier|norm_type|norm_min|gemma_norm",
            r"topk_(prob|method)|renormalize|normalize_|grouped_topk|routing_bias|^rmsnorm|layernorm$",
            # Positions
            r"rope(?!_head)|rotary|alibi|ntk|position|pos_emb|context_length|seq_len|^n_ctx|max_dist",
            r"model_max_length|temperature_tuning",
            # Other senses, and layers that only draft further tokens
            r"vision|visual|audio|image|video|mtp|nextn",
        )
    )
)
_MATTERS_AS_TEXT = re.compile("type|pattern|layer|mode")
_MATTERS_AS_FRACTION = re.compile("ratio|mult|factor|expan|size|dim")
_ASSUMED = re.compile("gate|glu")
_PLAIN = {  # keys that matter only with another value
    "attn_config.attn_type": "multihead_attention",
    "layer_norm_elementwise_affine": True,
    "moe_layer_freq": 1,
}


def doubts(config: Config, model: Transformer) -> Iterator[str]:
    if not config.family.known:
        kind = config.keys.get("model_type")
        what = f"the family {kind!r:.40} is not known" if kind else "it names no model_type"
        yield f"{what}, so these are guesses: {'; '.join(_guesses(config, model))}"
    if unread := [_shown(key, config.keys[key]) for key in _unread(config)]:
        more = f" and {len(unread) - MAX_KEYS_SHOWN} more" * (len(unread) > MAX_KEYS_SHOWN)
        yield f"these keys are not read, and may matter: {', '.join(unread[:MAX_KEYS_SHOWN])}{more}"


def _guesses(config: Config, model: Transformer) -> Iterator[str]:
    attention, experts = model.commonest(Attention), model.commonest(Experts)
    mlp = model.commonest(Mlp) or (experts and experts.expert)
    assert attention and mlp
    yield f"every layer is plain {'causal ' * attention.causal}attention and an MLP"
    yield f"the MLP is {'' if mlp.gated else 'not '}gated"
    fallbacks = {
        "kv_heads": f"{attention.heads.kv} key-value heads",
        "head_size": f"heads of {attention.heads.key_size}",
        "expansion": "an FFN of 4 times the hidden size",
        "vocabulary": "no output head",
        "tied": "the head does not share the embedding's weights" * bool(model.head),
    }
    if experts:
        fallbacks |= {
            "active": f"{experts.active} active expert",
            "expert_ffn": f"experts with an FFN of {experts.expert.ffn}",
            "shared_experts": "no shared expert",
        }
    yield from (guess for name, guess in fallbacks.items() if guess and name in config.defaulted)


def _unread(config: Config) -> Iterator[str]:
    family, keys = config.family, config.keys
    read, contradicted = set(family.ignores), set[str]()
    for quantity in family.defaults:
        if used := config.key_of(quantity):
            read |= {key for key in family.spellings[quantity] if keys.get(key) == keys[used]}
    for quantity, fixed in family.traits.items():
        for key in family.spellings[quantity]:
            (read if keys.get(key) == fixed else contradicted).add(key)
    readable = {key for quantity in family.defaults for key in family.spellings[quantity]}
    for key, value in keys.items():
        if key in read or (key.startswith(PER_LAYER) and key.split(".", 2)[-1] in readable):
            continue
        # What is switched off is absent, unless it is something that we take to be there.
        assumed = key in contradicted or (not family.known and _ASSUMED.search(key))
        if (value or (value == 0 and assumed)) and _may_matter(key, value):
            yield key


def _may_matter(key: str, value: Any) -> bool:
    if (
        value == _PLAIN.get(key)
        or _HARMLESS.search(key)
        or _HARMLESS.search(key.rpartition(".")[2])
    ):
        return False
    if isinstance(value, str) and not value.strip().isdecimal():
        return bool(_MATTERS_AS_TEXT.search(key))
    return not isinstance(value, float) or bool(_MATTERS_AS_FRACTION.search(key))


def _shown(key: str, value: Any) -> str:
    return f"{key:.60}" if isinstance(value, list) else f"{key:.60}={value!s:.24}"
