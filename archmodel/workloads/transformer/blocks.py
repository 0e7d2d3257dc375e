"""The blocks that a transformer's layers are made of, and the weights that one GPU holds of each.

A block is a norm, some projections, and a sum with the residual stream.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from archmodel.trace.gemm import Gemm
from archmodel.workloads.tables import ceil_div

INPUT, ENCODED = "input", "encoded"  # the block's own input, and an encoder's output
STATE_BYTES = 4  # of a number in a linear attention's state


class Projection(NamedTuple):
    """One GPU's weights: `copies` matrices of `outputs` rows of `inputs`, as PyTorch has them."""

    name: str
    inputs: int
    outputs: int
    copies: int = 1

    @property
    def weights(self) -> int:
        return self.copies * self.inputs * self.outputs

    def forward(self, tokens: int) -> Gemm:
        return Gemm(tokens, self.outputs, self.inputs, batch=self.copies)

    def input_gradient(self, tokens: int) -> Gemm:
        return Gemm(tokens, self.inputs, self.outputs, b_layout="row", batch=self.copies)

    def weight_gradient(self, tokens: int) -> Gemm:
        m, n = self.outputs, self.inputs
        return Gemm(m, n, tokens, a_layout="column", b_layout="row", batch=self.copies)


class Heads(NamedTuple):
    """Attention heads: all of a block's, or one GPU's."""

    query: int
    kv: int
    key_size: int  # of a query or a key
    value_size: int

    def on(self, gpus: int) -> "Heads":
        """Where key-value heads are too few, GPUs repeat them."""
        return self._replace(query=self.query // gpus, kv=ceil_div(self.kv, gpus))


class Cache(NamedTuple):
    """The heads with which one GPU attends to its key-value cache."""

    heads: Heads
    values_in_keys: bool = False  # a value is the first part of its key, and is not stored again

    @property
    def head_numbers(self) -> int:
        return self.heads.key_size + (0 if self.values_in_keys else self.heads.value_size)

    @property
    def token_numbers(self) -> int:
        return self.heads.kv * self.head_numbers


class Indexer(NamedTuple):
    """Small heads that score every key, so that sparse attention can select the best."""

    heads: int
    key_size: int
    outputs: int  # numbers that it projects from a token: its key, and any weights and gates


class Inputs(NamedTuple):
    """A projection on the way to attention, and what its output consists of."""

    name: str
    source: str  # INPUT, ENCODED, or one of an earlier projection's `widths`
    widths: dict[str, int]
    sliced: bool = True


@dataclass(frozen=True, kw_only=True)
class Block:
    norms: int = 1  # the first comes before the block, and any other after it
    vectors: int = 0  # parameters that no GEMM reads: the norms' scales, biases, convolutions

    def projections(self, hidden: int, gpus: int) -> list[Projection]:
        """What each of `gpus` GPUs holds under tensor parallelism."""
        raise NotImplementedError

    def parameters(self, hidden: int) -> int:
        return self.vectors + sum(each.weights for each in self.projections(hidden, 1))

    def active_parameters(self, hidden: int) -> int:
        """Those that one token meets."""
        return self.parameters(hidden)

    def cached_bytes(self, gpus: int, tokens: int, item_bytes: int) -> int:
        """What each of `gpus` GPUs keeps of a sequence of `tokens`, to decode the next one."""
        return 0


@dataclass(frozen=True)
class Attention(Block):
    heads: Heads
    causal: bool = True
    cross: bool = False  # keys and values come from an encoder
    window: int = 0  # a query sees only this many tokens next to it; 0 for all
    chunk: int = 0  # or only those of its own chunk of this many tokens
    query_rank: int = 0  # queries pass through a projection this narrow
    kv_rank: int = 0  # latent attention: so do keys and values, and only that is cached
    rotary_size: int = 0  # with `kv_rank`: the part of a key that all heads share
    output_rank: int = 0  # each of `output_groups` groups of heads is narrowed to this
    output_groups: int = 0
    gated: bool = False  # a projection of the input scales the heads' output
    values_are_keys: bool = False
    reuses_cache: bool = False  # it has no keys and values of its own, but an earlier layer's
    compression: int = 0  # beyond its window, a query sees one key for this many tokens
    compressor_outputs: int = 0  # numbers projected from a token to make those keys
    selected: int = 0  # sparse attention: beyond its window, a query sees only this many keys
    indexer: Indexer | None = None  # what selects them, unless an earlier layer's choice is used
    splits_heads: bool = False  # the hidden size is sliced, whatever the count of heads

    def heads_on(self, gpus: int) -> Heads:
        if not self.splits_heads:
            return self.heads.on(gpus)
        count = ceil_div(self.heads.query, gpus)
        size = ceil_div(self.heads.query * self.heads.key_size, gpus * count)
        return Heads(count, count, size, size)

    def reach(self, sequence: int) -> int:
        """The most keys that one query sees."""
        if not (self.compression or self.selected):
            return min(self.window or self.chunk or sequence, sequence)
        far = sequence // (self.compression or 1)
        return min(self.window + min(self.selected or far, far), sequence)

    def cache_on(self, gpus: int) -> Cache:
        """All heads share a latent, so tensor parallelism repeats it on every GPU."""
        heads = self.heads_on(gpus)
        if self.kv_rank:
            heads = Heads(heads.query, 1, self.kv_rank + self.rotary_size, self.kv_rank)
        return Cache(heads, values_in_keys=bool(self.kv_rank or self.values_are_keys))

    def cached_bytes(self, gpus: int, tokens: int, item_bytes: int) -> int:
        kept = replace(self, selected=tokens if self.selected else 0).reach(tokens)
        numbers = 0 if self.reuses_cache else kept * self.cache_on(gpus).token_numbers
        if self.indexer:
            numbers += tokens // (self.compression or 1) * self.indexer.key_size
        return numbers * item_bytes

    def inputs(self, gpus: int) -> list[Inputs]:
        """In order. `ip` makes the queries, and whatever else is sliced and has the same source."""
        heads = self.heads_on(gpus)
        own = 0 if self.reuses_cache else heads.kv
        queries = {"queries": heads.query * heads.key_size}
        kv = {"keys": own * (heads.key_size - self.rotary_size)}
        kv["values"] = 0 if self.values_are_keys else own * heads.value_size
        gate = {"gate": heads.query * heads.value_size * self.gated}
        ranks = {"query rank": self.query_rank, "kv rank": self.kv_rank, "rotary": self.rotary_size}
        listed = [Inputs("ip", INPUT, queries | kv | gate)]
        if self.query_rank or self.kv_rank or self.cross:
            listed = [
                Inputs("latent", INPUT, ranks, sliced=False),
                Inputs("ip", "query rank" if self.query_rank else INPUT, queries),
                Inputs("kv", "kv rank" if self.kv_rank else ENCODED if self.cross else INPUT, kv),
                Inputs("gate", INPUT, gate),
            ]
        return [
            each._replace(widths={name: width for name, width in each.widths.items() if width})
            for each in listed
            if any(each.widths.values())
        ]

    def projections(self, hidden: int, gpus: int) -> list[Projection]:
        heads = self.heads_on(gpus)
        outputs, widths = heads.query * heads.value_size, {INPUT: hidden, ENCODED: hidden}
        listed = []
        for each in self.inputs(gpus):
            listed.append(Projection(each.name, widths[each.source], sum(each.widths.values())))
            widths |= each.widths
        listed.append(Projection("compressor", hidden, self.compressor_outputs))
        if self.indexer:
            count, size, projected = self.indexer
            listed.append(Projection("index keys", hidden, projected))
            listed.append(Projection("index queries", self.query_rank or hidden, count * size))
        if self.output_rank:
            groups = ceil_div(self.output_groups, gpus)
            listed.append(Projection("op groups", outputs // groups, self.output_rank, groups))
            outputs = groups * self.output_rank
        return [each for each in (*listed, Projection("op", outputs, hidden)) if each.weights]


@dataclass(frozen=True)
class LinearAttention(Block):
    """A state-space or linear-attention block. It keeps a state of fixed size, and no cache."""

    heads: Heads  # `query` counts values and states, and `kv` the heads of queries and keys
    scalars: int = 0  # that each head projects from a token: step sizes and decays
    decay_rank: int = 0  # a decay for each feature passes through a projection this narrow
    gate_rank: int = 0  # so does the output's gate; at 0 it is a part of `linear ip`

    def cached_bytes(self, gpus: int, tokens: int, item_bytes: int) -> int:
        heads = self.heads.on(gpus)
        return heads.query * heads.key_size * heads.value_size * STATE_BYTES

    def projections(self, hidden: int, gpus: int) -> list[Projection]:
        heads = self.heads.on(gpus)
        values = heads.query * heads.value_size
        inputs = 2 * heads.kv * heads.key_size + values + heads.query * self.scalars
        listed = [
            Projection("linear ip", hidden, inputs + (0 if self.gate_rank else values)),
            Projection("linear latent", hidden, self.decay_rank + self.gate_rank),
            Projection("linear decay", self.decay_rank, heads.query * heads.key_size),
            Projection("linear gate", self.gate_rank, values),
            Projection("linear op", values, hidden),
        ]
        return [each for each in listed if each.weights]


@dataclass(frozen=True)
class Mlp(Block):
    ffn: int
    gated: bool = False  # the first projection is twice as wide, as with SwiGLU
    owner: str = ""  # names an MLP that is not the layer's own
    sliced: bool = True  # a narrow side branch is repeated on every GPU instead

    def projections(self, hidden: int, gpus: int) -> list[Projection]:
        width = ceil_div(self.ffn, gpus if self.sliced else 1)
        return [
            Projection(f"{self.owner} fc1".strip(), hidden, width * (2 if self.gated else 1)),
            Projection(f"{self.owner} fc2".strip(), width, hidden),
        ]


@dataclass(frozen=True)
class Experts(Block):
    """A mixture of experts. Under tensor parallelism every GPU holds a slice of each."""

    total: int
    active: int  # that the router picks for each token
    expert: Mlp  # one of them; its `vectors` are one expert's
    shared: Mlp | None = None  # the experts that every token visits, as one
    shared_gate: bool = False  # a projection to one number scales the shared experts
    latent_size: int = 0  # tokens are narrowed to this on their way to the routed experts
    groups: int = 1  # a token's experts lie in `active_groups` of so many equal groups
    active_groups: int = 1
    empty: int = 0  # further choices of the router, which pass a token on unchanged
    holders: int = 1  # GPUs that the experts are divided among, each holding its own whole

    def visits(self, tokens: int) -> int:
        """To experts that have weights, if the router picks evenly."""
        return ceil_div(tokens * self.active * self.total, self.total + self.empty)

    def projections(self, hidden: int, gpus: int) -> list[Projection]:
        routed = self.expert.projections(self.latent_size or hidden, gpus)
        listed = [
            Projection("router", hidden, self.total + self.empty),
            Projection("expert down", hidden, self.latent_size),
            *(each._replace(copies=self.total // self.holders) for each in routed),
            Projection("expert up", self.latent_size, hidden),
            *(self.shared.projections(hidden, gpus) if self.shared else ()),
            Projection("shared gate", hidden, int(self.shared_gate)),
        ]
        return [each for each in listed if each.weights]

    def parameters(self, hidden: int) -> int:
        shared_vectors = self.shared.vectors if self.shared else 0
        return super().parameters(hidden) + self.total * self.expert.vectors + shared_vectors

    def active_parameters(self, hidden: int) -> int:
        idle = self.total - self.visits(1)
        return self.parameters(hidden) - idle * self.expert.parameters(self.latent_size or hidden)
