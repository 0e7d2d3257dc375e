"""The links between GPUs."""
