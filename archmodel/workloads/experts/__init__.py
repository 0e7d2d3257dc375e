"""Expert parallelism: which GPU gets which token, and the kernels that each GPU runs."""
