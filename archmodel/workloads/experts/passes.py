"""The routed experts of one layer as kernels: the forward pass, and the backward pass."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from archmodel.machine import Machine
from archmodel.trace.gemm import Gemm, Operands, bytes_of
from archmodel.trace.model import COMBINE, DISPATCH, NO_COLLECTIVE, Extent, Kernel
from archmodel.trace.options import KernelOptions
from archmodel.workloads.experts.kernels import (
    Exchange,
    Groups,
    expert_kernel,
    grouped_kernel,
    with_block_scales,
)
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.gemm.kernel import grouped_gemm, library_kernels
from archmodel.workloads.gemm.library import choose_tile
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import joined, place
from archmodel.workloads.transformer.forward import ACTIVATION_OPS
from archmodel.workloads.transformer.tape import wide_dtype


class _Array(NamedTuple):
    """A row-major matrix at the same address on every GPU."""

    address: int
    rows: int
    width: int
    dtype: str

    def part(self, rows: int, first: int = 0) -> Extent:
        row_bytes = int(bytes_of(self.width, self.dtype))
        return Extent(self.address + first * row_bytes, rows * row_bytes)

    @property
    def extent(self) -> Extent:
        return self.part(self.rows)


class RoutedExperts:
    """A GEMM reads `dtype` and writes at least 16 bits, so tokens leave narrow and return wide.

    The activation also applies the router's weights, so that a combine only adds.
    """

    def __init__(
        self, layout: Layout, machine: Machine, hidden: int, ffn: int, gated: bool, dtype: str
    ) -> None:
        self.layout, self.machine, self.hidden, self.dtype = layout, machine, hidden, dtype
        self.wide_dtype = wide_dtype(dtype)
        self._end, self._rows, held = 0, int(layout.rows.max()), layout.groups.shape[1]
        self.inputs = self._array(hidden, dtype)
        self.wide = self._array(ffn * (1 + gated), self.wide_dtype)
        self.activated = self._array(ffn, dtype)
        self.fc1 = self._array(hidden, dtype, held * self.wide.width)
        self.fc2 = self._array(ffn, dtype, held * hidden)

    def forward(self) -> list[Kernel]:
        results = self._array(self.hidden, self.wide_dtype)
        return [
            self._product("expert fc1", self.inputs, self.fc1, self.wide, DISPATCH),
            self._stream("expert activation", [self.wide], self.activated, ACTIVATION_OPS),
            self._product("expert fc2", self.activated, self.fc2, results, COMBINE),
        ]

    def backward(self) -> list[Kernel]:
        """A combine's gradient is a dispatch, and a dispatch's a combine."""
        incoming = self._array(self.hidden, self.dtype)
        narrow = self._array(self.activated.width, self.wide_dtype)
        wide = self._array(self.wide.width, self.dtype)
        outgoing = self._array(self.hidden, self.wide_dtype)
        return [
            self._product("expert fc2 dX", incoming, self.fc2, narrow, DISPATCH, "row"),
            self._weight_gradient("expert fc2 dW", incoming, self.activated),
            self._stream(
                "expert activation backward", [narrow, self.wide], wide, 2 * ACTIVATION_OPS
            ),
            self._weight_gradient("expert fc1 dW", wide, self.inputs),
            self._product("expert fc1 dX", wide, self.fc1, outgoing, COMBINE, "row"),
        ]

    def _array(self, width: int, dtype: str, rows: int | None = None) -> _Array:
        """By default with a row for each visit to the busiest GPU."""
        array = _Array(place(0, start=self._end)[0], rows or self._rows, width, dtype)
        self._end = array.extent.end
        return array

    def _product(
        self, name: str, a: _Array, b: _Array, c: _Array, collective: str, b_layout: str = "column"
    ) -> Kernel:
        rows = a if collective == DISPATCH else c
        tokens = self._array(rows.width, rows.dtype, self.layout.tokens)
        exchange = Exchange(self.layout, tokens.extent, rows.extent, rows.width, rows.dtype)
        fields = {"dtype": a.dtype, "out_dtype": c.dtype, "b_layout": b_layout}

        def make(groups: Groups) -> Kernel:
            gemm, at = grouped_gemm(groups, c.width, a.width, **fields), (a, b, c)
            return grouped_kernel(gemm, self.machine, Operands(*(each.address for each in at)))

        return replace(expert_kernel(self.layout, make, collective, exchange), name=name)

    def _stream(self, name: str, reads: Sequence[_Array], result: _Array, ops: int) -> Kernel:
        def make(groups: Groups) -> Kernel:
            rows = sum(groups)
            parts, numbers = [each.part(rows) for each in reads], rows * self.activated.width
            return streaming_kernel(name, numbers, parts, [result.part(rows)], ops)

        return replace(expert_kernel(self.layout, make, NO_COLLECTIVE), name=name)

    def _weight_gradient(self, name: str, a: _Array, b: _Array) -> Kernel:
        """One launch in which each expert's rows are the K of a product of its own."""
        c = self._array(b.width, self.wide_dtype, self.layout.groups.shape[1] * a.width)
        fields = {
            "dtype": self.dtype,
            "out_dtype": c.dtype,
            "a_layout": "column",
            "b_layout": "row",
        }

        def make(groups: Groups) -> Kernel:
            shape = Gemm(a.width, b.width, max(groups), **fields)  # type: ignore[arg-type]
            best = choose_tile(shape, self.machine)
            options = KernelOptions(tile=best.tile, stages=best.stages)
            kernels: list[Kernel] = []
            for expert, (first, rows) in enumerate(
                zip(accumulate((0, *groups)), groups, strict=False)
            ):
                if rows:
                    parts = a.part(rows, first), b.part(rows, first), c.part(1, expert * a.width)
                    at = Operands(*(part.address for part in parts))
                    kernels += library_kernels(replace(shape, k=rows), self.machine, options, at=at)
            whole = replace(joined(kernels), input=None, output=None, problem=None)
            return with_block_scales(whole, self.machine)

        return replace(expert_kernel(self.layout, make, NO_COLLECTIVE), name=name)
