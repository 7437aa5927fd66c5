"""Where data may lie: in folders, in archives, in buckets and on web servers. `base.py` says what a store is."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
