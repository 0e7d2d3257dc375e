"""A whole transformer: each distinct layer is simulated once, and counted for all like it."""

from archmodel.studies.model.study import model

__all__ = ["model"]
