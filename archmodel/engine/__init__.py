"""The simulator: one file a hardware unit, compiled by Numba."""

from archmodel.engine.driver import run, run_requests

__all__ = ["run", "run_requests"]
