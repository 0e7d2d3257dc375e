"""Which kind of attention a layer has, and whether it has experts."""

from archmodel.errors import InputError
from archmodel.workloads.transformer.huggingface.config import Config, whole

FULL, SLIDING, CHUNKED, LINEAR, INDEXED = "full", "sliding", "chunked", "linear", "indexed"
LIGHTLY_COMPRESSED, HEAVILY_COMPRESSED = "compressed_sparse", "heavily_compressed"
MLP, EXPERTS = "mlp", "moe"  # where a layer is a single block
_SPELLINGS = {
    FULL: ("attention", "global", "*"),
    SLIDING: ("local",),
    CHUNKED: (),
    LINEAR: ("mamba", "m"),
    INDEXED: ("deepseek_sparse", "minimax_m3_sparse"),
    LIGHTLY_COMPRESSED: (),
    HEAVILY_COMPRESSED: (),
    MLP: ("-",),
    EXPERTS: ("e",),
}
_KINDS = {name: kind for kind, names in _SPELLINGS.items() for name in (kind, *names)}
_HAS_EXPERTS = {"dense": False, "0": False, "false": False, "sparse": True, "1": True, "true": True}


def kind_of(config: Config) -> str:
    """Of the config's layer."""
    assert config.layer is not None
    if (named := config.entry("layer_types", spelt=True)) is not None:
        name = str(named).strip().lower().removesuffix("_attention")
        if name in _KINDS and (_KINDS[name] not in (MLP, EXPERTS) or config.flag("single_blocks")):
            return _KINDS[name]
        if config.family.known:
            raise InputError(f"{config.key_of('layer_types')}: {named!r:.40} is no kind of layer")
        config.caveat(f"its layers of the kind {named!r:.40} count as plain attention")
        return FULL
    return FULL if _is_full(config, config.layer) else config.text("usual")


def _is_full(config: Config, index: int) -> bool:
    if config.entry("usual_layers") is not None:
        return not config.flag("usual_layers")
    if config.entry("full_layers") is not None:
        return config.flag("full_layers")
    if (numbers := config.indices("numbered_full_layers")) is not None:
        return index + 1 in numbers
    if index < config.number("first_windowed_layer") or (
        config.flag("first_is_full") and not index
    ):
        return True
    if isinstance(pattern := config.value("full_period"), str) and pattern.isalpha():
        return pattern[index % len(pattern)] in "Gg"  # such as LLLG, for local and global
    period = config.number("full_period")
    return bool(period) and (index + (not config.flag("period_starts_full"))) % period == 0


def has_experts(config: Config) -> bool:
    index = config.layer
    assert index is not None
    if not config.flag("uses_experts") or config.number("experts") < 2 - config.family.known:
        return False
    period = 1
    if (kind := config.entry("mlp_types")) is not None:
        name = config.key_of("mlp_types") or "mlp_layer_types"
        if not isinstance(config.value("mlp_types"), list):
            period = whole(name, kind, least=1)
        elif (sparse := _HAS_EXPERTS.get(str(kind).strip().lower())) is None:
            raise InputError(f"{name}: {kind!r:.40} is neither dense nor sparse")
        else:
            return sparse
    if (listed := config.indices("expert_layers")) is not None:
        return index in listed
    last = config.number("last_expert_layer", least=-1)
    return (
        config.number("first_expert_layer") <= index <= (index if last < 0 else last)
        and index % period == 0
        and (index + 1) % (config.number("expert_period", least=1) or 1) == 0
        and index not in (config.indices("dense_layers") or ())
    )
