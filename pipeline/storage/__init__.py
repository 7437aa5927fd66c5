"""Reads data from folders, archives, buckets and web servers. `base.py` defines what a store is."""
