"""Plans for a distributed matmul: `sliced`, and the `dtensor` baseline."""
