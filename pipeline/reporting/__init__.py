"""Shows progress, and writes summaries and reports. All but the pictures of batches are made from a run's files."""
