"""Compare the model with outside references."""
