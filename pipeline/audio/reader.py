"""Reads sound as a stream whose frame k is the second from k to k + 1 on a player's clock. Gaps are silent.

A decoder's output can depend on all that it has decoded before, as AAC's noise does. So each second is decoded on its
own, from a newly opened file, and is the same whatever else is read.
"""

import math
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from scipy.signal import resample_poly

from pipeline.audio.anchors import MARGIN, PlacedFrames, frames_for, survey
from pipeline.audio.decode import decoded, open_sound, origin_of, picture_stretches
from pipeline.errors import Diagnostic
from pipeline.records import FileIndex, Frames, Reader, StreamFile, StreamRules
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.faults import ruling_out_machine_faults
from pipeline.video.timing import BROADCAST_FORMATS

# Changing this rebuilds the indexes, including their reasons for leaving files out, but not the cache.
INDEX_REVISION = " index 2"


class SoundRules(StreamRules):
    def diagnose(self, name: str, files: Sequence[StreamFile]) -> list[Diagnostic]:
        indexes = {file.path: file.index for file in files}
        silent = [path for path, index in indexes.items() if not index.details["spans"]]
        slow = [path for path, index in indexes.items() if index.length > 60 and not index.details["anchors"]]
        messages = []
        if silent:
            fix = "For sound in files of its own, name them in a column audio, and add data.streams=[audio]."
            messages.append(f"{len(silent):,} files have no sound, such as {silent[0]}. They give silence. {fix}")
        if slow:
            fix = "A copy has no jumps: ffmpeg -i IN -c copy OUT.mkv."
            messages.append(f"The clock of {slow[0]} jumps, so each read decodes its sound from the start. {fix}")
        return list(map(Diagnostic, messages))

    def time_extent(self, index: FileIndex) -> tuple[float, float] | None:
        spans = index.details["spans"]
        return (spans[0][0], spans[-1][1]) if spans else None


class SoundReader(Reader):
    suffixes = (".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus")
    reads_stores = True

    rate: int
    channels: int

    def index(self, path: AnyPath) -> FileIndex:
        """Decodes all the sound once, to learn where each second begins."""
        with ruling_out_machine_faults(path, reread=True), open_sound(path) as (container, stream):
            details: dict[str, Any] = {"spans": []}
            if stream:
                name = container.format.name.split(",")[0]
                details = {"stream": stream.index, "origin": origin_of(container), "format": name}
                stretches = picture_stretches(path, details["origin"]) if name in BROADCAST_FORMATS else []
                details |= {"may_jump_ahead": name in BROADCAST_FORMATS and not stretches, "jumps": {}}
                details |= survey(path, decoded(container, stream), details, stretches)
        end = max((stop for _, stop in details["spans"]), default=0)
        return FileIndex(max(math.ceil(end), 1), details, rate=1.0)

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, (self.channels, self.rate)))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        data = np.zeros(len(frames), self.layout(index))
        with ruling_out_machine_faults(path):
            for out, second in zip(data, frames.tolist()):
                if heard(index, second - MARGIN, second + 1 + MARGIN):
                    out[...] = self._second(path, index.details, second)
        return Frames(data, frames)

    def _second(self, path: AnyPath, details: dict[str, Any], second: int) -> np.ndarray:
        native = details["rate"]
        margin = math.ceil(MARGIN * native)
        samples = self._mixed(frames_for(path, details, second), second * native - margin, native + 2 * margin)
        shared = math.gcd(self.rate, native)
        up, down = self.rate // shared, native // shared
        # With a margin of whole periods, every second is resampled on one grid, and they join without a seam.
        periods = -(-margin // down)
        samples = np.pad(samples, [(0, 0), (periods * down - margin, 0)])
        return resample_poly(samples, up, down, axis=1)[:, periods * up :][:, : self.rate]

    def _mixed(self, frames: PlacedFrames, begin: int, count: int) -> np.ndarray:
        """Returns `count` samples from position `begin`, at the file's rate, mixed to `self.channels` channels."""
        samples = np.zeros((self.channels, count), np.float32)
        mixers: dict[tuple[str, str], av.AudioResampler] = {}  # a broadcast may change its channels half-way
        for position, frame in frames:
            if position >= begin + count:
                break
            if position + frame.samples <= begin:
                continue
            kind = frame.format.name, frame.layout.name
            if kind not in mixers:  # only in integer formats does FFmpeg scale a mix so that it cannot clip
                mixers[kind] = av.AudioResampler("s32p", f"{self.channels}c")
            mixed = np.hstack([resampled.to_ndarray() for resampled in mixers[kind].resample(frame)], dtype=np.float32)
            start = position - begin
            part = mixed[:, max(-start, 0) : count - start]
            samples[:, max(start, 0) :][:, : part.shape[1]] = part / 2**31
        return samples

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        details = index.details
        sound = f"{details['channels']} at {details['rate']} Hz" if details["spans"] else "none"
        return {"sound": sound, "seconds": sum(stop - start for start, stop in details["spans"])}

    def stream_rules(self) -> StreamRules:
        return SoundRules()

    def index_key(self) -> str:
        return f"sound {self.version} av {av.__version__}{INDEX_REVISION}"

    def cache_key(self) -> str:
        return f"{self!r} {self.index_key().removesuffix(INDEX_REVISION)}"


def heard(index: FileIndex, start: float, stop: float) -> float:
    """Returns how many seconds of sound the file has between these times."""
    return sum(max(min(stop, end) - max(start, begin), 0) for begin, end in index.details.get("spans", ()))
