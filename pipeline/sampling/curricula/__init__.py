"""What `curriculum=` selects: shapes of training batches that follow the step."""
