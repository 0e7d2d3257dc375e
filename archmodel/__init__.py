"""A cycle-level model of a GPU's memory system."""

__version__ = "0.1.0"
