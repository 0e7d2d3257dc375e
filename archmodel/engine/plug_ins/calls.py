"""Give a user's function an address that the engine can call, compiled or as plain Python.

No error can pass through the engine's frames. So a function that fails answers FAILED, and its
error is kept for when the loop next returns to Python.
"""

import ctypes
import numbers
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numba
import numpy as np

from archmodel.engine.core.plug_in import FAILED
from archmodel.engine.jit import call_address
from archmodel.engine.jit.guarded import EndlessLoopError, compile_guarded
from archmodel.engine.jit.intrinsics import CALLBACK
from archmodel.engine.jit.lowering import StructType
from archmodel.engine.jit.strict import DialectError
from archmodel.engine.plug_ins.kinds import Role
from archmodel.errors import InputError
from archmodel.io.scripts import describe_error

MAX_STEPS = 5_000_000  # of the interpreter, in one call


def plain(function: Any) -> Any:
    """The function under a `@numba.njit`, if there is one."""
    return getattr(function, "py_func", function)


@contextmanager
def _counting_steps() -> Iterator[None]:
    steps, before = 0, sys.gettrace()

    def count(frame: Any, _event: str, _argument: Any) -> Any:
        nonlocal steps
        steps += 1
        frame.f_trace_opcodes = True  # `while True: pass` never starts a line
        if steps > MAX_STEPS:
            raise EndlessLoopError
        return count

    sys.settrace(count)
    try:
        yield
    finally:
        if sys.gettrace() in (count, None):  # else a breakpoint has taken over
            sys.settrace(before)


class UserFunction:
    def __init__(self, function: Any, role: Role, compiled_key: str, compiled: bool) -> None:
        self.function, self.role, self.compiled_key = function, role, compiled_key
        self.path = function.__code__.co_filename
        self.compiled = compiled and not numba.config.DISABLE_JIT
        self._error: BaseException | None = None
        self._in_python = CALLBACK(self._call_in_python)
        self.address = ctypes.cast(self._in_python, ctypes.c_void_p).value or 0
        if self.compiled:
            self._compiled = self._compile(self.address)
            self.address = self._compiled.address

    def _compile(self, in_python: int) -> Any:
        """Anew for each run: Numba freezes the globals that it reads, and they may have changed."""
        view = StructType(self.role.view)
        try:
            inner = compile_guarded(
                self.function, view, numba.int64 if self.role.answer else numba.none
            )
        except DialectError as error:
            raise InputError(
                f"{error.file}, line {error.line}: {self.role.name} does not compile: "
                f"{error.cause}; {self.compiled_key}=false runs it as plain Python"
            ) from None
        answers = self.role.answer is not None

        def guarded(view: Any) -> int:
            try:
                if answers:
                    return inner(view)
                inner(view)
                return 0
            except Exception:
                call_address(in_python, view)  # once more, since only Python knows the line
                return FAILED

        return numba.cfunc(numba.int64(view))(guarded)

    def _call_in_python(self, address: int) -> int:
        view = self.role.view.from_address(address)
        try:
            if sys.gettrace() and not self.compiled:  # a debugger's
                answer = self.function(view)
            else:
                with _counting_steps():
                    answer = self.function(view)
            if not self.role.answer and answer is None:
                return 0
            is_whole = isinstance(answer, numbers.Integral | np.bool_)
            if self.role.answer and is_whole and FAILED < int(answer) < -FAILED:
                return int(answer)
            self._error = self._wrong(answer)
        except EndlessLoopError as error:
            cause = describe_error(error, self.path).partition(": EndlessLoopError")[0]
            self._error = InputError(
                f"{cause}: {self.role.name} does not return; is a loop endless?"
            )
        except (Exception, SystemExit) as error:
            self._error = InputError(describe_error(error, self.path))
            self._error.__cause__ = error
        except BaseException as interrupt:
            self._error = interrupt
        return FAILED

    def _wrong(self, answer: object) -> InputError:
        return InputError(
            f"{self.path}: {self.role.name} returned {repr(answer)[:40]}, "
            f"but must return {self.role.answer or 'nothing'}"
        )

    def raise_fault(self, answer: int) -> NoReturn:
        if answer != FAILED:
            raise self._wrong(answer)
        raise self._error or InputError(
            f"{self.path}: {self.role.name} raised an error, or looped for too long; "
            f"{self.compiled_key}=false runs it as plain Python"
        )
