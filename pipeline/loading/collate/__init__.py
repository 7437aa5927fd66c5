"""What `collate=` selects: a file for each choice in conf/collate."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
