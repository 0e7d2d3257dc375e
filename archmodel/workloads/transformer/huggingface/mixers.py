"""A layer's attention, of any kind, from its config."""

from dataclasses import replace

from archmodel.errors import InputError
from archmodel.workloads.transformer.blocks import Attention, Heads, Indexer, LinearAttention
from archmodel.workloads.transformer.huggingface import layer_kinds as kinds
from archmodel.workloads.transformer.huggingface.config import Config

AS_PLAIN_ATTENTION = "its state-space or linear-attention layers count as plain attention"
_AS_ONE_PASS = (
    "its state-space or linear-attention layers are timed as their projections and one pass "
    "over memory, without the arithmetic of their recurrence"
)
_AS_WINDOW = "its sparse attention is timed as a sliding window of as many keys"


def mixer(config: Config, kind: str) -> Attention | LinearAttention:
    if kind == kinds.LINEAR:
        if linear_kind := config.text("linear_kind"):
            config.caveat(_AS_ONE_PASS)
            return _LINEAR[linear_kind](config)
        config.caveat(AS_PLAIN_ATTENTION)
    block = attention(config)
    if kind == kinds.CHUNKED:
        return replace(block, chunk=config.number("chunk"))
    if kind == kinds.INDEXED and config.number("selected"):
        return _indexed(config, block)
    window = max(config.number("window", least=-1), 0) if config.flag("uses_window") else 0
    if kind in (kinds.LIGHTLY_COMPRESSED, kinds.HEAVILY_COMPRESSED):
        return _compressed(config, replace(block, window=window), kind == kinds.LIGHTLY_COMPRESSED)
    return replace(block, window=window) if kind == kinds.SLIDING else block


def attention(config: Config) -> Attention:
    """Over the whole sequence."""
    kv_rank = config.number("kv_rank")
    block = Attention(
        heads_of(config),
        causal=config.flag("causal") and config.text("bidirectional") not in ("true", "all"),
        query_rank=config.number("query_rank"),
        kv_rank=kv_rank,
        rotary_size=config.number("rotary_size") if kv_rank else 0,
        output_rank=config.number("output_rank"),
        output_groups=config.size("output_groups") if config.number("output_rank") else 0,
        gated=config.flag("output_gate"),
        values_are_keys=config.flag("values_are_keys"),
        reuses_cache=reuses_cache(config),
    )
    return replace(block, vectors=_attention_vectors(config, block))


def reuses_cache(config: Config) -> bool:
    sharing = config.number("cache_sharing_layers")
    return bool(sharing) and 0 < config.size("layers") - sharing <= (config.layer or 0)


def heads_of(config: Config) -> Heads:
    hidden, count = config.size("hidden"), config.size("heads")
    if config.number("kv_rank"):
        key_size = config.size("plain_key_size") + config.number("rotary_size")
        return Heads(count, count, key_size, config.size("value_size"))
    kv = 1 if config.flag("one_kv_head") else config.number("kv_heads", least=1) or count
    if count % kv:
        raise InputError(f"{kv} key-value heads do not divide {count} attention heads")
    size = config.number("head_size", least=1)
    if not size and hidden % count and (hidden < count or not config.flag("rounds_head_size")):
        raise InputError(f"{count} heads do not divide the hidden size, {hidden}; give head_dim")
    size = size or hidden // count
    return Heads(count, kv, size, config.number("value_size", least=1) or size)


def _attention_vectors(config: Config, block: Attention) -> int:
    hidden, heads = config.size("hidden"), block.heads
    outputs = {each.name: each.outputs for each in block.projections(hidden, 1)}
    vectors = block.query_rank + block.kv_rank  # their norms
    if block.output_rank:
        vectors += heads.key_size  # of the one key's norm
    elif config.flag("qkv_bias") or config.flag("bias"):
        vectors += outputs.get("latent", outputs["ip"])
    if config.flag("output_bias") or config.flag("bias"):
        vectors += hidden
    keys = 0 if block.reuses_cache else heads.kv
    if config.flag("head_norms"):
        vectors += (1 + bool(keys)) * heads.key_size * (1 + config.flag("norm_bias"))
    if config.flag("wide_norms"):
        vectors += (heads.query + keys) * heads.key_size
    return vectors + heads.query * config.flag("sinks")


def _indexed(config: Config, block: Attention) -> Attention:
    config.caveat(_AS_WINDOW)
    block_tokens = config.number("selected_block")
    block = replace(block, selected=config.size("selected") * (block_tokens or 1))
    if not _has_indexer(config):
        return block
    heads, size, pool = (
        config.size("index_heads"),
        config.size("index_size"),
        config.number("index_pool"),
    )
    # A key, a weight for each head unless whole blocks are selected, and a gate for pooled keys.
    outputs = size + (0 if block_tokens else heads) + (size if pool else 0)
    vectors = block.vectors + (2 + pool) * size
    return replace(block, indexer=Indexer(heads, size, outputs), vectors=vectors)


def _has_indexer(config: Config) -> bool:
    if (kind := config.entry("indexer_types", spelt=True)) is not None:
        return str(kind).lower() not in ("shared", "s")
    past = (config.layer or 0) - config.number("indexer_offset") + 1
    return max(past, 0) % (config.number("indexer_period") or 1) == 0


def _compressed(config: Config, block: Attention, lightly: bool) -> Attention:
    """Each token gives a key and a gate. Light compression overlaps, which takes two of each."""
    config.caveat(_AS_WINDOW)
    rate = config.size("light_compression" if lightly else "heavy_compression")
    copies, size = 1 + lightly, block.heads.key_size
    per_feature = rate * copies + 1  # a bias for each position, and a norm
    vectors = block.vectors + per_feature * size
    block = replace(block, compression=rate, compressor_outputs=2 * copies * size, vectors=vectors)
    if not lightly:
        return block
    heads, size = config.size("index_heads"), config.size("index_size")
    return replace(
        block,
        selected=config.size("selected"),
        indexer=Indexer(heads, size, 2 * copies * size + heads),
        vectors=vectors + per_feature * size,
    )


def _grouped_heads(config: Config) -> tuple[Heads, int]:
    """The heads, and the features of their queries, keys and values, which are convolved."""
    names = ("heads", "groups", "key_size", "value_size")
    heads = Heads(*(config.size(f"linear_{name}") for name in names))
    return heads, 2 * heads.kv * heads.key_size + heads.query * heads.value_size


def _mamba2(config: Config) -> LinearAttention:
    heads, features = _grouped_heads(config)
    values = heads.query * heads.value_size
    convolution = features * (config.size("convolution") + config.flag("convolution_bias"))
    biases = features + values + heads.query + config.size("hidden")
    vectors = convolution + 3 * heads.query + values + biases * config.flag("linear_bias")
    return LinearAttention(heads, scalars=1, vectors=vectors)


def _gated_delta(config: Config) -> LinearAttention:
    heads, features = _grouped_heads(config)
    vectors = features * config.size("convolution") + 2 * heads.query + heads.value_size
    return LinearAttention(heads, scalars=2, vectors=vectors)


def _kimi_delta(config: Config) -> LinearAttention:
    count, size = config.size("linear_heads"), config.size("linear_value_size")
    return LinearAttention(
        Heads(count, count, size, size),
        scalars=1,
        decay_rank=size,
        gate_rank=0 if config.flag("full_rank_gate") else size,
        vectors=count * size * (3 * config.size("convolution") + 1) + count + size,
    )


def _lightning(config: Config) -> LinearAttention:
    heads = heads_of(config)
    return LinearAttention(heads._replace(kv=heads.query), vectors=heads.query * heads.value_size)


_LINEAR = {
    "mamba 2": _mamba2,
    "gated delta": _gated_delta,
    "kimi delta": _kimi_delta,
    "lightning": _lightning,
}
