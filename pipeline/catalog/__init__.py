"""Which files there are, with their labels and splits: a source lists entries, and `load` makes catalogs of them."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
