"""What `clip=` selects: a file for each choice in conf/clip."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
