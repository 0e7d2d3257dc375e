"""A cycle-level model of a GPU's memory system."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each public name, and the module that is imported when the name is first used.
_PUBLIC = {
    "calibrate": "studies.calibrate",
    "check": "studies.check",
    "collective": "studies.collective",
    "compare": "studies.compare",
    "compile": "studies.compile",
    "explain": "studies.explain",
    "info": "studies.info",
    "make_trace": "studies.trace",
    "matmul": "studies.matmul",
    "model": "studies.model",
    "profile": "studies.profile",
    "replay": "studies.replay",
    "report": "results.report",
    "sweep": "studies.sweep",
    "validate": "validation",
    "load": "results",
    "load_machine": "machine",
    "Machine": "machine",
    "Result": "results",
    "InputError": "errors",
    "StallError": "errors",
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
