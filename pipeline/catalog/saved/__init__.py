"""A large dataset's catalogs are worked out once, and then mapped from a file. Start with `starts.py`."""
