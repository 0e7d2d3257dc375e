"""Every kernel that one GPU runs in a transformer's training step, or for a prompt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from archmodel.trace.model import DTYPE_BYTES, Extent, Gemm, Kernel, Trace
from archmodel.workloads.gemm.kernel import library_kernels
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import ceil_div, place
from archmodel.workloads.transformer.attention import fused_attention
from archmodel.workloads.transformer.dimensions import Experts, Transformer
from archmodel.workloads.transformer.sublayers import (
    Projection,
    attention_projections,
    mlp_projections,
)

if TYPE_CHECKING:
    from archmodel.machine import Machine

PARTS = ("sliced-gemm", "gemm", "attention", "memory-bound", "optimizer")
HEAD_TOKENS = 1024  # the output head and its loss take this many tokens at a time
OPTIMIZER_WEIGHTS = 1 << 23  # that one launch of the optimizer updates, at most
ADAM_STATE_BYTES = (4, 4, 4)  # for each weight: its fp32 copy and two moments
Widths = Sequence[int]


class Launch(NamedTuple):
    """A kernel that runs `launches` times, each with an all-reduce if `trace.gpus` is over 1."""

    name: str
    part: str  # of PARTS
    launches: int
    trace: Trace
    key: str  # equal for operations that cost the same


Launches = Iterator[Launch]


@dataclass(frozen=True)
class Pass:
    """A forward pass over the model's batch; in training, the rest of the step too."""

    model: Transformer
    gpus: int
    machine: "Machine"
    training: bool
    fused: bool = True

    def operations(self) -> Launches:
        model = self.model
        layers = model.layers + model.decoder_layers
        dense_layers = model.experts.dense_layers if model.experts else layers
        blocks = [
            # A decoder's cross-attention has the encoder's shape, the sequences being as long.
            (layers, self._attention(model.causal)),
            (model.decoder_layers, self._attention(causal=True)),
            (dense_layers, self._mlp("", model.ffn, model.tokens)),
            (2 * layers + model.decoder_layers, self._norm_and_residual()),
        ]
        if model.experts:
            blocks.append((layers - dense_layers, self._experts(model.experts)))
        if model.vocabulary:
            blocks.append((1, self._head()))
        for times, block in blocks:
            if times:
                yield from _repeated(block, times)

    def _attention(self, causal: bool) -> Launches:
        model = self.model
        *inputs, output = attention_projections(model, self.gpus)
        for projection in inputs:
            yield from self._projection(projection, model.tokens)
        yield from self._fused_scores(causal) if self.fused else self._unfused_scores()
        yield from self._projection(output, model.tokens)

    def _fused_scores(self, causal: bool) -> Launches:
        model = self.model
        shape = model.heads_on(self.gpus), model.batch, model.sequence, model.dtype
        name = "causal attention" if causal else "attention"
        yield _operation(name, "attention", fused_attention(*shape, causal=causal))
        if self.training:
            kernel = fused_attention(*shape, causal=causal, backward=True)
            yield _operation(f"{name} backward", "attention", kernel)

    def _unfused_scores(self) -> Launches:
        """The whole square of scores passes through memory, masked or not."""
        heads, length = self.model.heads_on(self.gpus), self.model.sequence
        batch = self.model.batch * heads.query
        scores = batch * length * length
        # In the place of weights, the first product has the keys and the second the values.
        keys = Projection("scores", heads.key_size, length)
        values = Projection("context", length, heads.value_size)
        yield from self._products(keys, length, "attention", batch)
        yield from self._elementwise("scale and mask", "attention", scores, [1], [1], saved=[])
        yield from self._elementwise("softmax", "attention", scores, [1], [1], saved=[1])
        if self.training:
            yield from self._elementwise("dropout", "attention", scores, [1], [1], saved=[])
        yield from self._products(values, length, "attention", batch)

    def _mlp(self, owner: str, ffn: int, tokens: int, batch: int = 1) -> Launches:
        """One that has an `owner` is an expert, whose sums are reduced once they are combined."""
        first, second = mlp_projections(self.model, ffn, self.gpus)
        if owner:
            first, second = (
                each._replace(name=f"{owner} {each.name}", reduced_in=None)
                for each in (first, second)
            )
        yield from self._projection(first, tokens, batch)
        inputs = [first.outputs // second.inputs]
        name, elements = f"{owner} activation".strip(), batch * tokens * second.inputs
        yield from self._elementwise(name, "memory-bound", elements, inputs, [1], saved=inputs)
        yield from self._projection(second, tokens, batch)

    def _experts(self, experts: Experts) -> Launches:
        """Every GPU holds a slice of every expert, and tokens spread evenly over the experts."""
        model = self.model
        visits = model.tokens * experts.active
        busy = min(experts.total, visits)
        elements = model.tokens * model.hidden
        copies = [1] * (experts.active + bool(experts.shared_ffn))
        yield from self._projection(Projection("router", model.hidden, experts.total), model.tokens)
        scatter = self._stream(elements, [1], copies[: experts.active])
        yield _operation("dispatch", "memory-bound", scatter)
        yield from self._mlp("expert", experts.ffn, ceil_div(visits, busy), busy)
        if experts.shared_ffn:
            yield from self._mlp("shared", experts.shared_ffn, model.tokens)
        gather = self._stream(elements, copies, [1])
        yield _operation("combine", "memory-bound", gather, gpus=self.gpus)
        if self.training:
            yield _operation("combine backward", "memory-bound", scatter)
            yield _operation("dispatch backward", "memory-bound", gather, gpus=self.gpus)

    def _norm_and_residual(self) -> Launches:
        elements = self.model.tokens * self.model.hidden
        yield from self._elementwise("norm", "memory-bound", elements, [1], [1], saved=[1])
        add = self._stream(elements, [1, 1], [1])
        yield _operation("residual", "memory-bound", add)
        if self.training:
            yield _operation("residual backward", "memory-bound", add)

    def _head(self) -> Launches:
        """Sliced along the vocabulary. A prompt needs the logits of its last token only."""
        model = self.model
        head = Projection("head", model.hidden, ceil_div(model.vocabulary, self.gpus), "backward")
        scored = model.tokens if self.training else model.batch
        pieces = ceil_div(scored, HEAD_TOKENS)
        tokens = ceil_div(scored, pieces)
        yield from _repeated(self._products(head, tokens, "gemm"), pieces)
        if self.training:
            loss = self._stream(tokens * head.outputs, [1], [1])
            yield from _repeated([_operation("loss", "memory-bound", loss)], pieces)
            yield self._optimizer(head, 1)

    def _projection(self, projection: Projection, tokens: int, batch: int = 1) -> Launches:
        yield from self._products(projection, tokens, "gemm", batch)
        if self.training:
            yield self._optimizer(projection, batch)

    def _products(self, each: Projection, tokens: int, part: str, batch: int = 1) -> Launches:
        products = [(each.name, each.forward(tokens), each.reduced_in == "forward")]
        if self.training:
            products += [
                (f"{each.name} dX", each.input_gradient(tokens), each.reduced_in == "backward"),
                (f"{each.name} dW", each.weight_gradient(tokens), False),
            ]
        for name, gemm, reduced in products:
            gpus = self.gpus if reduced else 1
            kernels = self._gemm(replace(gemm, dtype=self.model.dtype, batch=batch), gpus)
            yield _operation(name, "sliced-gemm" if gpus > 1 else part, *kernels, gpus=gpus)

    def _gemm(self, gemm: Gemm, gpus: int) -> tuple[Kernel, ...]:
        return library_kernels(gemm, self.machine, chunks=gpus)

    def _optimizer(self, projection: Projection, batch: int) -> Launch:
        """Adam reads a gradient and its state, and writes the state and the new weight."""
        weights = batch * projection.inputs * projection.outputs
        launches = ceil_div(weights, OPTIMIZER_WEIGHTS)
        elements, element = ceil_div(weights, launches), DTYPE_BYTES[self.model.dtype]
        gradient, weight, *state = _arrays(elements, [element, element, *ADAM_STATE_BYTES])
        kernel = streaming_kernel("adam", elements, [gradient, *state], [weight, *state])
        operation = _operation(f"{projection.name} update", "optimizer", kernel)
        return operation._replace(launches=launches)

    def _elementwise(
        self, name: str, part: str, elements: int, reads: Widths, writes: Widths, saved: Widths
    ) -> Launches:
        """Backward, gradients flow the other way, and the `saved` arrays are read again."""
        yield _operation(name, part, self._stream(elements, reads, writes))
        if self.training:
            kernel = self._stream(elements, [*writes, *saved], reads)
            yield _operation(f"{name} backward", part, kernel)

    def _stream(self, elements: int, reads: Widths, writes: Widths) -> Kernel:
        """An array of width w has w numbers for each of the `elements`."""
        dtype = self.model.dtype
        arrays = _arrays(elements, [width * DTYPE_BYTES[dtype] for width in (*reads, *writes)])
        kernel = streaming_kernel("stream", elements, arrays[: len(reads)], arrays[len(reads) :])
        return replace(kernel, dtype=dtype, output=arrays[-1])


def _arrays(elements: int, item_bytes: Widths) -> list[Extent]:
    sizes = [elements * each for each in item_bytes]
    return list(map(Extent, place(*sizes), sizes))


def _operation(name: str, part: str, *kernels: Kernel, gpus: int = 1) -> Launch:
    trace = Trace(name, kernels, gpus)
    return Launch(name, part, 1, trace, trace.content_hash())


def _repeated(operations: Iterable[Launch], times: int) -> Launches:
    return (each._replace(launches=each.launches * times) for each in operations)
