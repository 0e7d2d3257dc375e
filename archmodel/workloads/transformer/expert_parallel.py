"""A pass in which each GPU has tokens of its own, a share of the experts, and all other weights."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_GPUS, check_range
from archmodel.trace.model import Kernel
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.experts.passes import RoutedExperts
from archmodel.workloads.experts.routing import Router
from archmodel.workloads.experts.source import RoutingSource
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.blocks import Block, Experts
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.passes import Chain, Pass
from archmodel.workloads.transformer.tape import GEMM, MEMORY_BOUND, Launch

BUCKET_WEIGHTS = 12 << 20  # gradients in one all-reduce; PyTorch's buckets have 25 MiB


def routers_of(model: Transformer, gpus: int) -> dict[Experts, Router]:
    """Refuses a model whose experts cannot be divided among so many GPUs."""
    check_range("gpus", gpus, 1, MAX_GPUS)
    blocks = [block for block in model.blocks if isinstance(block, Experts)]
    if not blocks:
        raise InputError(f"{model.name} has no experts; leave out --expert-parallel")
    ways = [p for p in range(2, MAX_GPUS + 1) if not any(block.total % p for block in blocks)]
    if gpus not in ways:
        total = next((block.total for block in blocks if block.total % gpus), 0)
        cause = f"its {total} experts do not divide among {gpus} GPUs"
        raise InputError(
            f"{model.name}: {cause if total else '--expert-parallel needs at least 2 GPUs'}"
            + (f"; use {', '.join(map(str, ways))}" if ways else "")
        )
    return {b: Router(b.total, b.active, b.groups, b.active_groups, b.empty) for b in blocks}


@dataclass(frozen=True, kw_only=True)
class ExpertPass(Pass):
    source: RoutingSource

    def chains(self) -> list[Chain]:
        """The routed experts are chains of their own. In the others one GPU stands for all."""
        if self.sequence_parallel:
            raise InputError(
                "--sequence-parallel divides the tokens of sliced layers, and under "
                "--expert-parallel no layer is sliced; choose one"
            )
        routers = routers_of(self.model, self.gpus)
        own = self._of_one_gpu().chains()
        routed = (chain for each in routers.items() for chain in self._routed(*each))
        return [*own, *routed, *self._gradients()]

    @property
    def cache_bytes(self) -> int:
        return self._of_one_gpu().cache_bytes

    @property
    def recorded_tokens(self) -> int | None:
        router = next(iter(routers_of(self.model, self.gpus).values()))
        recorded = self.source.recorded(router)
        return recorded.tokens if recorded else None

    def _of_one_gpu(self) -> Pass:
        def held(block: Block) -> Block:
            return replace(block, holders=self.gpus) if isinstance(block, Experts) else block

        layers = tuple(tuple(map(held, layer)) for layer in self.model.layers)
        settings = {field.name: getattr(self, field.name) for field in fields(Pass)}
        return replace(Pass(**settings), model=replace(self.model, layers=layers), gpus=1)

    def _routed(self, block: Experts, router: Router) -> Iterator[Chain]:
        """All layers with such a block have the same routing."""
        model, layers = self.model, self._running_layers()
        if count := sum(layer.count(block) for layer in layers):
            first = model.layers.index(next(layer for layer in layers if block in layer))
            layout = Layout(self.source.routing(router, model.tokens, self.machine))
            sizes = block.latent_size or model.hidden, block.expert.ffn, block.expert.gated
            experts = RoutedExperts(layout, self.machine, *sizes, model.dtype)
            name = f"layer {first} experts"
            yield Chain(f"{name} forward", _launches(experts.forward()), count, self.gpus)
            if self.training:
                yield Chain(f"{name} backward", _launches(experts.backward()), count, self.gpus)

    def _gradients(self) -> Iterator[Chain]:
        """Weights that every GPU has need the sum of all GPUs' gradients, a bucket at a time."""
        if not self.training:
            return
        model, tape = self.model, self._tape()
        weights = model.parameters - sum(
            count * block.total * block.expert.parameters(block.latent_size or model.hidden)
            for block, count in model.blocks.items()
            if isinstance(block, Experts)
        )
        buckets = ceil_div(weights, BUCKET_WEIGHTS)
        tape.stream("gradient bucket", [tape.tensor(min(weights, BUCKET_WEIGHTS))], reduce=True)
        yield Chain("gradients", tape.take(), buckets, self.gpus)


def _launches(kernels: Iterable[Kernel]) -> tuple[Launch, ...]:
    return tuple(
        Launch(each.name, GEMM if each.gemm else MEMORY_BOUND, (each,)) for each in kernels
    )
