"""A step of a model, as chains of kernels that each stand for several like them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from archmodel.errors import InputError
from archmodel.machine import Machine
from archmodel.machine.attention import SOFTMAX_OPS
from archmodel.trace.gemm import bytes_of
from archmodel.trace.model import DTYPE_BYTES, NO_COLLECTIVE, Trace
from archmodel.units import format_size
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.blocks import Attention, Projection
from archmodel.workloads.transformer.dimensions import Layer, Transformer
from archmodel.workloads.transformer.forward import Forward
from archmodel.workloads.transformer.tape import MEMORY_BOUND, OPTIMIZER, Launch, Tape, wide_dtype

HEAD_TOKENS = 1024  # the output head and its loss take this many tokens at a time
OPTIMIZER_WEIGHTS = 1 << 23  # that one launch of the optimizer updates, at most
ADAM_STATE_BYTES = (4, 4, 4)  # for each weight: its fp32 copy and two moments
ADAM_OPS = 16


@dataclass(frozen=True)
class Chain:
    """Launches in program order, which are simulated once and count `repeats` times."""

    name: str
    launches: tuple[Launch, ...]
    repeats: int
    gpus: int

    @property
    def collectives(self) -> int:
        return sum(launch.kernels[0].collective != NO_COLLECTIVE for launch in self.launches)

    @cached_property
    def trace(self) -> Trace:
        """Without a collective, one GPU stands for all."""
        kernels = tuple(kernel for launch in self.launches for kernel in launch.kernels)
        return Trace(self.name, kernels, self.gpus if self.collectives else 1)


@dataclass(frozen=True)
class Pass:
    """A forward pass over the model's batch; in training, the rest of the step too."""

    model: Transformer
    gpus: int
    machine: Machine
    training: bool
    fused: bool = True
    sequence_parallel: bool = False
    context: int | None = None  # in a decode step, the tokens that each sequence has in the cache

    def chains(self) -> list[Chain]:
        """Layers that differ in nothing that this batch can show, such as a window, share one."""
        self._check()
        chains: dict[str, Chain] = {}
        for chain in (*self._layers(), *self._outer(), *self._head(), *self._optimizer()):
            key = chain.trace.content_hash()
            if same := chains.get(key):
                chain = replace(same, repeats=same.repeats + chain.repeats)
            chains[key] = chain
        return list(chains.values())

    @property
    def weights(self) -> int:
        """Those of one GPU's projections."""
        model = self.model
        weights = sum(each.weights for each in (self._sliced_head(), *model.outer) if each)
        for block, count in model.blocks.items():
            own = block.projections(model.hidden, self.gpus) + [model.mixing] * (model.streams > 1)
            weights += count * sum(each.weights for each in own)
        return weights

    @property
    def cache_bytes(self) -> int:
        """One GPU's key-value cache, once a decode step has added its token."""
        tokens, item_bytes = (self.context or 0) + 1, DTYPE_BYTES[wide_dtype(self.model.dtype)]
        blocks = (block for layer in self._running_layers() for block in layer)
        return self.model.batch * sum(b.cached_bytes(self.gpus, tokens, item_bytes) for b in blocks)

    @property
    def recorded_tokens(self) -> int | None:
        """How many a step has, if a recording fixes that."""
        return None

    def _check(self) -> None:
        model = self.model
        model.check_split(self.gpus)
        self.machine.compute.rate(model.dtype)
        if self.sequence_parallel and self.gpus < 2:
            raise InputError("--sequence-parallel needs at least 2 GPUs")
        if self.sequence_parallel and model.tokens % self.gpus:
            raise InputError(
                f"--sequence-parallel gives each GPU the same number of tokens, and "
                f"{model.tokens} do not divide among {self.gpus}"
            )
        if self.context is not None:
            if not self._running_layers():
                raise InputError(f"{model.name} is an encoder, so it has no decode step")
            self._check_memory()

    def _check_memory(self) -> None:
        model, capacity = self.model, self.machine.dram.capacity_bytes
        tables_bytes = bytes_of(model.tables // self.gpus, wide_dtype(model.dtype))
        weight_bytes = bytes_of(self.weights, model.dtype) + tables_bytes
        if weight_bytes + self.cache_bytes > capacity:
            fit = (capacity - weight_bytes) * model.batch // max(self.cache_bytes, 1)
            advice = (
                f"--batch {fit} or less, a shorter --context" if fit > 0 else "another --config"
            )
            raise InputError(
                f"{model.name}: a key-value cache of {format_size(self.cache_bytes)} and weights "
                f"of {format_size(weight_bytes)} on each GPU do not fit in the "
                f"{format_size(capacity)} of memory of {self.machine.name}; use {advice} or "
                "more GPUs"
            )

    def _tape(self, sequence_parallel: bool = False) -> Tape:
        return Tape(self.machine, self.gpus, self.model.dtype, sequence_parallel)

    def _running_layers(self) -> list[Layer]:
        """An encoder runs only on the prompt."""

        def encodes(layer: Layer) -> bool:
            return any(isinstance(b, Attention) and not (b.causal or b.cross) for b in layer)

        layers = filter(None, self.model.layers)
        return [layer for layer in layers if self.context is None or not encodes(layer)]

    def _layers(self) -> Iterator[Chain]:
        """A layer's backward pass comes long after its forward pass, so each is a chain."""
        for layer, count in Counter(self._running_layers()).items():
            name = f"layer {self.model.layers.index(layer)}"
            tape = self._tape(self.sequence_parallel)
            Forward(self.model, tape, self.training, self.fused, self.context).layer(layer)
            yield Chain(f"{name} forward", tape.take(), count, self.gpus)
            if self.training:
                tape.backward()
                yield Chain(f"{name} backward", tape.take(), count, self.gpus)

    def _outer(self) -> Iterator[Chain]:
        """Every GPU repeats these."""
        for projection in self.model.outer:
            tape = self._tape()
            tape.project(projection, tape.tensor(self.model.tokens * projection.inputs))
            if self.training:
                tape.backward()
            yield Chain(projection.name, tape.take(), 1, self.gpus)

    def _head(self) -> Iterator[Chain]:
        """A prompt needs the logits of each sequence's last token only."""
        if head := self._sliced_head():
            tape, scored = self._tape(), self.model.tokens if self.training else self.model.batch
            pieces = ceil_div(scored, HEAD_TOKENS)
            source = tape.enter(tape.tensor(ceil_div(scored, pieces) * head.inputs))
            logits = tape.project(head, source)
            if self.training:
                logits.gradient = tape.tensor(logits.numbers).extent
                tape.sweep(
                    "loss",
                    MEMORY_BOUND,
                    logits.numbers,
                    [logits.extent],
                    [logits.gradient],
                    ops=SOFTMAX_OPS,
                )
                tape.backward()
            yield Chain("head", tape.take(), pieces, self.gpus)

    def _sliced_head(self) -> Projection | None:
        head = self.model.head
        return head and head._replace(outputs=ceil_div(head.outputs, self.gpus))

    def _optimizer(self) -> Iterator[Chain]:
        """Adam reads a gradient and its state, and writes the state and the new weight."""
        if not self.training:
            return
        tape, launches = self._tape(), ceil_div(self.weights, OPTIMIZER_WEIGHTS)
        elements = ceil_div(self.weights, launches)
        gradient, weight = tape.tensor(elements).extent, tape.weights(elements).extent
        state = [tape.tensor(elements, item_bytes).extent for item_bytes in ADAM_STATE_BYTES]
        tape.sweep(
            "update", OPTIMIZER, elements, [gradient, *state], [weight, *state], ops=ADAM_OPS
        )
        yield Chain("optimizer", tape.take(), launches, self.gpus)
