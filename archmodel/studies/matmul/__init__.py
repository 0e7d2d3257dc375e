"""`archmodel.matmul`: a distributed matmul for given layouts, or the search for the best ones."""

from archmodel.studies.matmul.study import matmul

__all__ = ["matmul"]
