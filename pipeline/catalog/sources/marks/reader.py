"""Marks may be on pictures or on frames of videos, and a model that learnt from the one is used on the other."""

from pipeline.images.pictures import ImageReader
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.reader import RgbReader, VideoReader


class PictureOrVideo(ImageReader):
    suffixes = (*ImageReader.suffixes, *VideoReader.suffixes)

    def _reader(self, is_picture: bool) -> RgbReader:
        if is_picture:
            return ImageReader(short_side=self.short_side, bit_depth=self.bit_depth)
        return VideoReader(short_side=self.short_side)

    def index(self, path: AnyPath) -> FileIndex:
        return self._reader(path.suffix.lower() in ImageReader.suffixes).index(path)

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        return self._reader(not index.rate).read(path, index, frames)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return self._reader(not index.rate).facts(index)

    def index_key(self) -> str:
        return f"{ImageReader().index_key()} or {VideoReader().index_key()}"

    def cache_key(self) -> str:
        return f"{self._reader(True).cache_key()} or {self._reader(False).cache_key()}"
