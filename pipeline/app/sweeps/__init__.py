"""Starts and ends a sweep, and runs `hydra/sweeper=search`, which can be interrupted, continued and extended."""
