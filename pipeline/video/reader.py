"""The reader of video files, and `Video`, which reads a single file directly."""

import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from pydantic import PositiveInt

from pipeline.common.clock import end_time, frame_times
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp
from pipeline.video.container import ToRgb, capped
from pipeline.video.decode import decode, keyframes
from pipeline.video.faults import ruling_out_machine_faults
from pipeline.video.index import index_video
from pipeline.video.kinds import SUFFIXES
from pipeline.video.opened import close_idle
from pipeline.video.stream import stream_frames

# Changing this rebuilds the indexes, but not the cache. `FileIndex.corrections` rebuilds just the cache entries that
# need it.
INDEX_REVISION = " index 3"


class RgbReader(Reader):
    """Videos and images share this base. Their index holds a height and a width, which `short_side` may shrink."""

    same_layout = False
    reads_stores = True

    short_side: PositiveInt | None = None

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.uint8, (*capped(index.details["height"], index.details["width"], self.short_side), 3)))

    def full_size(self, index: FileIndex) -> tuple[int, ...]:
        return index.details["height"], index.details["width"]

    def aspect(self, index: FileIndex) -> float:
        return index.details.get("width", 0) / index.details.get("height", 1)


class VideoReader(RgbReader):
    """Reads the frames of video files."""

    suffixes = SUFFIXES
    thread_safe = True

    def index(self, path: AnyPath) -> FileIndex:
        with ruling_out_machine_faults(path, reread=True):
            return index_video(path)

    def numbers_every_frame(self, index: FileIndex) -> bool:
        """Says whether the index's frames are all of the file's. A subclass may leave some out."""
        return True

    def keyframe_numbers(self, index: FileIndex) -> Ints:
        return keyframes(index.details)

    def converter(self, index: FileIndex) -> ToRgb:
        height, width, _ = self.layout(index).shape
        return ToRgb(height, width, index.details["turns"], index.details.get("mirrored", False))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        to_rgb = self.converter(index)
        with ruling_out_machine_faults(path):
            decoded = [(number, to_rgb(frame)) for number, frame in decode(path, index.details, frames.tolist())]
        return Frames([pixels for _, pixels in decoded], np.array([number for number, _ in decoded], np.int64))

    def one_pass(self, path: AnyPath, index: FileIndex, frames: Ints) -> Iterator[tuple[int, np.ndarray]] | None:
        if type(self).read is not VideoReader.read:  # do not bypass a subclass's own `read`
            return None
        return stream_frames(self, path, index, frames)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        details = index.details
        return {
            "seconds": end_time(index) - index.start,
            "frames": index.length,
            "size": f"{details['width']}x{details['height']}",
            "frame rate": "variable" if index.times else f"{index.rate:.4g}",
            "codec": details["codec"],
            "keyframe spacing": index.length / len(details.get("keyframes") or details["entries"]),
        }

    def index_key(self) -> str:
        return f"video {self.version} av {av.__version__}{INDEX_REVISION}"  # entry points hold for one FFmpeg build

    def cache_key(self) -> str:
        return f"{self!r} {self.index_key().replace(INDEX_REVISION, '')}"


class Video:
    """Random access to one file. Frame i is the i-th frame of a front-to-back decode, as a player shows it.

    It holds no open file, so it needs no closing and may be sent to other processes.
    """

    def __init__(self, path: str | os.PathLike[str], *, short_side: int | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        file_stamp(self.path)  # raises a clear error for a missing or empty file
        self.reader = VideoReader(short_side=short_side)
        self.index = self.reader.index(self.path)
        self.height, self.width, _ = self.reader.layout(self.index).shape

    def __len__(self) -> int:
        return self.index.length

    @property
    def fps(self) -> float:
        """The mean frame rate."""
        return self.index.rate

    @property
    def times(self) -> np.ndarray:
        """When each frame is shown, in seconds on a player's clock."""
        return frame_times(self.index)

    def read(self, frames: Iterable[int]) -> np.ndarray:
        """Returns these frames as uint8 `[T, H, W, 3]`. The numbers may be in any order, and may repeat."""
        numbers = np.array([operator.index(number) for number in frames], np.int64)
        outside = numbers[(numbers < 0) | (numbers >= len(self))]
        if len(outside):
            raise IndexError(f"{self.path} has frames 0 to {len(self) - 1}, and no frame {outside[0]}.")
        wanted, order = np.unique(numbers, return_inverse=True)
        data = self.reader.read(self.path, self.index, wanted).data
        close_idle()
        return np.array([data[i] for i in order], np.uint8).reshape(-1, self.height, self.width, 3)
