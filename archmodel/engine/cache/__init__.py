"""The last-level cache, and the crossbar from it to the memory controllers."""
