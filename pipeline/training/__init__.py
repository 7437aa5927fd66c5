"""The loop, its ranks and its optimizers."""
