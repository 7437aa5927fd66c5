"""The two ways to reach a frame. `index.py` decides which one a file allows.

By timestamp: each packet's timestamp identifies its frame, so seek to a keyframe and skip what is not needed.

By counting: only the order of the decoder's output can be trusted, so count from a verified entry point.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import dropwhile, groupby
from typing import Any

import av
import numpy as np

from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video.container import demux, fresh_decoder, open_video
from pipeline.video.opened import Opened, opened

REOPEN_GAP = 8  # when counting, decoding this many unwanted frames costs about as much as opening the file again


class CutOff(BadFile):
    """Raised when only the last packet cannot be decoded, after all complete frames have been yielded."""


def decode(path: AnyPath, details: dict[str, Any], wanted: list[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields each wanted frame (sorted, distinct) with the number that the decode itself gave it."""
    for first, stop in details.get("damaged", ()):
        if bisect_left(wanted, first) < bisect_left(wanted, stop):
            raise BadFile(path, "a frame is damaged")
    return (_by_timestamp if "pts" in details else _by_counting)(path, details, wanted)


def timestamps(details: dict[str, Any]) -> np.ndarray:
    """Unpacks every frame's timestamp. They are stored as steps from one to the next, and how often each repeats."""
    steps, repeats = details["pts"]
    return np.repeat(steps, repeats).cumsum()


def keyframes(details: dict[str, Any]) -> np.ndarray:
    """Returns the numbers of the frames at which decoding can begin, without keyframes that an edit list hides."""
    if "pts" not in details:
        return np.array(details["entries"], np.int64)
    pts, keys = timestamps(details), np.array(details["keyframes"])
    numbers = pts.searchsorted(keys)
    return numbers[pts.take(numbers, mode="clip") == keys]


def _by_timestamp(path: AnyPath, details: dict[str, Any], wanted: list[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    pts = timestamps(details)
    keys = details["keyframes"]  # timestamps
    with opened(path, details["stream"], len(pts)) as video:
        context = video.stream.codec_context
        context.options = context.options | {"err_detect": "explode"}  # raise on damage, rather than conceal it
        context.reorder_depth = details["reorder_depth"]
        decoder = video.decoder()
        # A frame is reached from the last keyframe shown before it, which also serves an open GOP's leading frames.
        for key, group in groupby(pts[wanted].tolist(), lambda time: keys[bisect_right(keys, time) - 1]):
            due = deque(group)
            unsent, missing = set(due), set(due)
            if details["codec"] == "mjpeg":  # a damaged frame would borrow tables and pixels from the one before
                decoder = fresh_decoder(video.stream)
            else:
                decoder.flush_buffers()
            for packet in _packets_from(video, key, keys[0]):
                if details["can_skip"]:
                    decoder.skip_frame = "DEFAULT" if packet.pts in unsent else "NONREF"
                unsent.discard(packet.pts)
                frames = decoder.decode(packet)
                if not unsent:
                    frames += decoder.decode(None)  # drain now: no later packet can matter
                for frame in frames:
                    if frame.is_corrupt:
                        raise BadFile(path, "a frame is damaged")
                    if frame.pts is not None and frame.pts in missing:
                        if frame.pts != due.popleft():
                            raise BadFile(path, "frames are missing or out of order")
                        missing.remove(frame.pts)
                        yield int(pts.searchsorted(frame.pts)), frame
                if not unsent:
                    break
            if missing:
                raise BadFile(path, "frames are missing or out of order")


def _packets_from(video: Opened, key: int, first_key: int) -> Iterator[av.Packet]:
    """Yields the packets from the keyframe with timestamp `key`, wherever the seek lands."""
    for target in (key, first_key):
        video.container.seek(target, stream=video.stream)
        packets = video.packets()
        packet = next(dropwhile(lambda packet: not packet.is_keyframe or (packet.pts or 0) < key, packets), None)
        if packet is not None and packet.pts == key:
            yield packet
            yield from packets
            return


def frames_from(
    path: AnyPath, stream_index: int, seek: int | None, probing: bool
) -> Generator[av.VideoFrame, None, None]:
    """Yields frames from the start, or from wherever a seek lands.

    The file is always opened anew, so that this gives a worker exactly what it gave the indexer.
    """
    with open_video(path, stream_index, probing=probing or seek is None) as (container, stream):
        yield from frames_in(path, container, stream, stream.codec_context, seek)


def frames_in(
    path: AnyPath, container: Any, stream: av.VideoStream, decoder: av.VideoCodecContext, seek: int | None
) -> Iterator[av.VideoFrame]:
    # An empty packet ends the decode, so only the one that PyAV adds at the end may pass.
    packets: Iterator[av.Packet] = (packet for packet in demux(container, stream) if packet.size or packet.dts is None)
    if seek is not None:
        container.seek(seek, stream=stream)
        packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
    started = False  # a recording may begin mid-GOP, with packets that cannot be decoded
    for packet in packets:
        try:
            for frame in decoder.decode(packet):
                started = True
                yield frame
        except av.InvalidDataError:
            if not started:
                continue
            if not packet.size or any(later.size for later in packets):
                raise
            yield from decoder.decode(None)
            raise CutOff(path, "its last frame is cut off") from None


def _by_counting(path: AnyPath, details: dict[str, Any], wanted: list[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    entries, seeks = details["entries"], details["seeks"]
    pending = wanted[::-1]
    while pending:
        entry = bisect_right(entries, pending[-1]) - 1
        with closing(frames_from(path, details["stream"], seeks[entry], details["probing"])) as frames:
            for number, frame in enumerate(frames, entries[entry]):
                if number == pending[-1]:
                    yield pending.pop(), frame
                    if not pending or entries[bisect_right(entries, pending[-1]) - 1] > number + REOPEN_GAP:
                        break
            else:
                raise BadFile(path, "frames are missing")
