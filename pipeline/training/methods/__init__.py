"""What `method=` selects: who owns the training step."""
