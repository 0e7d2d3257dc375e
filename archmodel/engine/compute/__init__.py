"""Compute units, copy engines and the host, and the tasks that run on them."""
