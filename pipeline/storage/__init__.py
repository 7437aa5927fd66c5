"""Where data may lie: in folders, in archives, in buckets and on web servers. `base.py` says what a store is."""
