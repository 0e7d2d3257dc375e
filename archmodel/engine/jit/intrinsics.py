"""Single machine operations, each with its meaning in Python for when the JIT is off."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from archmodel.engine.jit.lowering import POINTER, WORD, tagged
from archmodel.engine.jit.strict import STRICT
from archmodel.engine.jit.structs import I32, U16, Rows

Function = TypeVar("Function", bound=Callable[..., Any])
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_ALL_BITS = (1 << 64) - 1


def _compiled_as(result: types.Type, emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """`emit(builder, argument types, *values)` writes the function's LLVM instructions."""

    def register(function: Function) -> Function:
        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            value = emit(builder, call.args, *values)
            return context.get_dummy_value() if result is types.none else value

        class Typing(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: Any, _keywords: Any) -> Any:
                return result(*args)

        infer_global(function, types.Function(Typing))
        lower_builtin(function, types.VarArg(types.Any))(lower)
        STRICT.add(function)
        return function

    return register


@_compiled_as(types.int64, lambda builder, _, mask: builder.cttz(mask, ir.IntType(1)(1)))
def lowest_bit(mask: int) -> int:
    """The index of the lowest set bit; there must be one."""
    return (mask & -mask).bit_length() - 1


@_compiled_as(types.int64, lambda builder, _, mask: builder.and_(mask, builder.sub(mask, WORD(1))))
def without_lowest_bit(mask: int) -> int:
    return mask & (mask - 1) & _ALL_BITS


@_compiled_as(types.int64, lambda builder, _, mask: builder.ctpop(mask))
def count_bits(mask: int) -> int:
    return mask.bit_count()


def _emit_prefetch(builder: Any, _kinds: Any, pointer: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [POINTER, flag, flag, flag])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [POINTER], kind)
    builder.call(fetch, [pointer, flag(0), flag(3), flag(1)])  # to read, soon, as data


@_compiled_as(types.none, _emit_prefetch)
def prefetch(struct: Any) -> None:
    """Start to bring a struct into the host's cache."""


def _emit_raise_all(builder: Any, kinds: Any, floors: Any, base: Any, offsets: Any) -> None:
    lane = ir.IntType(32)
    vector = ir.VectorType(lane, kinds[0].length)
    floors, offsets = (builder.bitcast(at, vector.as_pointer()) for at in (floors, offsets))
    first = builder.insert_element(vector(ir.Undefined), builder.trunc(base, lane), WORD(0))
    bases = builder.shuffle_vector(first, first, vector(None))
    old = tagged(builder, builder.load(floors, align=4), kinds[0].field)
    new = builder.add(bases, tagged(builder, builder.load(offsets, align=4), kinds[2].field))
    highest = builder.select(builder.icmp_signed(">", new, old), new, old)
    tagged(builder, builder.store(highest, floors, align=4), kinds[0].field)


@_compiled_as(types.none, _emit_raise_all)
def raise_all(floors: Rows[I32], base: int, offsets: Rows[I32]) -> None:
    """Raise each of `floors` to at least `base` plus its offset. Both are held in place."""
    for index in range(len(floors)):
        floors[index] = max(floors[index], base + offsets[index])


def _emit_matches(builder: Any, kinds: Any, values: Any, wanted: Any) -> Any:
    lane = ir.IntType(16)
    vector = ir.VectorType(lane, kinds[0].length)
    loaded = builder.load(builder.bitcast(values, vector.as_pointer()), align=2)
    first = builder.insert_element(vector(ir.Undefined), builder.trunc(wanted, lane), WORD(0))
    everywhere = builder.shuffle_vector(
        first, first, ir.VectorType(ir.IntType(32), vector.count)(None)
    )
    equal = builder.icmp_unsigned("==", tagged(builder, loaded, kinds[0].field), everywhere)
    return builder.zext(builder.bitcast(equal, ir.IntType(vector.count)), WORD)


@_compiled_as(types.int64, _emit_matches)
def matches(values: Rows[U16], wanted: int) -> int:
    """A bit for each of `values`, which are held in place, that equals the low bits of `wanted`."""
    return sum(1 << index for index in range(len(values)) if values[index] == wanted & 0xFFFF)


def _emit_copy(builder: Any, kinds: Any, target: Any, source: Any) -> None:
    copy = builder.module.declare_intrinsic("llvm.memcpy", [POINTER, POINTER, WORD])
    builder.call(copy, [target, source, WORD(ctypes.sizeof(kinds[0].struct)), ir.IntType(1)(0)])


@_compiled_as(types.none, _emit_copy)
def copy_struct(target: Any, source: Any) -> None:
    ctypes.memmove(ctypes.addressof(target), ctypes.addressof(source), ctypes.sizeof(target))


def _emit_call(builder: Any, _kinds: Any, address: Any, argument: Any) -> Any:
    function = builder.inttoptr(address, ir.FunctionType(WORD, [POINTER]).as_pointer())
    return builder.call(function, [argument])


@_compiled_as(types.int64, _emit_call)
def call_address(address: int, argument: Any) -> int:
    """Call a C function that takes a struct and returns an integer."""
    return int(CALLBACK(address)(ctypes.addressof(argument)))
