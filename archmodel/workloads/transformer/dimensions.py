"""A transformer's dimensions, and the share of them that one GPU holds."""

from dataclasses import dataclass
from typing import NamedTuple

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_GPUS, check_range
from archmodel.workloads.tables import ceil_div


class Experts(NamedTuple):
    """A mixture of experts in place of the MLP."""

    total: int
    active: int  # for each token
    ffn: int  # of one expert
    shared_ffn: int = 0  # of the experts that every token visits, together
    dense_layers: int = 0  # layers that keep a plain MLP


class Latent(NamedTuple):
    """Multi-head latent attention: queries, keys and values pass through narrow projections."""

    query_rank: int  # 0 if queries come straight from the hidden state
    kv_rank: int
    rotary_size: int  # the part of a key that all heads share


class Heads(NamedTuple):
    """One GPU's attention heads."""

    query: int
    kv: int
    key_size: int
    value_size: int


@dataclass(frozen=True)
class Transformer:
    name: str
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int  # of a value
    ffn: int
    gated: bool = False  # the MLP's first projection is twice as wide, as with SwiGLU
    key_size: int = 0  # of a query or key, if not `head_size`
    experts: Experts | None = None
    latent: Latent | None = None
    causal: bool = True
    decoder_layers: int = 0  # with cross-attention, after `layers` of an encoder
    vocabulary: int = 0  # 0 leaves the output head out
    dtype: str = "fp16"
    quantized: bool = False  # the config stores its weights in a narrower type than `dtype`
    sequence: int = 1024  # tokens, by default
    batch: int = 2
    paper_gpus: tuple[int, ...] = ()  # the splits that T3 evaluates

    @property
    def tokens(self) -> int:
        return self.sequence * self.batch

    def heads_on(self, gpus: int) -> Heads:
        """The heads of one of `gpus` GPUs. Where key-value heads are too few, GPUs repeat them."""
        check_range("gpus", gpus, 1, MAX_GPUS)
        if self.paper_gpus:
            # T3 slices the hidden size whatever the head count (T-NLG's 28 heads, 8 ways).
            count = ceil_div(self.heads, gpus)
            size = ceil_div(self.hidden, gpus * count)
            return Heads(count, count, size, size)
        if not self._splits(gpus):
            what = f"{self.heads} attention" if self.heads % gpus else f"{self.kv_heads} key-value"
            ways = ", ".join(str(p) for p in range(1, MAX_GPUS + 1) if self._splits(p))
            raise InputError(
                f"{self.name}: its {what} heads do not divide among {gpus} GPUs, and a head "
                f"cannot be split; use {ways}"
            )
        key_size = self.key_size or self.head_size
        return Heads(self.heads // gpus, ceil_div(self.kv_heads, gpus), key_size, self.head_size)

    def _splits(self, gpus: int) -> bool:
        return self.heads % gpus == 0 and 0 in (self.kv_heads % gpus, gpus % self.kv_heads)


def _paper_model(
    name: str, hidden: int, layers: int, heads: int, batch: int, gpus: tuple[int, ...]
) -> Transformer:
    return Transformer(
        name,
        hidden,
        layers,
        heads,
        heads,
        hidden // heads,
        4 * hidden,
        batch=batch,
        paper_gpus=gpus,
    )


# As T3 (Pati et al., ASPLOS 2024) evaluates them. Head counts, batches and Mega-GPT-2's layers
# are assumed.
PAPER_MODELS = {
    model.name: model
    for model in (
        _paper_model("mega-gpt-2", 3072, 74, heads=32, batch=16, gpus=(8, 16)),
        _paper_model("t-nlg", 4256, 78, heads=28, batch=8, gpus=(8, 16)),
        _paper_model("gpt-3", 12288, 96, heads=96, batch=2, gpus=(32,)),
        _paper_model("palm", 18432, 118, heads=48, batch=2, gpus=(32,)),
        _paper_model("mt-nlg", 20480, 105, heads=128, batch=2, gpus=(32,)),
    )
}
