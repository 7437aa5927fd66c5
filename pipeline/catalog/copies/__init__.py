"""Finds near copies: videos that show the same footage, though their files differ."""
