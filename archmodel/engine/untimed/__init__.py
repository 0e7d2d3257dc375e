"""What `explain` works out from the order of accesses alone. No run's result depends on it."""
