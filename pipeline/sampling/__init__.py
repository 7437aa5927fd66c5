"""Which frames of which items each step holds. NumPy only, and no file is opened."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
