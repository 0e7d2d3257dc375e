"""A model's layers, from its config."""

from dataclasses import replace

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_DIMENSION, check_range
from archmodel.workloads.transformer.blocks import Block, Experts, Mlp
from archmodel.workloads.transformer.dimensions import Layer
from archmodel.workloads.transformer.huggingface import layer_kinds as kinds
from archmodel.workloads.transformer.huggingface.config import Config
from archmodel.workloads.transformer.huggingface.mixers import attention, mixer
from archmodel.workloads.transformer.huggingface.rules import apply_rules

MAX_LAYERS = 1024


def layers_of(config: Config) -> tuple[Layer, ...]:
    if not config.flag("encoder_decoder"):
        return _stack(config, _count(config))
    count = _count(config)
    own = {name: config.number(f"decoder_{name}", least=1) for name in ("heads", "ffn")}
    decoder = config.having(causal=True, cross=True, **{k: v for k, v in own.items() if v})
    decoder_layers = config.number("decoder_layers", least=1) or count
    return _stack(config.having(causal=False), count) + _stack(decoder, decoder_layers)


def norm_vectors(config: Config) -> int:
    """The parameters of a norm, for each feature."""
    return config.flag("norm_scale") * (1 + config.flag("norm_bias"))


def _count(config: Config) -> int:
    listed, stated = config.value("layer_types"), config.number("layers", least=1)
    if not (isinstance(listed, list | str) and listed):
        return config.size("layers")
    if config.flag("single_blocks") and stated not in (0, len(listed)):
        config.caveat(f"its list of layers has {len(listed)}, which counts, and not {stated}")
        return len(listed)
    return stated or len(listed)


def _stack(config: Config, count: int) -> tuple[Layer, ...]:
    check_range("the count of layers", count, 1, MAX_LAYERS)
    return tuple(_layer(apply_rules(config.of_layer(index))) for index in range(count))


def _layer(config: Config) -> Layer:
    kind, norms = kinds.kind_of(config), config.number("block_norms")
    if config.flag("single_blocks"):
        build = {kinds.MLP: _mlp, kinds.EXPERTS: _experts}.get(kind)
        return (_normed(config, build(config) if build else mixer(config, kind), norms),)
    mixers = [] if config.flag("skips_attention") else [mixer(config, kind)]
    if config.flag("cross"):
        mixers.append(replace(attention(config), causal=False, cross=True))
    sparse = kinds.has_experts(config)
    mlps: list[Block] = [_experts(config)] if sparse else []
    if not config.flag("skips_mlp") and (not sparse or config.flag("experts_beside_mlp")):
        mlps.insert(0, _mlp(config))
    mlp_norms = 0 if config.flag("parallel") else norms
    blocks = [_normed(config, each, norms) for each in mixers]
    blocks += [_normed(config, each, mlp_norms) for each in mlps]
    if config.flag("twin_layers"):  # two plain layers, and one mixture beside them both
        plain = blocks[0], _normed(config, _mlp(config), norms)
        blocks = [*plain, *(_normed(config, each, 0) for each in mlps if sparse), *plain]
    for owner, quantity in (("laurel", "laurel_rank"), ("layer input", "layer_input_size")):
        if width := config.number(quantity):
            blocks.append(_normed(config, Mlp(width, owner=owner, sliced=False), 1))
    return tuple(blocks)


def _normed(config: Config, block: Block, norms: int) -> Block:
    vectors = block.vectors + norms * norm_vectors(config) * config.size("hidden")
    return replace(block, norms=norms, vectors=vectors)


def _mlp(config: Config) -> Mlp:
    return _biased(config, Mlp(_ffn(config), config.flag("gated")), config.size("hidden"))


def _ffn(config: Config) -> int:
    ffn = config.number("ffn", least=1)
    ffn = ffn or int((config.ratio("expansion") or 4) * config.size("hidden"))
    check_range("the FFN", ffn, 1, MAX_DIMENSION)
    return ffn


def _biased(config: Config, mlp: Mlp, hidden: int, biased: bool | None = None) -> Mlp:
    if biased is None:
        biased = config.flag("mlp_bias") or config.flag("bias")
    return replace(mlp, vectors=biased * sum(each.outputs for each in mlp.projections(hidden, 1)))


def _experts(config: Config) -> Experts:
    total, active, empty = (
        config.size("experts"),
        config.size("active"),
        config.number("empty_experts"),
    )
    if active > total + empty:
        raise InputError(f"a token cannot visit {active} of {total} experts")
    hidden, latent, gated = (
        config.size("hidden"),
        config.number("expert_latent"),
        config.flag("gated"),
    )
    ffn = config.number("expert_ffn", least=1) or _ffn(config)
    expert = Mlp(ffn, gated, "expert")
    shared_ffn = config.number("shared_ffn") or ffn * config.number("shared_experts")
    vectors = (total + empty) * config.flag("router_bias")
    vectors += latent * config.flag("expert_latent_norm")
    if latent and config.flag("mlp_bias"):
        vectors += latent + hidden
    if config.flag("experts_beside_mlp"):  # the router's scales, and a norm of the two blocks' sum
        vectors += total + 2 * hidden
    return Experts(
        total,
        active,
        _biased(config, expert, latent or hidden, config.flag("expert_bias")),
        _biased(config, Mlp(shared_ffn, gated, "shared"), hidden) if shared_ffn else None,
        shared_gate=config.flag("shared_gate"),
        latent_size=latent,
        groups=config.number("expert_groups") or 1,
        active_groups=config.number("active_groups") or 1,
        empty=empty,
        vectors=vectors,
    )
