"""A whole transformer: its layers, its parameters, and the models that T3 evaluates."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeVar

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_GPUS, check_range
from archmodel.workloads.transformer.blocks import (
    Attention,
    Block,
    Experts,
    Heads,
    LinearAttention,
    Mlp,
    Projection,
)

Layer = tuple[Block, ...]
Kind = TypeVar("Kind", bound=Block)


@dataclass(frozen=True)
class Transformer:
    name: str
    hidden: int
    layers: tuple[Layer, ...]  # an encoder's come before its decoder's
    family: str = ""
    streams: int = 1  # of the residual; with more than one, a projection mixes them at each block
    head: Projection | None = None  # to the whole vocabulary
    outer: tuple[Projection, ...] = ()  # the other projections outside the layers
    tables: int = 0  # the remaining parameters: embeddings that the head does not share, and norms
    dtype: str = "fp16"
    quantized: bool = False  # the config stores its weights in a narrower type than `dtype`
    sequence: int = 1024  # tokens, by default
    batch: int = 2
    paper_gpus: tuple[int, ...] = ()  # the splits that T3 evaluates
    caveats: tuple[str, ...] = ()  # what was guessed or left unread, and what is not modelled

    @property
    def tokens(self) -> int:
        return self.sequence * self.batch

    @property
    def blocks(self) -> Counter[Block]:
        return Counter(block for layer in self.layers for block in layer)

    @property
    def mixing(self) -> Projection:
        """Gives the weights with which a block reads, writes and permutes the streams."""
        return Projection("mixing", self.streams * self.hidden, (2 + self.streams) * self.streams)

    @property
    def parameters(self) -> int:
        inner = sum(n * block.parameters(self.hidden) for block, n in self.blocks.items())
        mixing = self.blocks.total() * self.mixing.weights if self.streams > 1 else 0
        outer = sum(each.weights for each in (self.head, *self.outer) if each)
        return inner + mixing + outer + self.tables

    @property
    def active_parameters(self) -> int:
        """All but those of the experts that a token does not visit."""
        return self.parameters - sum(
            n * (block.parameters(self.hidden) - block.active_parameters(self.hidden))
            for block, n in self.blocks.items()
        )

    def commonest(self, kind: type[Kind]) -> Kind | None:
        """Of the layers' own blocks; a side branch does not count."""
        ranked = (block for block, _ in self.blocks.most_common() if getattr(block, "sliced", True))
        return next((block for block in ranked if isinstance(block, kind)), None)

    def check_split(self, gpus: int) -> None:
        check_range("gpus", gpus, 1, MAX_GPUS)
        if what := self._undivided(gpus):
            ways = ", ".join(str(p) for p in range(1, MAX_GPUS + 1) if not self._undivided(p))
            raise InputError(
                f"{self.name}: its {what} do not divide among {gpus} GPUs, and one cannot be "
                f"split; use {ways}"
            )

    def _undivided(self, gpus: int) -> str | None:
        for block in self.blocks:
            if isinstance(block, Attention) and not block.splits_heads:
                kind = "attention"
                repeatable = {"key-value heads": block.heads.kv, "groups": block.output_groups}
            elif isinstance(block, LinearAttention):
                kind, repeatable = "linear-attention", {"groups of heads": block.heads.kv}
            else:
                continue
            if block.heads.query % gpus:
                return f"{block.heads.query} {kind} heads"
            for what, count in repeatable.items():
                if count % gpus and gpus % count:
                    return f"{count} {what}"
        return None


def describe(model: Transformer) -> str:
    """The model in one line. Where layers differ, it gives the commonest block of each kind."""
    facts = [f"{_rounded(model.parameters)} parameters"]
    facts[0] += f" ({_rounded(model.active_parameters)} active)"
    facts += [f"{len(model.layers)} layers", f"hidden {model.hidden}"]
    kinds = (Attention, LinearAttention, Mlp, Experts)
    facts += [describe_block(block) for kind in kinds if (block := model.commonest(kind))]
    return f"{model.name}: {', '.join(facts)}"


def describe_block(block: Block) -> str:
    if isinstance(block, Mlp):
        return f"{block.owner} {'gated ' * block.gated}FFN {block.ffn}".strip()
    if isinstance(block, Experts):
        shared = f", {describe_block(block.shared)}" if block.shared else ""
        return f"{block.active} of {block.total} experts with FFN {block.expert.ffn}{shared}"
    if isinstance(block, LinearAttention):
        return f"{block.heads.query} linear-attention heads of {block.heads.value_size}"
    assert isinstance(block, Attention)
    count, kv, key_size, value_size = block.heads
    sizes = f"{key_size}/{value_size}" if key_size != value_size else key_size
    facts: dict[str, Any] = {
        f"{count} {'cross-attention ' * block.cross}heads of {sizes}": True,
        f"{kv} key-value heads": not block.kv_rank,
        f"latent rank {block.kv_rank}": block.kv_rank,
        "an earlier layer's cache": block.reuses_cache,
        f"window {block.window}": block.window,
        f"chunks of {block.chunk}": block.chunk,
        f"keys compressed {block.compression} times": block.compression,
        f"{block.selected} keys selected": block.selected,
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)


def _rounded(count: int) -> str:
    for letter, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if count >= unit:
            return f"{count / unit:.4g}{letter}"
    return f"{count:,}"


def paper_model(
    name: str, hidden: int, layers: int, heads: int, gpus: tuple[int, ...], **sizes: Any
) -> Transformer:
    """T3 slices the hidden size whatever the head count (T-NLG's 28 heads, 8 ways)."""
    size = hidden // heads
    layer = Attention(Heads(heads, heads, size, size), splits_heads=True), Mlp(4 * hidden)
    return Transformer(name, hidden, (layer,) * layers, paper_gpus=gpus, **sizes)


# As T3 (Pati et al., ASPLOS 2024) evaluates them. Head counts, batches and Mega-GPT-2's layers
# are assumed.
PAPER_MODELS = {
    model.name: model
    for model in (
        paper_model("mega-gpt-2", 3072, 74, heads=32, gpus=(8, 16), batch=16),
        paper_model("t-nlg", 4256, 78, heads=28, gpus=(8, 16), batch=8),
        paper_model("gpt-3", 12288, 96, heads=96, gpus=(32,), batch=2),
        paper_model("palm", 18432, 118, heads=48, gpus=(32,), batch=2),
        paper_model("mt-nlg", 20480, 105, heads=128, gpus=(32,), batch=2),
    )
}
