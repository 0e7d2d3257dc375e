"""Tiled GEMMs, and the library that chooses their kernels."""
