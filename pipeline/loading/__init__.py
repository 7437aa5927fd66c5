"""From a plan to a batch: read (through the cache), fill the fields, and hand over to the main process."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
