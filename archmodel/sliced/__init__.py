"""Distributed matmul by slicing (Brock and Golin, arXiv 2510.08874).

Layouts give operations, and operations give each GPU a schedule of jobs. Nothing here has a clock.
"""
