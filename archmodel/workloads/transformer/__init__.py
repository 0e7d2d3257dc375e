"""Transformers: their dimensions, and the kernels that one GPU runs."""
