"""Arrays behind the same reader interface as video: a row is a frame."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
