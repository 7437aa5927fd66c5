"""The loop, its ranks and its optimizers."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
