"""What `parallel=` selects: how the ranks share the networks."""
