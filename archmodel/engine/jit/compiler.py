"""Decorators that compile a function for the types in its annotations.

Numba would optimise each kernel alone, and again inside each caller. Here an entry point and all
the kernels under it go into one LLVM module, which is optimised once.
"""

import inspect
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar, cast

from numba import config, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from archmodel.engine.jit.cache import load_or_compile
from archmodel.engine.jit.lowering import type_of
from archmodel.engine.jit.structs import ctype_of

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels allocate nothing and divide by nothing that can be zero.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}


def signature_of(function: Callable[..., Any]) -> Any:
    def numba_type(annotation: Any) -> types.Type:
        if annotation is None:
            return types.none
        return types.int64 if issubclass(annotation, IntEnum) else type_of(ctype_of(annotation))

    *arguments, result = map(numba_type, inspect.get_annotations(function).values())
    return result(*arguments)


class _Program(JITCodeLibrary):
    """The module of one entry point."""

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


class _EntryCompiler(compiler.Compiler):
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
    return function


def kernel(function: Function) -> Function:
    """A function that only other kernels call."""
    return _register(function, merged=False)


def inline(function: Function) -> Function:
    """A kernel on a hot path, which is merged into its callers."""
    return _register(function, merged=True)


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk."""
    if config.DISABLE_JIT:
        return function
    compiled: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            options = {**_OPTIONS, "nogil": True}
            dispatcher = CPUDispatcher(
                function, targetoptions=options, pipeline_class=_EntryCompiler
            )
            compiled.append(load_or_compile(dispatcher, signature_of(function)))
        return compiled[0](*arguments)

    return cast(Function, call)
