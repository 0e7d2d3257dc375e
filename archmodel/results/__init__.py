"""Tables, their storage, baselines and pictures."""

from archmodel.results.result import Result, load, provenance

__all__ = ["Result", "load", "provenance"]
