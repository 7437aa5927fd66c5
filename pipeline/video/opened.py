"""Each process keeps its last few MP4 and MOV files open, because opening one reads a table of all its frames.

Only the container stays open. Every read gets a new decoder, which takes 0.1 ms, so its pixels cannot depend on an
earlier read. Fragmented MP4 and other containers are not kept, because they learn where to seek as they go.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av

from pipeline.storage.base import AnyPath
from pipeline.storage.folders import file_stamp
from pipeline.video.container import demux, fresh_decoder, open_video

MOST_OPEN = 16
Key = tuple[str, int, str]  # a path, a stream, and the file's stamp


class Opened:
    def __init__(self, path: AnyPath, stream_index: int, length: int) -> None:
        self.stack = ExitStack()
        self.container, self.stream = self.stack.enter_context(open_video(path, stream_index, probing=False))
        self.is_mp4 = self.container.format.name.startswith("mov")
        lists_every_frame = self.is_mp4 and self.stream.frames >= length
        self.is_reusable = lists_every_frame and isinstance(path, Path)

    def decoder(self) -> av.VideoCodecContext:
        """Returns a new decoder for MP4, and the stream's own decoder for other containers.

        Matroska tells its own decoder where the chroma samples lie, and PyAV cannot copy that to a new one.
        """
        return fresh_decoder(self.stream) if self.is_mp4 else self.stream.codec_context

    def packets(self) -> Iterator[av.Packet]:
        for packet in demux(self.container, self.stream):
            if packet.has_sidedata("new_extradata"):  # the container would not repeat it for the next decoder
                self.is_reusable = False
            if packet.size:
                yield packet


_idle: dict[Key, Opened] = {}  # the one that was used last comes last
_lock = threading.Lock()


@contextmanager
def opened(path: AnyPath, stream_index: int, length: int) -> Iterator[Opened]:
    """Yields the open file, for this block's sole use. It is kept open for reuse only if the block raises no error."""
    key = str(path), stream_index, file_stamp(path) if isinstance(path, Path) else ""
    with _lock:
        video = _idle.pop(key, None)
    video = video or Opened(path, stream_index, length)
    with video.stack:  # closes the file, and translates any error as `open_video` does
        yield video
        if video.is_reusable:
            video.stack = video.stack.pop_all()
            _keep(key, video)


def _keep(key: Key, video: Opened) -> None:
    with _lock:
        if _idle.setdefault(key, video) is not video:  # another thread was quicker
            video.stack.close()
        if len(_idle) > MOST_OPEN:
            _idle.pop(next(iter(_idle))).stack.close()


def close_idle() -> None:
    with _lock:
        while _idle:
            _idle.popitem()[1].stack.close()


def _after_fork() -> None:
    """A child shares its parent's position in each file, so it must open its own."""
    _lock.release()
    close_idle()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
