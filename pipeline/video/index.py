"""Learns how many frames a video has, when they are shown, and how to reach each one exactly.

Headers lie, so every file's packets are scanned. Where container, codec and timestamps are all sound, that is
enough. Any other file is decoded from front to back, and keeps only the entry points that reproduce that decode.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
import xxhash

from pipeline.errors import BadFile
from pipeline.records import FileIndex
from pipeline.video.container import MAX_FRAMES, ToRgb, demux, open_video
from pipeline.video.decode import frames_from

# One packet is one frame in these. VP8, for one, has packets that show nothing.
SOUND_FORMATS = {"mov", "matroska"}
SOUND_CODECS = {"h264", "hevc", "vp9", "av1", "mjpeg", "prores"}
MIN_ENTRY_GAP = 8  # frames; closer entry points are not worth verifying
OVERLAP = 4  # frames that must also agree past the next entry point: an open GOP reaches back over it


@dataclass
class Scan:
    """What the packets say, in the order they are stored."""

    stream: int
    format: str
    codec: str
    time_base: float
    rate: float
    sound: bool
    can_skip: bool
    pts: list[Any] = field(default_factory=list)  # without those that an edit list hides
    keyframes: list[Any] = field(default_factory=list)
    seeks: list[int] = field(default_factory=list)


def index_video(path: Path) -> FileIndex:
    scan = _scan(path, probing=False) or _scan(path, probing=True)
    assert scan
    found = _index_by_timestamp(path, scan) if scan.sound else None
    first, stamps, access = found or _index_by_counting(path, scan)
    turns = round(first.rotation / 90) % 4
    height, width = (first.width, first.height) if turns % 2 else (first.height, first.width)
    details = {"stream": scan.stream, "codec": scan.codec, "height": height, "width": width, "turns": turns}
    return FileIndex(len(stamps), details | access, *_timing(stamps, scan))


def _scan(path: Path, *, probing: bool) -> Scan | None:
    """None if the file can only be scanned with probing."""
    try:
        with open_video(path, probing=probing) as (container, stream):
            known = container.format.name.split(",")[0] in SOUND_FORMATS
            if not probing and not (known and len(container.streams.video) == 1):
                return None
            return _scan_packets(path, container, stream, known)
    except BadFile:
        if probing:
            raise
        return None


def _scan_packets(path: Path, container: Any, stream: av.VideoStream, known_format: bool) -> Scan:
    codec, header = stream.codec_context.codec.canonical_name, stream.codec_context.extradata or b""
    scan = Scan(
        stream=stream.index,
        format=container.format.name,
        codec=codec,
        time_base=float(stream.time_base or 0),
        rate=float(stream.average_rate or stream.guessed_rate or 25),
        sound=known_format and codec in SOUND_CODECS,
        # HEVC's "non-reference" frames can be references for a higher temporal layer, so it must have only one.
        can_skip=codec == "h264" or (codec == "hevc" and len(header) > 21 and header[21] >> 3 & 7 == 1),
    )
    too_long = BadFile(path, f"over the limit of {MAX_FRAMES:,} frames")
    if known_format and stream.frames > MAX_FRAMES:
        raise too_long
    end, cut_short, had_parameters = 0, False, False
    for count, packet in enumerate(packet for packet in demux(container, stream) if packet.size):
        if count == MAX_FRAMES:
            raise too_long
        time = packet.pts if packet.dts is None else packet.dts
        end, cut_short = max(end, (packet.pts or time or 0) + (packet.duration or 0)), packet.is_corrupt
        if not packet.is_discard:
            scan.pts.append(packet.pts)
        if packet.is_keyframe:
            scan.keyframes.append(packet.pts)
            scan.seeks += [] if time is None else [time]
            if scan.sound and codec == "h264":
                # Only an IDR frame (5) is surely an entry point, and not if it relies on an earlier one's SPS (7).
                units = set(_h264_unit_types(bytes(packet), header))
                scan.sound = 5 in units and (7 in units or not had_parameters)
                had_parameters = 7 in units
        elif count == 0:
            scan.sound = False
    declared, found = _declared_seconds(container, stream), end * scan.time_base
    if not scan.pts:
        raise BadFile(path, "no frames")
    if (cut_short and known_format) or found < 0.9 * declared - 0.2:
        raise BadFile(path, f"truncated: it ends at {found:.1f} s of {declared:.1f} s")
    return scan


def _declared_seconds(container: Any, stream: av.VideoStream) -> float:
    """The video's length by the header, or 0 if the header does not say."""
    name, time_base = container.format.name.split(",")[0], float(stream.time_base or 0)
    if name == "matroska" and stream.metadata.get("DURATION", "").count(":") == 2:
        hours, minutes, seconds = stream.metadata["DURATION"].split(":")
        return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
    return {"mov": stream.duration or 0, "avi": stream.frames}.get(name, 0) * time_base


def _h264_unit_types(data: bytes, header: bytes) -> Iterator[int]:
    if len(header) > 4 and header[0] == 1:  # each unit has its length in front
        prefix, at = (header[4] & 3) + 1, 0
        while at + prefix < len(data):
            yield data[at + prefix] & 31
            at += prefix + int.from_bytes(data[at : at + prefix])


Found = tuple[av.VideoFrame, list[Any], dict[str, Any]]  # the first frame, all timestamps, what decode.py needs


def _index_by_timestamp(path: Path, scan: Scan) -> Found | None:
    """None if the timestamps turn out not to name the frames."""
    if None in scan.pts or None in scan.keyframes or len(set(scan.pts)) < len(scan.pts):
        return None
    pts = sorted(scan.pts)
    if scan.keyframes != sorted(set(scan.keyframes)) or scan.keyframes[0] > pts[0]:
        return None
    # Timestamps that never go back may be those of B-frames remuxed from AVI. The first few frames tell.
    depth = int((np.arange(len(pts)) - np.argsort(scan.pts, kind="stable").argsort()).max())
    first = pts[: 1 if depth or scan.codec not in ("h264", "hevc") else 8]
    unsent = set(first)
    with open_video(path, scan.stream, probing=False) as (container, stream):
        decoder = stream.codec_context
        packets = (packet for packet in demux(container, stream) if packet.size)
        head: list[av.VideoFrame] = []
        try:
            for packet in packets:
                head += decoder.decode(packet)
                unsent.discard(packet.pts)
                if not unsent:
                    break
            head += decoder.decode(None)
        except av.InvalidDataError:
            return None
        declared_depth = decoder.reorder_depth
    if [frame.pts for frame in head[: len(first)]] != first or (declared_depth and not depth):
        return None
    if scan.codec == "h264" and "444" in head[0].format.name:  # decoding needs the encoder's note in frame 0
        return None
    runs = [(step, len(list(run))) for step, run in groupby(np.diff(pts, prepend=0).tolist())]
    access = {"keyframes": scan.keyframes, "reorder_depth": max(depth, declared_depth), "can_skip": scan.can_skip}
    return head[0], pts, access | {"pts": list(zip(*runs))}


def _index_by_counting(path: Path, scan: Scan) -> Found:
    frames = frames_from(path, scan.stream, None, probing=True)
    if (first := next(frames, None)) is None:
        raise BadFile(path, "no frame can be decoded")
    to_rgb = ToRgb(first.height, first.width, 0)

    def identify(frame: av.VideoFrame) -> tuple[int | None, int]:
        return frame.pts, xxhash.xxh3_64_intdigest(to_rgb(frame).tobytes())

    truth = [identify(first), *map(identify, frames)]
    copies = Counter(truth)
    numbers = {identity: number for number, identity in enumerate(truth) if copies[identity] == 1}

    def entry_points(probing: bool) -> dict[str, Any]:
        """From the back: an entry point holds if it reproduces every frame up to the next one that holds."""
        entries, seeks, stop = [], [], len(truth)
        for seek in reversed(candidates):
            trial = map(identify, frames_from(path, scan.stream, seek, probing))
            try:
                number = numbers.get(next(trial, (None, 0)), 0)
                if 0 < number < stop and all(next(trial, None) == each for each in truth[number + 1 : stop + OVERLAP]):
                    entries.append(stop := number)
                    seeks.append(seek)
            except BadFile:  # the container cannot seek there
                continue
        return {"entries": [0, *entries[::-1]], "seeks": [None, *seeks[::-1]], "probing": probing}

    candidates = scan.seeks[1 :: max(1, MIN_ENTRY_GAP * len(scan.seeks) // len(truth))]
    access = entry_points(probing=scan.format != "avi")  # an AVI header says all that a decoder needs, as a rule
    if not access["probing"] and len(access["entries"]) <= len(candidates) / 2:
        access = entry_points(probing=True)
    return first, [time for time, _ in truth], access


def _timing(stamps: list[Any], scan: Scan) -> tuple[float, list[float] | None]:
    """The mean frame rate, and each frame's time if that rate misses any by over 5% of a frame."""
    if None in stamps or max(stamps) == min(stamps):
        return scan.rate, None
    times = (np.sort(stamps) - min(stamps)) * scan.time_base
    rate = float((len(times) - 1) / times[-1])
    regular = np.abs(times * rate - np.arange(len(times))).max() < 0.05
    return rate, None if regular else times.round(6).tolist()
