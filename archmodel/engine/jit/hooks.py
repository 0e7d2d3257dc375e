"""The private names of Numba that this package overrides or calls.

Numba would skip an override whose method it has renamed, and the engine would then be slow or
wrong in silence. So the import fails instead.
"""

import functools
import importlib

import numba

HOOKS = (
    "codegen.JITCodeLibrary._optimize_functions",
    "codegen.JITCodeLibrary._optimize_final_module",
    "codegen.JITCPUCodegen._module_pass_manager",
    "caching.Cache._impl_class",
    "caching.Cache._load_overload",
    "caching.CacheImpl._locator_classes",
    "compiler.compile_extra",
    "compiler.CompilerBase.define_pipelines",
    "compiler.DefaultPassBuilder.define_nopython_pipeline",
    "options.DefaultOptions._nrt",
    "registry.CPUDispatcher",
    "typed_passes.NopythonTypeInference",
    "untyped_passes.InlineClosureLikes",
)


def require_hooks() -> None:
    for hook in HOOKS:
        module, *names = hook.split(".")
        try:
            functools.reduce(getattr, names, importlib.import_module(f"numba.core.{module}"))
        except (ImportError, AttributeError):
            raise ImportError(
                f"Numba {numba.__version__} has no numba.core.{hook}, which archmodel's engine "
                "needs; install archmodel again, to get a Numba that it supports"
            ) from None


require_hooks()
