"""Decorators that compile a function once, for the types in its annotations."""

import inspect
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar, cast

from numba import config, types
from numba.core.registry import CPUDispatcher

from archmodel.engine.jit.cache import load_or_compile
from archmodel.engine.jit.lowering import type_of
from archmodel.engine.jit.structs import STRUCTS, ctype_of

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels allocate nothing and divide by nothing that can be zero.
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def signature_of(function: Callable[..., Any]) -> Any:
    def numba_type(annotation: Any) -> types.Type:
        if annotation is None:
            return types.none
        kind = STRUCTS[annotation] if isinstance(annotation, str) else annotation
        return types.int64 if issubclass(kind, IntEnum) else type_of(ctype_of(kind))

    *arguments, result = map(numba_type, inspect.get_annotations(function).values())
    return result(*arguments)


class _Kernel(CPUDispatcher):
    """Compiled when its first caller is, so a cached entry point compiles nothing."""

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        if not self.overloads:
            self.compile(signature_of(self.py_func))
            self.disable_compile()
        return super().get_call_template(args, keywords)


def _kernel(function: Function, **options: bool) -> Function:
    if config.DISABLE_JIT:
        return function
    options = {**_OPTIONS, "no_cpython_wrapper": True, "no_rewrites": True, **options}
    return cast(Function, _Kernel(function, targetoptions=options))


def kernel(function: Function) -> Function:
    """A function that only other kernels call."""
    return _kernel(function)


def inline(function: Function) -> Function:
    """A kernel on a hot path, which is merged into its callers."""
    return _kernel(function, forceinline=True)


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk."""
    if config.DISABLE_JIT:
        return function
    compiled: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            dispatcher = CPUDispatcher(function, targetoptions={**_OPTIONS, "nogil": True})
            compiled.append(load_or_compile(dispatcher, signature_of(function)))
        return compiled[0](*arguments)

    return cast(Function, call)
