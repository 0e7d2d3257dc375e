"""Record a forward pass as kernels on arrays in memory, and derive its backward pass.

Each kernel reads its inputs where earlier ones wrote them, so that a chain finds them in the cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from archmodel.machine import Machine
from archmodel.trace.gemm import DTYPE_BITS, Gemm, Operands, bytes_of
from archmodel.trace.model import (
    ALL_GATHER,
    ALL_REDUCE,
    DTYPE_BYTES,
    NO_COLLECTIVE,
    REDUCE_SCATTER,
    Extent,
    Kernel,
)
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

QUANTIZE_OPS = 3  # for each number: its block's largest magnitude, the scaling and the clamp


def wide_dtype(dtype: str) -> str:
    """What a GEMM of this type writes in a model, and what the other kernels work in."""
    return dtype if DTYPE_BITS[dtype] >= 16 else "bf16"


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
    divided: bool = False  # sequence parallelism: a GPU has only the chunk with its own tokens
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
    def __init__(
        self, machine: Machine, gpus: int, dtype: str, sequence_parallel: bool = False
    ) -> None:
        self.machine, self.gpus, self.sequence_parallel = machine, gpus, sequence_parallel
        self.weight_dtype, self.dtype = dtype, wide_dtype(dtype)
        self._quantized: dict[Extent, Extent] = {}
        self._ungathered: set[Extent] = set()  # the next kernel that reads one gathers it
        self._launches: list[Launch] = []
        self._steps: list[_Step] = []
        self._end = 0

    def take(self) -> tuple[Launch, ...]:
        """The launches since the last call."""
        launches, self._launches = tuple(self._launches), []
        return launches

    def tensor(self, numbers: int, item_bytes: int | None = None) -> Tensor:
        return Tensor(self.array(numbers * (item_bytes or DTYPE_BYTES[self.dtype])), numbers)

    def weights(self, numbers: int) -> Tensor:
        return Tensor(self.array(bytes_of(numbers, self.weight_dtype)), numbers)

    def array(self, size_bytes: int) -> Extent:
        (address,) = place(size_bytes, start=self._end)
        self._end = address + size_bytes
        return Extent(address, size_bytes)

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
        if self.sequence_parallel:  # `gather` has done it for the whole block
            return tensor
        if tensor.whole:
            tensor.shared = True
            return tensor
        return self.record([tensor], Tensor(tensor.extent, tensor.numbers, shared=True), None)

    def gather(self, tensor: Tensor) -> Tensor:
        """All GPUs' tokens. The all-gather goes with the first kernel that reads them."""
        if not tensor.divided:
            return tensor
        whole = Tensor(self._to_gather(tensor.extent, tensor.numbers), tensor.numbers, shared=True)
        return self.record([tensor], whole, None)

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
        matrix = weights or self.weights(projection.weights)
        output = self._output(projection.copies * rows * projection.outputs, source, reduce)
        own_rows = rows // self.gpus if source.divided else rows

        def operand(extent: Extent, numbers: int) -> Extent:
            return extent if weights else self._quantize(extent, numbers, source.divided)

        def multiply(suffix: str, gemm: Gemm, at: Sequence[Extent], reduce: bool) -> None:
            gemm = replace(gemm, dtype=self.dtype if weights else self.weight_dtype)
            by_token = [each for each in at if each not in (matrix.extent, matrix.gradient)]
            self._gemm(name + suffix, part, gemm, at, reduce, by_token * source.divided)

        a, b = operand(source.extent, source.numbers), matrix.extent
        multiply("", projection.forward(own_rows), (a, b, output.extent), reduce)

        def backward(incoming: Extent, targets: Sequence[Extent], reduce: bool) -> None:
            incoming = operand(incoming, output.numbers)
            multiply(" dX", projection.input_gradient(own_rows), (incoming, b, targets[0]), reduce)
            multiply(" dW", projection.weight_gradient(own_rows), (incoming, a, targets[1]), False)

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
        ops: int = 1,
    ) -> Tensor:
        """One pass over memory, to an output of `numbers`. Backward, `saved` are read again."""
        output = self._output(numbers or inputs[0].numbers, inputs[0], reduce)
        elements, divided = min(inputs[0].numbers, output.numbers), inputs[0].divided
        self.sweep(name, part, elements, _extents(inputs), [output.extent], reduce, ops, divided)

        def backward(incoming: Extent, targets: Sequence[Extent], reduce: bool) -> None:
            reads = [incoming, *_extents(saved)]
            self.sweep(f"{name} backward", part, elements, reads, targets, reduce, 2 * ops, divided)

        return self.record(inputs, output, backward)

    def add(self, name: str, first: Tensor, second: Tensor) -> Tensor:
        output, terms = self._output(first.numbers, first), _extents([first, second])
        self.sweep(name, MEMORY_BOUND, first.numbers, terms, [output.extent], divided=first.divided)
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
        ops: int = 1,
        divided: bool = False,
    ) -> None:
        """Launch a memory-bound kernel. A reduction is of the first array that it writes.

        An element takes `ops` vector operations, and a conversion for each array.
        """
        arrays, ways = (*reads, *writes), self.gpus if divided else 1
        own = [Extent(each.address, each.size_bytes // ways) for each in arrays]
        ops += len(arrays)
        kernel = streaming_kernel(name, elements // ways, own[: len(reads)], own[len(reads) :], ops)
        kernel = replace(kernel, dtype=self.dtype, input=own[0], output=own[len(reads)])
        self.launch(name, part, replace(kernel, divided=arrays * divided), reduce=reduce)

    def launch(self, name: str, part: str, *kernels: Kernel, reduce: bool = False) -> None:
        (first, *others), collective = kernels, NO_COLLECTIVE
        if first.input in self._ungathered:
            self._ungathered.remove(first.input)
            collective = ALL_GATHER
        elif reduce and self.gpus > 1:
            collective = REDUCE_SCATTER if self.sequence_parallel else ALL_REDUCE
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
                if output.divided and not first.divided:
                    incoming = self._to_gather(incoming, output.numbers)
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
            name, numbers = tensor.sum_name, tensor.numbers
            self.sweep(name, MEMORY_BOUND, numbers, terms, total, tensor.shared, 1, tensor.divided)

    def _output(self, numbers: int, source: Tensor, reduce: bool = False) -> Tensor:
        divided = source.divided or (reduce and self.sequence_parallel)
        return replace(self.tensor(numbers), divided=divided)

    def _to_gather(self, extent: Extent, numbers: int) -> Extent:
        """Each GPU quantizes its own tokens, so that fewer bytes travel."""
        extent = self._quantize(extent, numbers, divided=True)
        self._ungathered.add(extent)
        return extent

    def _quantize(self, extent: Extent, numbers: int, divided: bool) -> Extent:
        """The same numbers in the weights' type, which a GEMM needs of both its operands."""
        if extent.size_bytes == bytes_of(numbers, self.weight_dtype):
            return extent
        if extent not in self._quantized:
            narrow = self._quantized[extent] = self.weights(numbers).extent
            self.sweep(
                "quantize", MEMORY_BOUND, numbers, [extent], [narrow], False, QUANTIZE_OPS, divided
            )
        return self._quantized[extent]

    def _gemm(
        self,
        name: str,
        part: str,
        gemm: Gemm,
        operands: Sequence[Extent],
        reduce: bool,
        divided: Sequence[Extent] = (),
    ) -> None:
        a, b, c = operands
        chunks = self.gpus if reduce or a in self._ungathered else 1
        at = Operands(a.address, b.address, c.address, workspace=self.array(0).address)
        gemm = replace(gemm, out_dtype=self.dtype)
        kernels = library_kernels(gemm, self.machine, chunks=chunks, at=at)
        self._end = max(self._end, *(kernel.end_address for kernel in kernels))
        kernels = tuple(replace(kernel, divided=tuple(divided)) for kernel in kernels)
        self.launch(name, SLICED_GEMM if chunks > 1 else part, *kernels, reduce=reduce)


def _extents(tensors: Sequence[Tensor]) -> list[Extent]:
    return [tensor.extent for tensor in tensors]
