"""Sound as a stream. Its frame k is the second from k to k + 1 on a player's clock, with silence where a file has none.

A decoder's output can depend on all that it has decoded before, as AAC's noise does. So each second is decoded on its
own, from a newly opened file, and is the same whatever else is read.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import av
import numpy as np
from scipy.signal import resample_poly

from pipeline.audio.decode import Placer, Stretch, decoded, open_sound, origin_of, picture_stretches
from pipeline.common.clock import TOLERANCE
from pipeline.errors import BadFile
from pipeline.records import FileIndex, Frames, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.faults import fairly_judged
from pipeline.video.scan import SOUND_FORMATS
from pipeline.video.timing import BROADCAST_FORMATS

MARGIN = 0.02  # seconds on each side of a second, of which the resampler's filter needs up to half
WARM_UP = 0.2  # seconds that a decoder gets after a seek. AAC needs one frame, and Opus 0.08 s.
SEEKS = (0.3, 2, 20)  # how many seconds early to seek, in turn, because MPEG-PS and TS land late
MOST_SECONDS = 1_000_000
PlacedFrames = Iterable[tuple[int, av.AudioFrame]]


class SoundReader(Reader):
    suffixes = (".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus")
    reads_stores = True

    rate: int
    channels: int

    def index(self, path: AnyPath) -> FileIndex:
        """Decodes all the sound once, to learn where each second begins."""
        with fairly_judged(path, reread=True), open_sound(path) as (container, stream):
            details: dict[str, Any] = {"spans": []}
            if stream:
                name = container.format.name.split(",")[0]
                details = {"stream": stream.index, "origin": origin_of(container), "format": name}
                stretches = picture_stretches(path, details["origin"]) if name in BROADCAST_FORMATS else []
                details |= {"may_jump_ahead": name in BROADCAST_FORMATS and not stretches, "jumps": {}}
                details |= _survey(path, decoded(container, stream), _placer(details), stretches)
        end = max((stop for _, stop in details["spans"]), default=0)
        return FileIndex(max(math.ceil(end), 1), details, rate=1.0)

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((np.float32, (self.channels, self.rate)))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        data = np.zeros(len(frames), self.layout(index))
        with fairly_judged(path):
            for out, second in zip(data, frames.tolist()):
                if heard(index, second - MARGIN, second + 1 + MARGIN):
                    out[...] = self._second(path, index.details, second)
        return Frames(data, frames)

    def _second(self, path: AnyPath, details: dict[str, Any], second: int) -> np.ndarray:
        native = details["rate"]
        margin = math.ceil(MARGIN * native)
        samples = self._mixed(_frames_for(path, details, second), second * native - margin, native + 2 * margin)
        shared = math.gcd(self.rate, native)
        up, down = self.rate // shared, native // shared
        # With a margin of whole periods, every second is resampled on one grid, and they join without a seam.
        periods = -(-margin // down)
        samples = np.pad(samples, [(0, 0), (periods * down - margin, 0)])
        return resample_poly(samples, up, down, axis=1)[:, periods * up :][:, : self.rate]

    def _mixed(self, frames: PlacedFrames, begin: int, count: int) -> np.ndarray:
        """So many samples from this position, at the file's rate, mixed to our channels."""
        samples = np.zeros((self.channels, count), np.float32)
        mixers: dict[tuple[str, str], av.AudioResampler] = {}  # a broadcast may change its channels half-way
        for position, frame in frames:
            if position >= begin + count:
                break
            if position + frame.samples <= begin:
                continue
            kind = frame.format.name, frame.layout.name
            if kind not in mixers:  # only for whole numbers does FFmpeg scale a mix so that it cannot clip
                mixers[kind] = av.AudioResampler("s32p", f"{self.channels}c")
            mixed = np.hstack([each.to_ndarray() for each in mixers[kind].resample(frame)], dtype=np.float32)
            start = position - begin
            part = mixed[:, max(-start, 0) : count - start]
            samples[:, max(start, 0) :][:, : part.shape[1]] = part / 2**31
        return samples

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        details = index.details
        sound = f"{details['channels']} at {details['rate']} Hz" if details["spans"] else "none"
        return {"sound": sound, "seconds": sum(stop - start for start, stop in details["spans"])}

    def cautions(self, indexes: Mapping[str, FileIndex]) -> list[str]:
        silent = [path for path, index in indexes.items() if not index.details["spans"]]
        slow = [path for path, index in indexes.items() if index.length > 60 and not index.details["anchors"]]
        found = []
        if silent:
            fix = "For sound in files of its own, name them in a column audio, and add data.streams=[audio]."
            found.append(f"{len(silent):,} files have no sound, such as {silent[0]}. They give silence. {fix}")
        if slow:
            fix = "A copy has no jumps: ffmpeg -i IN -c copy OUT.mkv."
            found.append(f"The clock of {slow[0]} jumps, so each read decodes its sound from the start. {fix}")
        return found

    def extent(self, index: FileIndex) -> tuple[float, float] | None:
        spans = index.details["spans"]
        return (spans[0][0], spans[-1][1]) if spans else None

    def index_key(self) -> str:
        return f"sound {self.version} av {av.__version__}"

    def cache_key(self) -> str:
        return f"{self!r} {self.index_key()}"


def heard(index: FileIndex, start: float, stop: float) -> float:
    """The seconds between these times for which the file has sound."""
    return sum(max(min(stop, end) - max(start, begin), 0) for begin, end in index.details.get("spans", ()))


def _placer(details: dict[str, Any]) -> Placer:
    return Placer(details["origin"], details["may_jump_ahead"], dict(details["jumps"]))


def _survey(path: AnyPath, frames: PlacedFrames, placer: Placer, stretches: list[Stretch]) -> dict[str, Any]:
    """Finds the stretches of sound, and for each second an anchor: the time and position of a frame just before it."""
    found: dict[str, Any] = {}
    spans: list[list[int]] = []
    anchors: list[tuple[float, int] | None] = []
    latest = None
    followed = placer.origin
    for place, frame in frames:
        if len(stretches) > 1 and frame.time is not None:
            _, origin = min((each.distance(frame.time, place), each.origin) for each in stretches)
            if origin != followed:
                placer.jumps[str(placer.count)] = followed = origin
        rate = found.setdefault("rate", frame.sample_rate)
        found.setdefault("channels", frame.layout.name)
        if frame.sample_rate != rate:
            raise BadFile(path, f"its sound changes from {rate} to {frame.sample_rate} samples a second")
        position = placer.place(frame)
        if position > MOST_SECONDS * rate:
            raise BadFile(path, f"its sound runs past the limit of {MOST_SECONDS:,} seconds")
        while (len(anchors) - MARGIN) * rate - 1 < position:
            anchors.append(latest)
        latest = (frame.time or 0.0, position)
        if spans and position <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], position + frame.samples)
        else:
            spans.append([position, position + frame.samples])
    found["anchors"] = [*anchors, latest] if placer.is_orderly else []
    return found | {"spans": [[start / rate, stop / rate] for start, stop in spans], "jumps": placer.jumps}


def _frames_for(path: AnyPath, details: dict[str, Any], second: int) -> Iterator[tuple[int, av.AudioFrame]]:
    """Placed frames from before this second on: after a seek if that works, and otherwise from the start."""
    anchors = details["anchors"]
    anchor = anchors[min(second, len(anchors) - 1)] if anchors else None
    probing = details["format"] not in SOUND_FORMATS
    for early in SEEKS:
        if not anchor or anchor[1] / details["rate"] - early <= details["spans"][0][0]:
            break
        with open_sound(path, details["stream"], probing=probing) as (container, stream):
            if stream and (frames := _from_anchor(container, stream, details, anchor, early)):
                yield from frames
                return
    with open_sound(path, details["stream"], probing=probing) as (container, stream):
        if not stream:
            raise BadFile(path, "its sound is missing")
        placer = _placer(details)
        yield from ((placer.place(frame), frame) for _, frame in decoded(container, stream))


def _from_anchor(
    container: Any, stream: av.AudioStream, details: dict[str, Any], anchor: tuple[float, int], early: float
) -> PlacedFrames | None:
    """None if the seek fails, or lands too late to warm the decoder up."""
    time, position = anchor
    rate = details["rate"]
    try:
        container.seek(int((time - early) / (stream.time_base or 1)), stream=stream)
    except (av.PermissionError, av.ArgumentError, av.EOFError):  # which is how FFmpeg says that it cannot
        return None
    frames = (frame for _, frame in decoded(container, stream))
    is_warm = False
    for frame in frames:
        if frame.time is None:
            continue
        is_warm |= frame.time <= time - WARM_UP
        # The frame that holds the anchor's time. Only in raw sound can it begin elsewhere, and there times are exact.
        if frame.time + frame.samples / rate > time + 2 * TOLERANCE:
            placer = _placer(details)
            placer.position = position + round((frame.time - time) * rate)
            is_found = is_warm and frame.time < time + 2 * TOLERANCE
            return ((placer.place(each), each) for each in chain([frame], frames)) if is_found else None
    return None
