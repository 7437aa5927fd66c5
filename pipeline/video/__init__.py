"""Exact, fast access to the frames of video files. The only package that imports av."""

from pipeline.video.reader import Video, VideoReader

__all__ = ["Video", "VideoReader"]
