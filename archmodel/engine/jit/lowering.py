"""Teach Numba `Struct` and `Rows`. Each is one pointer, so nothing is counted or copied."""

import ctypes
import operator
from enum import IntEnum
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global, signature
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from archmodel.engine.jit.structs import ArrayHeader, Reference, Struct, ctype_of

WORD = ir.IntType(64)
POINTER = ir.IntType(8).as_pointer()
_STORED = {
    ctypes.c_int64: types.int64,
    ctypes.c_int32: types.int32,
    ctypes.c_uint16: types.uint16,
    ctypes.c_uint8: types.uint8,
    ctypes.c_double: types.float64,
    ctypes.c_bool: types.boolean,
}


class StructType(types.Type):
    def __init__(self, struct: Any) -> None:
        self.struct = struct
        super().__init__(struct.__name__)

    @property
    def key(self) -> Any:
        return self.struct  # not its name, which another struct may share


class RowsType(types.Type):
    def __init__(self, item: Any, field: str, length: int | None) -> None:
        self.item = item
        self.field = field
        self.length = length  # if held in place
        super().__init__(f"Rows({field})")

    @property
    def key(self) -> Any:
        return self.item, self.field, self.length


@register_model(StructType)
@register_model(RowsType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, POINTER)


def type_of(ctype: Any, field: str = "") -> types.Type:
    """The type that compiled code sees. Every integer is widened to 64 bits."""
    if ctype in _STORED:
        return types.int64 if isinstance(_STORED[ctype], types.Integer) else _STORED[ctype]
    if issubclass(ctype, ArrayHeader):
        return RowsType(ctype.item, field, None)
    if issubclass(ctype, ctypes.Array):
        return RowsType(ctype._type_, field, ctype._length_)
    return StructType(ctype.target if issubclass(ctype, Reference) else ctype)


def annotated_type(annotation: Any) -> types.Type | None:
    """Of an argument or a result; None if it may be of several types."""
    if annotation is None:
        return types.none
    if annotation is Any or issubclass(ctype_of(annotation), ArrayHeader):
        return None
    return types.int64 if issubclass(annotation, IntEnum) else type_of(ctype_of(annotation))


@typeof_impl.register(Struct)
def _typeof(value: Struct, _context: Any) -> StructType:
    return StructType(type(value))


@unbox(StructType)
def _unbox(_type: StructType, value: Any, c: Any) -> NativeValue:
    addressof = c.pyapi.unserialize(c.pyapi.serialize_object(ctypes.addressof))
    address = c.pyapi.call_function_objargs(addressof, [value])
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    c.pyapi.decref(addressof)
    return NativeValue(pointer)


def tagged(builder: Any, instruction: Any, field: str) -> Any:
    """Tell LLVM that two different fields never overlap, so it may keep them in registers."""
    module, zero = builder.module, WORD(0)
    kind = module.add_metadata([field, module.add_metadata(["archmodel"]), zero])
    instruction.set_metadata("tbaa", module.add_metadata([kind, kind, zero]))
    return instruction


def _load(context: Any, builder: Any, pointer: Any, ctype: Any, field: str) -> Any:
    if issubclass(ctype, Reference):
        target = builder.load(builder.bitcast(pointer, POINTER.as_pointer()))
        target.set_metadata("invariant.load", builder.module.add_metadata([]))
        return target
    if ctype not in _STORED:
        return pointer
    model = context.data_model_manager[_STORED[ctype]]
    data = builder.load(builder.bitcast(pointer, model.get_data_type().as_pointer()))
    value = model.from_data(builder, tagged(builder, data, field))
    return context.cast(builder, value, _STORED[ctype], type_of(ctype))


def _store(context: Any, builder: Any, pointer: Any, ctype: Any, field: str, value: Any) -> None:
    model = context.data_model_manager[_STORED[ctype]]
    data = model.as_data(builder, context.cast(builder, value, type_of(ctype), _STORED[ctype]))
    tagged(builder, builder.store(data, builder.bitcast(pointer, data.type.as_pointer())), field)


def _field(builder: Any, owner: StructType, pointer: Any, name: str) -> tuple[Any, Any, str]:
    at = builder.gep(pointer, [WORD(getattr(owner.struct, name).offset)], inbounds=True)
    return at, dict(owner.struct._fields_)[name], f"{owner.name}.{name}"


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> types.Type | None:
        ctype = dict(owner.struct._fields_).get(name)
        return type_of(ctype, f"{owner.name}.{name}") if ctype else None


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, owner: StructType, pointer: Any, name: str) -> Any:
    return _load(context, builder, *_field(builder, owner, pointer, name))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, call: Any, values: Any, name: str) -> None:
    at, ctype, field = _field(builder, call.args[0], values[0], name)
    value = context.cast(builder, values[1], call.args[1], type_of(ctype))
    _store(context, builder, at, ctype, field, value)


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, _keywords: Any) -> Any:
        if isinstance(args[0], RowsType):
            return signature(type_of(args[0].item), args[0], types.int64)
        return None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, _keywords: Any) -> Any:
        if isinstance(args[0], RowsType):
            return signature(types.none, args[0], types.int64, type_of(args[0].item))
        return None


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, args: Any, _keywords: Any) -> Any:
        return signature(types.int64, *args) if isinstance(args[0], RowsType) else None


@lower_builtin(len, RowsType)
def _length(context: Any, builder: Any, call: Any, values: Any) -> Any:
    if call.args[0].length is not None:
        return WORD(call.args[0].length)
    at = builder.gep(values[0], [WORD(ArrayHeader.length.offset)])
    return _load(context, builder, at, ctypes.c_int64, "header")


def _item(context: Any, builder: Any, call: Any, values: Any) -> tuple[Any, Any, str]:
    rows, (first, index, *_) = call.args[0], values
    if config.BOUNDSCHECK or not getattr(context.active_code_library, "trusts_indices", False):
        outside = builder.icmp_unsigned(">=", index, _length(context, builder, call, values))
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, (f"outside {rows.field}",))
    if rows.length is None:
        address = builder.load(builder.bitcast(first, POINTER.as_pointer()))
        first = tagged(builder, address, "header")
    offset = builder.mul(index, WORD(ctypes.sizeof(rows.item)), flags=["nsw"])
    return builder.gep(first, [offset], inbounds=True), rows.item, rows.field


@lower_builtin(operator.getitem, RowsType, types.Integer)
def _get_item(context: Any, builder: Any, call: Any, values: Any) -> Any:
    return _load(context, builder, *_item(context, builder, call, values))


@lower_builtin(operator.setitem, RowsType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, call: Any, values: Any) -> Any:
    _store(context, builder, *_item(context, builder, call, values), values[2])
    return context.get_dummy_value()
