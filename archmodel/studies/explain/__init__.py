"""`archmodel explain`: where a run's DRAM traffic comes from, and what would lessen it."""

from archmodel.studies.explain.study import explain

__all__ = ["explain"]
