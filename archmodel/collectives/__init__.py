"""Collective algorithms, their language and their runtime."""
