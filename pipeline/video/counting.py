"""Indexes a video by decoding all of it, and finds its entry points.

An entry point is a frame that a seek lands on. It is kept only if decoding from there gives the same frames as the full
decode.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import av
import xxhash
from av.video.frame import PictureType

from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video.container import ToRgb, fresh_decoder, open_video
from pipeline.video.decode import CutOff, frames_from, frames_in
from pipeline.video.faults import explained
from pipeline.video.scan import Scan

MIN_ENTRY_GAP = 8  # frames; closer entry points are not worth verifying
OVERLAP = 4  # frames that must also agree past the next entry point: an open GOP reaches back over it
# Opening these reads a table of all their frames, so opening one for each entry point would take quadratic time.
TABLE_FORMATS = {"avi", "mov", "matroska"}
FEW_OPENINGS = 32
MAX_OPENINGS = 256
SPOT_CHECKS = 8
Entries = dict[int, int]  # maps an entry point's frame number to the timestamp to seek to


class Decoded:
    """Decodes a video from front to back, and records each frame's timestamp and hash, and which frames are damaged."""

    def __init__(self, path: AnyPath, scan: Scan) -> None:
        self.path = path
        self.scan = scan
        self.cut_off = False
        frames = frames_from(path, scan.stream, None, probing=True)
        if (first := next(frames, None)) is None:
            raise BadFile(path, "no frame can be decoded")
        self.first = first
        self.to_rgb = ToRgb(first.height, first.width, 0)
        self.identities: list[tuple[int | None, int]] = []
        self.damaged: list[int] = []
        try:
            self._follow(chain([first], frames))
        except CutOff:
            self.cut_off = True
        copies = Counter(self.identities)
        self.numbers = {identity: number for number, identity in enumerate(self.identities) if copies[identity] == 1}

    def _follow(self, frames: Iterator[av.VideoFrame]) -> None:
        """Records each frame.

        Damage spreads to the B-frames just before a damaged frame, and on to the next keyframe.
        """
        spreading = False
        after_reference = 0
        for number, frame in enumerate(frames):
            self.identities.append(self._identify(frame))
            is_b_frame = frame.pict_type == PictureType.B
            is_damaged = frame.is_corrupt or frame.pts in self.scan.damaged
            if is_damaged and (not is_b_frame or self.scan.codec in ("h264", "hevc")):  # others may refer to it
                self.damaged += range(after_reference, number)
                spreading = True
            elif frame.key_frame:
                spreading = False
            if is_damaged or spreading:
                self.damaged.append(number)
            if not is_b_frame:
                after_reference = number + 1

    def _identify(self, frame: av.VideoFrame) -> tuple[int | None, int]:
        return frame.pts, xxhash.xxh3_64_intdigest(self.to_rgb(frame).tobytes())

    def access(self) -> dict[str, Any]:
        """Returns the verified entry points, in the form that decode.py needs."""
        seeks = self.scan.seeks[1 :: max(1, MIN_ENTRY_GAP * len(self.scan.seeks) // len(self.identities))]
        probing = self.scan.format != "avi"  # an AVI header says all that a decoder needs, as a rule
        entries = self._entries(seeks, probing)
        if not probing and len(entries) + 1 <= len(seeks) / 2:
            probing = True
            entries = self._entries(seeks, probing)
        return {"entries": [0, *entries], "seeks": [None, *entries.values()], "probing": probing}

    def _entries(self, seeks: list[int], probing: bool) -> Entries:
        def reopened(seek: int) -> Iterator[av.VideoFrame]:  # exactly what a worker does
            return frames_from(self.path, self.scan.stream, seek, probing)

        if self.scan.format not in TABLE_FORMATS or len(seeks) <= FEW_OPENINGS:
            return self._verified(seeks, reopened)
        with open_video(self.path, self.scan.stream, probing=probing) as (container, stream):
            entries = self._verified(
                seeks, lambda seek: frames_in(self.path, container, stream, fresh_decoder(stream), seek)
            )
        spots = list(entries.items())[:: -max(1, len(entries) // SPOT_CHECKS)]
        agrees = all(self._landing(reopened(seek), number + 1) == number for number, seek in spots)
        if agrees and len(entries) > min(len(seeks) / 2, MAX_OPENINGS):
            return entries
        return self._verified(seeks[:: 1 + len(seeks) // MAX_OPENINGS], reopened)

    def _verified(self, seeks: list[int], frames_after: Callable[[int], Iterator[av.VideoFrame]]) -> Entries:
        """Returns the seeks that work, trying the last one first.

        A seek works if it reproduces every frame up to the next seek that works.
        """
        entries = {}
        stop = len(self.identities)
        for seek in reversed(seeks):
            if number := self._landing(frames_after(seek), stop):
                entries[number] = seek
                stop = number
        return dict(reversed(entries.items()))

    def _landing(self, frames: Iterator[av.VideoFrame], stop: int) -> int | None:
        """Returns the first frame's number if these frames match the full decode until past `stop`, or else None."""
        trial = map(self._identify, frames)
        try:
            with explained(self.path):
                number = self.numbers.get(next(trial, (None, 0)), 0)
                following = range(number + 1, min(stop + OVERLAP, len(self.identities)))
                if 0 < number < stop and all(next(trial, None) == self.identities[later] for later in following):
                    return number
        except BadFile:  # the container cannot seek there
            pass
        return None
