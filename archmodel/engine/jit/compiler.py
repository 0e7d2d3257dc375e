"""Decorators that compile a function for the types in its annotations.

Numba would optimise each kernel alone, and again inside each caller. Here an entry point and all
the kernels under it go into one LLVM module, which is optimised once.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from archmodel.engine.jit.cache import load_or_compile
from archmodel.engine.jit.lowering import annotated_type
from archmodel.engine.jit.strict import STRICT, DialectError, StrictCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels allocate nothing and divide by nothing that can be zero.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}
_PASSED_AS: dict[Any, Any] = {
    int: (int, np.integer),
    float: (float, int, np.number),
    bool: (bool, np.bool_),
}


def signature_of(function: Callable[..., Any]) -> Any:
    declared = inspect.signature(function)
    kinds = [parameter.annotation for parameter in declared.parameters.values()]
    kinds.append(declared.return_annotation)
    *arguments, result = (
        None if kind is declared.empty else annotated_type(kind) for kind in kinds
    )
    if None in (*arguments, result):
        code = function.__code__
        cause = "annotate each argument and the result, as int, float, bool, an IntEnum or a Struct"
        raise DialectError(code.co_filename, code.co_firstlineno, function.__name__, cause)
    return signature(result, *arguments)


class _Program(JITCodeLibrary):
    """The module of one entry point."""

    trusts_indices = True  # a user's code has every index of `Rows` checked

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.enable_object_caching()
        self._kernels: dict[Callable[..., Any], Any] = {}

    def add_kernel(self, context: Any, function: Callable[..., Any], merged: bool) -> Any:
        if function not in self._kernels:
            flags = compiler.Flags()
            options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": merged}
            CPUDispatcher.targetdescr.options.parse_as_flags(flags, options)
            flags.no_compile = True
            call = signature_of(function)
            self._kernels[function] = compiler.compile_extra(
                context.typing_context,
                CPUDispatcher.targetdescr.target_context,
                function,
                call.args,
                call.return_type,
                flags,
                {},
                library=self,
                pipeline_class=StrictCompiler,
            ).fndesc
        return self._kernels[function]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for description in self._kernels.values():
            function = self._final_module.get_function(description.llvm_func_name)
            function.linkage = "internal"
            if not description.inline:
                function.add_function_attribute("noinline")
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=False)
        passes.run(self._final_module, builder)


class _EntryCompiler(StrictCompiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Program(target.codegen(), "archmodel"), *rest)


def _register(function: Function, *, merged: bool) -> Function:
    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, _args: Any, _keywords: Any) -> Any:
            return signature_of(function)

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        description = context.active_code_library.add_kernel(context, function, merged)
        return context.call_internal(builder, description, call, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)
    STRICT.add(function)
    return function


def kernel(function: Function) -> Function:
    """A function that only other kernels call."""
    return _register(function, merged=False)


def inline(function: Function) -> Function:
    """A kernel on a hot path, which is merged into its callers."""
    return _register(function, merged=True)


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL; the engine's own are cached on disk."""
    compiled: list[Callable[..., Any]] = [function] if config.DISABLE_JIT else []
    kinds: list[Any] = [
        _PASSED_AS.get(kind, kind) for kind in inspect.get_annotations(function).values()
    ][:-1]

    def call(*arguments: Any) -> Any:
        if len(arguments) != len(kinds) or not all(map(isinstance, arguments, kinds)):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise TypeError(f"{function.__name__}{inspect.signature(function)} got ({given})")
        if not compiled:
            options = {**_OPTIONS, "nogil": True}
            dispatcher = CPUDispatcher(
                function, targetoptions=options, pipeline_class=_EntryCompiler
            )
            compiled.append(load_or_compile(dispatcher, signature_of(function)))
        return compiled[0](*arguments)

    return cast(Function, call)
