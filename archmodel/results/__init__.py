"""Tables, storage, baselines and pictures."""
