"""What people read: progress, summaries and reports. All but the pictures of batches come from a run's files."""
