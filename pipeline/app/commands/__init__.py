"""A file for each command of `clipline`. Delete one, and its command is gone."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
