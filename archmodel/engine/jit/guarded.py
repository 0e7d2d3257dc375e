"""Compile a user's function so that it can neither hang the engine nor reach outside its view."""

import inspect
from types import CellType, FunctionType
from typing import Any

import numba
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import register_jitable

from archmodel.engine.jit.strict import DialectError, StrictCompiler

MAX_TURNS = 1_000_000  # of all the loops of one call


class EndlessLoopError(Exception):
    pass


@register_jitable
def _count_turn(turns: int) -> int:
    if turns >= MAX_TURNS:
        raise EndlessLoopError
    return turns + 1


@register_pass(mutates_CFG=False, analysis_only=False)
class _CountTurns(FunctionPass):
    _name = "archmodel_count_turns"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        headers, first = compute_cfg_from_blocks(blocks).loops(), blocks[min(blocks)]
        if not headers:
            return False
        turns, count = (first.scope.redefine(name, first.loc) for name in ("turns", "$count"))
        for block in (blocks[label] for label in headers):
            block.prepend(ir.Assign(ir.Expr.call(count, [turns], (), block.loc), turns, block.loc))
        first.prepend(ir.Assign(ir.Const(0, first.loc, use_literal_type=False), turns, first.loc))
        first.prepend(ir.Assign(ir.Global("count", _count_turn, first.loc), count, first.loc))
        state.func_ir._definitions = build_definitions(blocks)
        return True


class _GuardedCompiler(StrictCompiler):
    def add_passes(self, passes: Any) -> None:
        super().add_passes(passes)
        passes.add_pass_after(_CountTurns, InlineClosureLikes)


def _with_helpers(function: Any, callers: tuple[Any, ...] = ()) -> Any:
    """A compiled copy, in which the functions of its own file that it calls are compiled too."""
    callers, code = (*callers, function), function.__code__

    def compiled(value: Any) -> Any:
        helper = getattr(value, "py_func", value)
        is_own = inspect.isfunction(helper) and helper.__code__.co_filename == code.co_filename
        return _with_helpers(helper, callers) if is_own and helper not in callers else value

    names = function.__globals__
    names = names | {name: compiled(names[name]) for name in code.co_names if name in names}
    cells = tuple(CellType(compiled(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(code, names, function.__name__, function.__defaults__, cells)
    return numba.njit(boundscheck=True, pipeline_class=_GuardedCompiler)(copy)


def compile_guarded(function: Any, argument: Any, result: Any) -> Any:
    """Whatever keeps it from compiling is raised as a DialectError."""
    code = function.__code__
    line, cause = code.co_firstlineno, "it must take one argument, the view"
    try:
        if code.co_argcount == 1:
            dispatcher = _with_helpers(function)
            dispatcher.compile(result(argument))
            dispatcher.disable_compile()
            return dispatcher
    except DialectError:
        raise
    except (NumbaError, UnsupportedBytecodeError, TypeError, ValueError) as error:
        at = getattr(error, "loc", None)
        line = at.line if at and at.filename == code.co_filename else line
        lines = [text.strip() for text in str(error).splitlines() if text.strip()]
        cause = next(t for t in lines if not t.startswith("Failed in") or t == lines[-1])[:120]
        if "from none to int64" in cause or "Optional" in cause:
            cause = "it can end without returning an answer"
    raise DialectError(code.co_filename, line, function.__name__, cause)
