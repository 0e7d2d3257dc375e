"""Stream a PyTorch profiler trace, and keep a few numbers of each event that matters."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from archmodel.errors import InputError
from archmodel.io import foreign
from archmodel.io.json_file import stream_json
from archmodel.io.paths import PathLike
from archmodel.io.text import read_start
from archmodel.trace.profile.operators import Call, call_of, recorded_collective

Value = TypeVar("Value", bound=Hashable)

NONE = -1
# Files from before 2022 have the second name of each.
_OPERATORS = ("cpu_op", "operator", "user_annotation")
_LAUNCHES = ("cuda_runtime", "runtime", "cuda_driver")
_COPIES = ("gpu_memcpy", "memcpy", "gpu_memset", "memset")
_LATEST_US = 1e17  # far past the microseconds since 1970


class Numbering(dict[Value, int], Generic[Value]):
    """Gives each new value the next number, so that events hold numbers alone."""

    def __missing__(self, value: Value) -> int:
        return self.setdefault(value, len(self))


class _Table:
    """Eight bytes a cell: a long profile has millions of kernels."""

    def __init__(self, *times: str, numbers: str) -> None:
        self.columns: dict[str, array[Any]] = {name: array("d") for name in times}
        self.columns |= {name: array("q") for name in numbers.split()}

    def add(self, *row: float) -> None:
        for column, value in zip(self.columns.values(), row, strict=True):
            column.append(value)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({name: np.asarray(cells) for name, cells in self.columns.items()})


class Events:
    """`work` is what ran on a GPU: kernels, copies and fills."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.calls: Numbering[Call] = Numbering()
        self.kernels: Numbering[tuple[str, tuple[int, ...]]] = Numbering()  # a name and a grid
        self.operators = _Table("start_us", "end_us", numbers="thread call")
        self.launches = _Table("launch_us", numbers="thread correlation")
        self.work = _Table("start_us", "length_us", numbers="device correlation kernel copy call")
        self.counts: dict[str, int] = defaultdict(int)
        self._threads: Numbering[tuple[str, str]] = Numbering()
        self._seen = 0
        self.header = self._read()

    def _read(self) -> Mapping[str, Any]:
        try:
            document = stream_json(self.path, self._take)
            if isinstance(document, dict) and not isinstance(document.get("traceEvents"), list):
                raise InputError(f"{self.path}: not a PyTorch profile: it has no `traceEvents`")
        except InputError:
            if not (self._seen or re.search(foreign.PROFILE, start := read_start(self.path))):
                foreign.refuse_text(self.path, start)
            raise
        return document | {"traceEvents": None} if isinstance(document, dict) else {}

    def _take(self, event: dict[str, Any]) -> Any:
        """An event leaves None behind. Any other object stays as it is."""
        if "ph" not in event and not ("ts" in event and "cat" in event):
            return event
        self._seen += 1
        try:
            if str(event["ph"]).strip().upper() == "X":
                self._keep(str(event.get("cat")).strip().lower(), event)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = "it has a field of the wrong form"
            if isinstance(error, InputError | KeyError):
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            name = repr(event.get("name", ""))[:60]
            raise InputError(f"{self.path}, event {self._seen} ({name}): {cause}") from None
        return None

    def _keep(self, category: str, event: Mapping[str, Any]) -> None:
        arguments = event.get("args") or {}
        if category in _OPERATORS:
            self.counts["operators"] += 1
            if call := call_of(event["name"].strip(), arguments):
                start_us = _time(event, "ts")
                end_us = start_us + _time(event, "dur")
                self.operators.add(start_us, end_us, self._thread(event), self.calls[call])
        elif category in _LAUNCHES and "correlation" in arguments:
            self.launches.add(
                _time(event, "ts"), self._thread(event), int(arguments["correlation"])
            )
        elif category == "kernel" or category in _COPIES:
            call = recorded_collective(arguments) if "Collective name" in arguments else None
            self.counts["in graphs"] += bool(arguments.get("graph id"))
            self.work.add(
                _time(event, "ts"),
                _time(event, "dur"),
                int(arguments.get("device", 0)),
                int(arguments.get("correlation", NONE)),
                self.kernels[event["name"].strip(), tuple(map(int, arguments.get("grid", ())))],
                category in _COPIES,
                self.calls[call] if call else NONE,
            )

    def _thread(self, event: Mapping[str, Any]) -> int:
        return self._threads[str(event.get("pid")), str(event["tid"])]


def _time(event: Mapping[str, Any], name: str) -> float:
    value = math.nan if isinstance(event[name], bool) else float(event[name])
    if not (0 if name == "dur" else -_LATEST_US) <= value < _LATEST_US:
        raise InputError(f"its `{name}`, {repr(event[name])[:40]}, is not a time")
    return value
