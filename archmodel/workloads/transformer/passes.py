"""A training step or a prompt, as chains of kernels that each stand for several like them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from archmodel.machine import Machine
from archmodel.trace.model import ALL_REDUCE, Trace
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.blocks import Projection
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.forward import Forward
from archmodel.workloads.transformer.tape import MEMORY_BOUND, OPTIMIZER, Launch, Tape

HEAD_TOKENS = 1024  # the output head and its loss take this many tokens at a time
OPTIMIZER_WEIGHTS = 1 << 23  # that one launch of the optimizer updates, at most
ADAM_STATE_BYTES = (4, 4, 4)  # for each weight: its fp32 copy and two moments


@dataclass(frozen=True)
class Chain:
    """Launches in program order, which are simulated once and count `repeats` times."""

    name: str
    launches: tuple[Launch, ...]
    repeats: int
    gpus: int

    @property
    def collectives(self) -> int:
        return sum(launch.kernels[0].collective == ALL_REDUCE for launch in self.launches)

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

    def chains(self) -> list[Chain]:
        """Layers that differ in nothing that this batch can show, such as a window, share one."""
        self.model.check_split(self.gpus)
        chains: dict[str, Chain] = {}
        for chain in (*self._layers(), *self._outer(), *self._head(), *self._optimizer()):
            key = chain.trace.content_hash()
            if same := chains.get(key):
                chain = replace(same, repeats=same.repeats + chain.repeats)
            chains[key] = chain
        return list(chains.values())

    def _tape(self) -> Tape:
        return Tape(self.machine, self.gpus, self.model.dtype)

    def _layers(self) -> Iterator[Chain]:
        """A layer's backward pass comes long after its forward pass, so each is a chain."""
        for layer, count in Counter(layer for layer in self.model.layers if layer).items():
            name, tape = f"layer {self.model.layers.index(layer)}", self._tape()
            Forward(self.model, tape, self.training, self.fused).layer(layer)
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
                tape.sweep("loss", MEMORY_BOUND, logits.numbers, [logits.extent], [logits.gradient])
                tape.backward()
            yield Chain("head", tape.take(), pieces, self.gpus)

    def _sliced_head(self) -> Projection | None:
        head = self.model.head
        return head and head._replace(outputs=ceil_div(head.outputs, self.gpus))

    def _optimizer(self) -> Iterator[Chain]:
        """Adam reads a gradient and its state, and writes the state and the new weight."""
        if not self.training:
            return
        model, tape = self.model, self._tape()
        weights = sum(each.weights for each in (self._sliced_head(), *model.outer) if each)
        for block, count in model.blocks.items():
            own = block.projections(model.hidden, self.gpus) + [model.mixing] * (model.streams > 1)
            weights += count * sum(each.weights for each in own)
        launches = ceil_div(weights, OPTIMIZER_WEIGHTS)
        elements = ceil_div(weights, launches)
        gradient, weight, *state = (
            tape.tensor(elements, item_bytes).extent
            for item_bytes in (None, None, *ADAM_STATE_BYTES)
        )
        tape.sweep("update", OPTIMIZER, elements, [gradient, *state], [weight, *state])
        yield Chain("optimizer", tape.take(), launches, self.gpus)
