"""Reading a user's table: a file for each format, and then what its columns and cells mean."""

from pipeline.moved import moved_from

__getattr__ = moved_from(__name__)
