"""What `loader=` selects: a file for each choice in conf/loader."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
