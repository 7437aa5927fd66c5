"""What `sampler=` selects: a file for each choice in conf/sampler."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
