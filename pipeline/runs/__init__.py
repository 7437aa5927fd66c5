"""A run's folder: its record, its identity, its items, its mapping log and its checkpoints."""
