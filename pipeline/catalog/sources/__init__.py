"""What `data=` selects: a file for each choice in conf/data."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
