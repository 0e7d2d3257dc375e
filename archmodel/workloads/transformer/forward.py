"""One GPU's forward pass through a layer, under tensor parallelism."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from archmodel.machine.attention import SOFTMAX_OPS
from archmodel.trace.model import Extent
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.attention import Mask, fused_attention
from archmodel.workloads.transformer.blocks import (
    ENCODED,
    INPUT,
    STATE_BYTES,
    Attention,
    Block,
    Cache,
    Experts,
    Heads,
    LinearAttention,
    Mlp,
    Projection,
)
from archmodel.workloads.transformer.decoding import attend_to_cache
from archmodel.workloads.transformer.dimensions import Layer, Transformer
from archmodel.workloads.transformer.tape import ATTENTION, Tape, Tensor

Weights = dict[str, Projection]
# Vector operations for each element. An exponential or a division counts as four.
NORM_OPS, ROTARY_OPS, ACTIVATION_OPS, STATE_OPS = 3, 2, 12, 4


@dataclass(frozen=True)
class Forward:
    model: Transformer
    tape: Tape
    training: bool
    fused: bool = True
    context: int | None = None  # in a decode step, the tokens that each sequence has in the cache

    def layer(self, layer: Layer) -> None:
        model, tape = self.model, self.tape
        numbers = model.tokens * model.hidden
        normed = residual = tape.tensor(model.streams * numbers)
        residual.divided, gather = tape.sequence_parallel, cache(tape.gather)
        for block in layer:
            mixing = [tape.project(model.mixing, residual)] if model.streams > 1 else []
            if block.norms:  # a block without one has the same input as the block before it
                normed = tape.stream(
                    "norm", [residual, *mixing], numbers, saved=[residual], ops=NORM_OPS
                )
            output = self._block(block, gather(normed) if getattr(block, "sliced", 1) else normed)
            for _ in range(block.norms - 1):
                output = tape.stream("output norm", [output], saved=[output], ops=NORM_OPS)
            if mixing:
                residual = tape.stream("residual", [residual, output, *mixing], saved=[residual])
            else:
                residual = tape.add("residual", residual, output)

    def _block(self, block: Block, source: Tensor) -> Tensor:
        listed = block.projections(self.model.hidden, self.tape.gpus)
        weights = {each.name: each for each in listed}
        if isinstance(block, Attention):
            return self._attention(block, weights, source)
        if isinstance(block, LinearAttention):
            return self._linear_attention(block, weights, source)
        if isinstance(block, Experts):
            return self._experts(block, weights, source)
        assert isinstance(block, Mlp)
        fc1, fc2 = listed
        source = self.tape.enter(source) if block.sliced else source
        return self._mlp(block, fc1, fc2, source, reduce=block.sliced)

    def _mlp(
        self, mlp: Mlp, fc1: Projection, fc2: Projection, source: Tensor, reduce: bool = False
    ) -> Tensor:
        wide = self.tape.project(fc1, source)
        name, numbers = f"{mlp.owner} activation".strip(), wide.numbers // (1 + mlp.gated)
        activated = self.tape.stream(name, [wide], numbers, saved=[wide], ops=ACTIVATION_OPS)
        return self.tape.project(fc2, activated, reduce=reduce)

    def _experts(self, experts: Experts, weights: Weights, source: Tensor) -> Tensor:
        """Tokens spread evenly over the experts, whose sum is reduced once it is complete."""
        tape, visits = self.tape, experts.visits(self.model.tokens)
        busy = min(experts.total, visits)
        fc1, fc2 = (weights[f"expert {name}"]._replace(copies=busy) for name in ("fc1", "fc2"))
        routed = source = tape.enter(source)
        scores = tape.project(weights["router"], source)
        if experts.latent_size:
            routed = tape.project(weights["expert down"], source)
        if experts.holders > 1:  # they run in a chain of their own
            results = tape.record([routed], tape.tensor(routed.numbers), None)
        else:
            copies = tape.stream("dispatch", [routed], busy * ceil_div(visits, busy) * fc1.inputs)
            results = self._mlp(experts.expert, fc1, fc2, copies)
        terms = [results, scores]
        if experts.latent_size:
            narrow = tape.stream("latent combine", terms, routed.numbers, saved=[results])
            terms = [tape.project(weights["expert up"], narrow)]
        saved = terms[:1]
        if shared := experts.shared:
            terms.append(self._mlp(shared, weights["shared fc1"], weights["shared fc2"], source))
        if experts.shared_gate:
            terms.append(tape.project(weights["shared gate"], source))
        name = "expert sum" if experts.holders > 1 else "combine"
        return tape.stream(name, terms, source.numbers, saved=saved, reduce=True)

    def _linear_attention(self, block: Block, weights: Weights, source: Tensor) -> Tensor:
        tape, output = self.tape, weights["linear op"]
        source = tape.enter(source)
        inputs = [tape.project(weights["linear ip"], source)]
        if wide := [weights[name] for name in ("linear decay", "linear gate") if name in weights]:
            latent = tape.project(weights["linear latent"], source)
            parts = tape.split(latent, *(each.inputs for each in wide))
            inputs += map(tape.project, wide, parts)
        numbers = self.model.tokens * output.inputs
        if self.context is not None:
            state = tape.array(self.model.batch * block.cached_bytes(tape.gpus, 1, 1))
            elements = state.size_bytes // STATE_BYTES
            tape.sweep("state update", ATTENTION, elements, [state], [state], ops=STATE_OPS)
        states = tape.stream("recurrence", inputs, numbers, saved=inputs, part=ATTENTION)
        return tape.project(output, states, reduce=True)

    def _attention(self, block: Attention, weights: Weights, source: Tensor) -> Tensor:
        tape, heads = self.tape, block.heads_on(self.tape.gpus)
        made = self._inputs(block, weights, source)
        if "compressor" in weights:
            wide = tape.project(weights["compressor"], source)
            tape.stream("compress", [wide], ceil_div(wide.numbers, block.compression), saved=[wide])
        if block.indexer:
            self._index(block, weights, source, made.get("query rank", source))
        if self.context is None:
            attend = self._fused_scores if self.fused else self._unfused_scores
            context = attend(block, heads, *self._attended(block, made))
        else:
            context = self._cached_scores(block, made["queries"], self.context)
        if gate := made.get("gate"):
            context = tape.stream("output gate", [context, gate], saved=[context, gate])
        if block.output_rank:
            context = tape.project(weights["op groups"], context)
        return tape.project(weights["op"], context, reduce=True)

    def _inputs(self, block: Attention, weights: Weights, source: Tensor) -> dict[str, Tensor]:
        """The queries, keys and values, and whatever else is projected on the way to them."""
        tape, enter = self.tape, cache(self.tape.enter)
        made = {INPUT: source, ENCODED: tape.tensor(source.numbers) if block.cross else source}
        for name, origin, widths, sliced in block.inputs(tape.gpus):
            if name == "kv" and self.context is not None and origin != INPUT:
                continue  # the cache holds the latents, or the encoder's keys and values
            output = tape.project(weights[name], enter(made[origin]) if sliced else made[origin])
            if name == "ip" and self.fused and not block.cross:
                output = tape.stream("rotary and cache", [output], part=ATTENTION, ops=ROTARY_OPS)
            made |= zip(widths, tape.split(output, *widths.values()), strict=True)
        return made

    def _attended(self, block: Attention, made: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        tape, heads = self.tape, block.heads_on(self.tape.gpus)
        numbers = self.model.tokens * heads.kv * heads.key_size
        if block.reuses_cache:
            return made["queries"], tape.tensor(numbers), tape.tensor(numbers)
        keys = made["keys"]
        if block.rotary_size:
            keys = tape.stream("join keys", [keys, made["rotary"]], numbers)
        return made["queries"], keys, made.get("values", keys)

    def _cached_scores(self, block: Attention, queries: Tensor, context: int) -> Tensor:
        """Latent attention absorbs the keys' weights in the queries, the values' in the output."""
        tape, (count, _, key_size, value_size) = self.tape, block.heads_on(self.tape.gpus)
        if block.kv_rank:
            plain, _ = tape.split(queries, key_size - block.rotary_size, block.rotary_size)
            absorb = Projection("absorb keys", key_size - block.rotary_size, block.kv_rank, count)
            queries = tape.project(absorb, plain)
        keys = context % block.chunk + 1 if block.chunk else block.reach(context + 1)
        shape = block.cache_on(tape.gpus), queries, self.model.batch, keys
        output = attend_to_cache(tape, "cached attention", *shape)
        if block.kv_rank:
            return tape.project(
                Projection("absorb values", block.kv_rank, value_size, count), output
            )
        return output

    def _index(self, block: Attention, weights: Weights, source: Tensor, narrow: Tensor) -> None:
        """No gradient passes through a selection. Where every key is selected, none is scored."""
        assert block.indexer
        model, tape, (count, size, _) = self.model, self.tape, block.indexer
        keys = tape.project(weights["index keys"], source, trained=False)
        queries = tape.project(weights["index queries"], narrow, trained=False)
        length = model.sequence if self.context is None else self.context + 1
        scored, heads = length // (block.compression or 1), Heads(count, 1, size, 0)
        if scored > block.selected and self.context is not None:
            attend_to_cache(tape, "index scores", Cache(heads), queries, model.batch, scored)
        elif scored > block.selected:
            shape = heads, model.batch, model.sequence, tape.dtype
            at = queries.extent.address, keys.extent.address, 0, 0
            kernel = fused_attention(
                *shape, mask=Mask(block.causal, window=scored), at=at, machine=tape.machine
            )
            tape.launch("index scores", ATTENTION, kernel)

    def _fused_scores(self, block: Attention, heads: Heads, *inputs: Tensor) -> Tensor:
        model, tape = self.model, self.tape
        shape = heads, model.batch, model.sequence, tape.dtype
        reach = block.reach(model.sequence)
        mask = Mask(block.causal, chunk=reach) if block.chunk else Mask(block.causal, window=reach)
        name = "causal attention" if block.causal else "attention"
        output = tape.tensor(model.tokens * heads.query * heads.value_size)
        at = [tensor.extent.address for tensor in inputs]
        attend = partial(fused_attention, *shape, mask=mask, machine=tape.machine)
        kernel = attend(at=[*at, output.extent.address])
        tape.launch(name, ATTENTION, replace(kernel, output=output.extent))

        def backward(incoming: Extent, targets: Sequence[Extent], _: bool) -> None:
            addresses = [*at, incoming.address, *(target.address for target in targets)]
            tape.launch(f"{name} backward", ATTENTION, attend(backward=True, at=addresses))

        return tape.record(inputs, output, backward)

    def _unfused_scores(self, block: Attention, heads: Heads, *inputs: Tensor) -> Tensor:
        """The whole square of scores passes through memory, masked or not."""
        tape, length, (queries, keys, values) = self.tape, self.model.sequence, inputs
        # In the place of weights, the first product has the keys and the second the values.
        copies = self.model.batch * heads.kv
        first = Projection("scores", heads.key_size, length, copies)
        scores = tape.project(first, queries, weights=keys, part=ATTENTION)
        scores = tape.stream("scale and mask", [scores], part=ATTENTION)
        scores = tape.stream("softmax", [scores], saved=[scores], part=ATTENTION, ops=SOFTMAX_OPS)
        if self.training:
            scores = tape.stream("dropout", [scores], part=ATTENTION)
        second = Projection("context", length, heads.value_size, copies)
        return tape.project(second, scores, weights=values, part=ATTENTION)
