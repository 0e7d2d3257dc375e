"""Refuse what Numba would let pass: a call that does not match, and a float cut to an integer."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core import compiler, ir
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.typed_passes import NopythonTypeInference

from archmodel.engine.jit.lowering import RowsType, StructType, annotated_type, type_of

STRICT: set[Callable[..., Any]] = set()  # the kernels and intrinsics, whose calls are checked
_Use = tuple[str, types.Type, types.Type]  # what takes a value, the type it wants, the value's


class DialectError(TypeError):
    """A compiled function breaks a rule of the dialect."""

    def __init__(self, file: str, line: int, function: str, cause: str) -> None:
        super().__init__(f"{file}:{line}: in {function}: {cause}")
        self.file, self.line, self.cause = file, line, cause


class _Refused(Exception):
    pass


def _name(kind: types.Type) -> str:
    for family, name in ((types.Boolean, "bool"), (types.Integer, "int"), (types.Float, "float")):
        if isinstance(kind, family):
            return name
    return "int" if isinstance(kind, types.IntEnumMember) else str(kind)


def _fits(wanted: types.Type, given: types.Type) -> bool:
    whole = _name(given) in ("int", "bool")
    return _name(wanted) == _name(given) or (whole and _name(wanted) in ("int", "bool", "float"))


def _arguments(callee: Any, call: ir.Expr, typemap: Any) -> Iterator[_Use]:
    name, parameters = callee.__name__, inspect.signature(callee).parameters
    if call.kws or call.vararg or call.varkwarg:
        raise _Refused(f"{name} takes its arguments one by one, with no keyword or *")
    if len(call.args) != len(parameters):
        raise _Refused(f"{name} takes ({', '.join(parameters)}), not {len(call.args)} arguments")
    for parameter, value in zip(parameters.values(), call.args, strict=True):
        if wanted := annotated_type(parameter.annotation):
            yield f"{name}'s {parameter.name}", wanted, typemap[value.name]


def _uses(statement: Any, state: Any) -> Iterator[_Use]:
    typemap, node = state.typemap, statement.value if type(statement) is ir.Assign else statement
    operation = node.op if isinstance(node, ir.Expr) else None
    if operation == "call":
        callee = getattr(typemap[node.func.name], "typing_key", None)
        if inspect.isfunction(callee) and callee in STRICT:
            yield from _arguments(callee, node, typemap)
    elif operation == "cast":
        yield "the result", state.return_type, typemap[node.value.name]
    elif operation in ("getitem", "static_getitem"):
        index = node.index if operation == "getitem" else node.index_var
        if isinstance(rows := typemap[node.value.name], RowsType):
            yield f"an index of {rows.field}", types.int64, typemap[index.name]
    elif isinstance(node, ir.SetItem | ir.StaticSetItem):
        index = node.index if isinstance(node, ir.SetItem) else node.index_var
        if isinstance(rows := typemap[node.target.name], RowsType):
            yield f"an index of {rows.field}", types.int64, typemap[index.name]
            yield _stored(f"a row of {rows.field}", rows.item, typemap[node.value.name])
    elif isinstance(node, ir.SetAttr) and isinstance(
        owner := typemap[node.target.name], StructType
    ):
        ctype = dict(owner.struct._fields_)[node.attr]
        yield _stored(f"{owner.name}.{node.attr}", ctype, typemap[node.value.name])


def _stored(place: str, ctype: Any, given: types.Type) -> _Use:
    if isinstance(type_of(ctype), StructType | RowsType):
        raise _Refused(f"{place} is not a number, so it cannot be assigned to")
    return place, type_of(ctype), given


@register_pass(mutates_CFG=False, analysis_only=True)
class _Check(AnalysisPass):
    _name = "archmodel_strict"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for statement in (each for block in state.func_ir.blocks.values() for each in block.body):
            try:
                for place, wanted, given in _uses(statement, state):
                    if not _fits(wanted, given):
                        raise _Refused(f"{place} must be {_name(wanted)}, not {_name(given)}")
            except _Refused as refusal:
                at, function = statement.loc, state.func_id.func_name
                raise DialectError(at.filename, at.line, function, str(refusal)) from None
        return False


class StrictCompiler(compiler.CompilerBase):
    def add_passes(self, passes: Any) -> None:
        passes.add_pass_after(_Check, NopythonTypeInference)

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        self.add_passes(passes)
        passes.finalize()
        return [passes]
