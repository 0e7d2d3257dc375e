"""Choose each policy of a run: a built-in one by its name, or a user's from a file."""
