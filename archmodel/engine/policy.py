"""Choose the arbiter's policy, and load one that a user has written."""

import ctypes
import inspect
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.errors import NumbaError

from archmodel.engine.arbiter.state import Arbiter, Policy
from archmodel.engine.arbiter.views import ChannelView, Choice
from archmodel.engine.jit.intrinsics import CALLBACK
from archmodel.engine.jit.lowering import StructType
from archmodel.errors import InputError, did_you_mean
from archmodel.plan.model import Plan

UserPolicy = Callable[[ChannelView], int]
BUILT_IN = {
    "round-robin": Policy.ROUND_ROBIN,
    "priority": Policy.PRIORITY,
    "threshold": Policy.THRESHOLD,
    "adaptive": Policy.ADAPTIVE,
}
FAILED = -2


def _describe(error: BaseException, path: str) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    cause = error.msg if isinstance(error, SyntaxError) else error
    return f"{path}{f':{line}' if line else ''}: {type(error).__name__}: {cause}"


def read_policy(path: str) -> UserPolicy:
    """The file's function `policy`, or its only function."""
    if not Path(path).is_file():
        raise InputError(f"arbiter.policy: {path}: no such file")
    try:
        names = runpy.run_path(path)
    except Exception as error:
        raise InputError(_describe(error, path)) from None
    own = [
        f for f in names.values() if getattr(f, "__code__", None) and f.__code__.co_filename == path
    ]
    function: UserPolicy | None = names.get("policy", own[0] if len(own) == 1 else None)
    if not callable(function):
        raise InputError(f"{path}: define a function policy(view) that returns a Choice")
    return function


def _compile(function: UserPolicy) -> Any:
    """Anew for each run: Numba freezes the globals that it reads, and they may have changed."""
    signature = numba.int64(StructType(ChannelView))
    try:
        inner = numba.njit(signature, boundscheck=True)(function)
    except (NumbaError, TypeError) as error:
        code, at = function.__code__, getattr(error, "loc", None)
        line = at.line if at and at.filename == code.co_filename else code.co_firstlineno
        lines = [text.strip() for text in str(error).splitlines() if text.strip()]
        cause = next(
            text for text in lines if not text.startswith("Failed in") or text == lines[-1]
        )
        if "from none to int64" in cause or "Optional" in cause:
            cause = "it can end without returning a Choice"
        raise InputError(
            f"{code.co_filename}:{line}: the policy does not compile: {cause[:120]}; "
            "arbiter.compiled=false runs it as plain Python"
        ) from None

    def guarded(view: ChannelView) -> int:
        try:
            return inner(view)
        except Exception:
            return FAILED

    return numba.cfunc(signature)(guarded)


class ChosenPolicy:
    """Keeps a user's function alive for the run, and holds the error that it may raise."""

    def __init__(self, plan: Plan, function: UserPolicy | None) -> None:
        arbiter = plan.machine.arbiter
        self.name = plan.policy if arbiter.policy == "auto" else arbiter.policy
        self._error: BaseException | None = None
        self._address = 0
        if function is None and self.name not in BUILT_IN:
            if not self.name.lower().endswith(".py"):
                hint = did_you_mean(self.name, [*BUILT_IN, "FILE.py"])
                raise InputError(f"arbiter.policy: unknown policy {self.name}{hint}")
            function = read_policy(self.name)
        self._function: Any = getattr(function, "py_func", function)
        function = self._function
        if function is None:
            return
        if not inspect.isfunction(function):
            raise InputError(
                f"a policy must be a plain function, not a {type(function).__name__}; "
                "name a file with arbiter.policy=FILE.py"
            )
        named = function.__name__ != "policy"
        self.name = function.__name__ if named else Path(function.__code__.co_filename).name
        if arbiter.compiled and not numba.config.DISABLE_JIT:
            self._callee = _compile(function)
            self._address = self._callee.address
        else:
            self._callee = CALLBACK(self._call_in_python)
            self._address = ctypes.cast(self._callee, ctypes.c_void_p).value or 0

    def _call_in_python(self, address: int) -> int:
        view: Any = ChannelView.from_address(address)  # type: ignore[attr-defined]
        try:
            return FAILED if self._error else Choice(self._function(view))
        except BaseException as error:  # it cannot pass through the compiled frames
            self._error = error
            return FAILED

    def install(self, arbiter: Arbiter) -> None:
        arbiter.policy = Policy.USER if self._address else BUILT_IN[self.name]
        arbiter.user_function = self._address

    def raise_if_failed(self, arbiter: Arbiter) -> None:
        if not arbiter.failed:
            return
        path = self._function.__code__.co_filename
        if isinstance(self._error, Exception):
            raise InputError(_describe(self._error, path)) from self._error
        raise self._error or InputError(
            f"{path}: the policy raised an error or returned no Choice; "
            "arbiter.compiled=false shows where"
        )
