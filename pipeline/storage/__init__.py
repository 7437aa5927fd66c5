"""Where data may lie besides a folder: in archives, in buckets and on web servers. See `pipeline/stores.py`."""

from pipeline.storage.locations import Location, locate

__all__ = ["Location", "locate"]
