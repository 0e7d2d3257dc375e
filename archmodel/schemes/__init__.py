"""Ways to overlap a GEMM and a collective."""
