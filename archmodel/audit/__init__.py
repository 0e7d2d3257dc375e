"""Independent checkers; they share no logic with the engine."""
