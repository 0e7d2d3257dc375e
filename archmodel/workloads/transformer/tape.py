"""Record a forward pass as kernels on arrays in memory, and derive its backward pass.

Each kernel reads its inputs where earlier ones wrote them, so that a chain finds them in the cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from archmodel.machine import Machine
from archmodel.trace.gemm import Gemm, Operands
from archmodel.trace.model import ALL_REDUCE, DTYPE_BYTES, NO_COLLECTIVE, Extent, Kernel
from archmodel.workloads.gemm.kernel import library_kernels
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import place
from archmodel.workloads.transformer.blocks import Projection

PARTS = SLICED_GEMM, GEMM, ATTENTION, MEMORY_BOUND, OPTIMIZER = (
    "sliced-gemm",
    "gemm",
    "attention",
    "memory-bound",
    "optimizer",
)


class Launch(NamedTuple):
    """One call: a kernel or, for a GEMM that splits K, two."""

    name: str
    part: str  # of PARTS
    kernels: tuple[Kernel, ...]


@dataclass(eq=False)
class Tensor:
    extent: Extent
    numbers: int
    whole: "Tensor | None" = None  # that it is a part of
    shared: bool = False  # each GPU finds a part of its gradient, so an all-reduce completes it
    readers: int = 0  # operations that send it a gradient
    gradients: list[Extent] = field(default_factory=list)  # those that have come so far
    gradient: Extent | None = None  # their sum
    sum_name: str = "gradient sum"


# Given the output's gradient, where the inputs' go, and whether the first of those is all-reduced.
Backward = Callable[[Extent, Sequence[Extent], bool], None]


class _Step(NamedTuple):
    inputs: Sequence[Tensor]
    output: Tensor
    backward: Backward | None  # None hands the output's gradient on as it is


class Tape:
    def __init__(self, machine: Machine, gpus: int, dtype: str) -> None:
        self.machine, self.gpus, self.dtype = machine, gpus, dtype
        self._launches: list[Launch] = []
        self._steps: list[_Step] = []
        self._end = 0

    def take(self) -> tuple[Launch, ...]:
        """The launches since the last call."""
        launches, self._launches = tuple(self._launches), []
        return launches

    def tensor(self, numbers: int, item_bytes: int | None = None) -> Tensor:
        size_bytes = numbers * (item_bytes or DTYPE_BYTES[self.dtype])
        (address,) = place(size_bytes, start=self._end)
        self._end = address + size_bytes
        return Tensor(Extent(address, size_bytes), numbers)

    def split(self, whole: Tensor, *widths: int) -> list[Tensor]:
        """Into parts of these proportions. Each counts as one run of bytes, not as columns."""
        unit, element = whole.numbers // sum(widths), DTYPE_BYTES[self.dtype]
        starts = accumulate(widths[:-1], initial=0)
        return [
            Tensor(
                Extent(whole.extent.address + start * unit * element, width * unit * element),
                width * unit,
                whole,
            )
            for start, width in zip(starts, widths, strict=True)
        ]

    def enter(self, tensor: Tensor) -> Tensor:
        """The input of sliced weights, which is the same on every GPU (Megatron's `f`).

        Its counterpart `g` is the `reduce` of the operation that ends the slicing.
        """
        if tensor.whole:
            tensor.shared = True
            return tensor
        return self.record([tensor], Tensor(tensor.extent, tensor.numbers, shared=True), None)

    def project(
        self,
        projection: Projection,
        source: Tensor,
        *,
        weights: Tensor | None = None,
        part: str = GEMM,
        reduce: bool = False,
        trained: bool = True,
    ) -> Tensor:
        """`weights` are the projection's own, unless an earlier kernel has made them."""
        name, rows = projection.name, source.numbers // (projection.inputs * projection.copies)
        matrix = weights or self.tensor(projection.weights)
        output = self.tensor(projection.copies * rows * projection.outputs)
        a, b = source.extent, matrix.extent
        self._gemm(name, part, projection.forward(rows), a, b, output.extent, reduce)

        def backward(incoming: Extent, targets: Sequence[Extent], reduce: bool) -> None:
            gemm = projection.input_gradient(rows)
            self._gemm(f"{name} dX", part, gemm, incoming, b, targets[0], reduce)
            gemm = projection.weight_gradient(rows)
            self._gemm(f"{name} dW", part, gemm, incoming, a, targets[1], False)

        return self.record([source, matrix], output, backward) if trained else output

    def stream(
        self,
        name: str,
        inputs: Sequence[Tensor],
        numbers: int | None = None,
        *,
        saved: Sequence[Tensor] = (),
        part: str = MEMORY_BOUND,
        reduce: bool = False,
    ) -> Tensor:
        """One pass over memory, to an output of `numbers`. Backward, `saved` are read again."""
        output = self.tensor(numbers or inputs[0].numbers)
        elements = min(inputs[0].numbers, output.numbers)
        self.sweep(name, part, elements, _extents(inputs), [output.extent], reduce)

        def backward(incoming: Extent, targets: Sequence[Extent], reduce: bool) -> None:
            reads = [incoming, *_extents(saved)]
            self.sweep(f"{name} backward", part, elements, reads, targets, reduce)

        return self.record(inputs, output, backward)

    def add(self, name: str, first: Tensor, second: Tensor) -> Tensor:
        output = self.tensor(first.numbers)
        self.sweep(name, MEMORY_BOUND, first.numbers, _extents([first, second]), [output.extent])
        first.sum_name = f"{name} backward"
        return self.record([first, second], output, None)

    def sweep(
        self,
        name: str,
        part: str,
        elements: int,
        reads: Sequence[Extent],
        writes: Sequence[Extent],
        reduce: bool = False,
    ) -> None:
        """Launch a memory-bound kernel. An all-reduce is of the first array that it writes."""
        kernel = streaming_kernel(name, elements, reads, writes)
        kernel = replace(kernel, dtype=self.dtype, output=writes[0])
        self.launch(name, part, kernel, reduce=reduce)

    def launch(self, name: str, part: str, *kernels: Kernel, reduce: bool = False) -> None:
        first, *others = kernels
        collective = ALL_REDUCE if reduce and self.gpus > 1 else NO_COLLECTIVE
        first = replace(first, name=name, collective=collective)
        self._launches.append(Launch(name, part, (first, *others)))

    def record(self, inputs: Sequence[Tensor], output: Tensor, backward: Backward | None) -> Tensor:
        for tensor in inputs:
            tensor.readers += 1
        self._steps.append(_Step(inputs, output, backward))
        return output

    def backward(self) -> None:
        """Launch the backward pass. A gradient that no step writes is taken to be in memory."""
        for inputs, output, backward in reversed(self._steps):
            incoming, first = self._gradient(output), inputs[0]
            targets = [incoming] * len(inputs)
            if backward:
                targets = [self._target(tensor) for tensor in inputs]
                backward(incoming, targets, first.shared and first.readers == 1)
            for tensor, target in zip(inputs, targets, strict=True):
                self._receive(tensor, target)

    def _gradient(self, tensor: Tensor) -> Extent:
        """Where it belongs. That of a part lies within the whole's."""
        if tensor.gradient is None and (whole := tensor.whole):
            offset = tensor.extent.address - whole.extent.address
            tensor.gradient = tensor.extent._replace(address=self._gradient(whole).address + offset)
        tensor.gradient = tensor.gradient or self.tensor(tensor.numbers).extent
        return tensor.gradient

    def _target(self, tensor: Tensor) -> Extent:
        return self._gradient(tensor) if tensor.readers == 1 else self.tensor(tensor.numbers).extent

    def _receive(self, tensor: Tensor, gradient: Extent) -> None:
        tensor.gradients.append(gradient)
        if tensor.readers == 1:
            tensor.gradient = gradient
        elif len(tensor.gradients) == tensor.readers:
            terms, total = tensor.gradients, [self._gradient(tensor)]
            self.sweep(tensor.sum_name, MEMORY_BOUND, tensor.numbers, terms, total, tensor.shared)

    def _gemm(
        self, name: str, part: str, gemm: Gemm, a: Extent, b: Extent, c: Extent, reduce: bool
    ) -> None:
        chunks, (workspace,) = self.gpus if reduce else 1, place(0, start=self._end)
        at = Operands(a.address, b.address, c.address, workspace=workspace)
        gemm = replace(gemm, dtype=self.dtype)
        kernels = library_kernels(gemm, self.machine, chunks=chunks, at=at)
        self._end = max(self._end, *(kernel.end_address for kernel in kernels))
        self.launch(name, SLICED_GEMM if chunks > 1 else part, *kernels, reduce=reduce)


def _extents(tensors: Sequence[Tensor]) -> list[Extent]:
    return [tensor.extent for tensor in tensors]
