"""Goes through a video's packets without decoding them. Headers can be wrong, so this is done for every file."""

import re
from dataclasses import dataclass, field
from typing import Any

import av

from pipeline.errors import BadFile
from pipeline.storage.base import AnyPath
from pipeline.video import h264
from pipeline.video.container import demux, open_video, preferred_stream, video_tracks

# In these containers and codecs, one packet is one frame. VP8, for example, has packets that show nothing.
RELIABLE_TIMESTAMP_FORMATS = {"mov", "matroska"}
RELIABLE_TIMESTAMP_CODECS = {"h264", "hevc", "vp9", "av1", "mjpeg", "prores"}
JPEG_PICTURE = b"\xff\xda"  # without this marker, FFmpeg silently returns whatever its buffer held


@dataclass
class Scan:
    """What the packets say, in the order they are stored."""

    stream: int
    format: str
    codec: str
    time_base: float
    rate: float  # the frame rate according to the container
    raw_rate: float | None  # the frame rate according to the stream, for a raw stream without a container
    timestamps_reliable: bool  # whether each packet is one frame, so that its timestamp may identify it
    can_skip: bool  # whether the decoder may skip frames that no other frame refers to
    starts: dict[int, float | None]  # the start time of each audio or video stream, in seconds
    pts: list[Any] = field(default_factory=list)  # without those that an edit list hides
    keyframes: list[Any] = field(default_factory=list)
    seeks: list[int] = field(default_factory=list)
    damaged: set[Any] = field(default_factory=set)  # the timestamps of damaged packets
    first_dts: int | None = None
    end: float = 0.0  # seconds
    goes_back: bool = False  # whether a decoding timestamp is ever lower than the one before
    has_lone_fields: bool = False
    cut_off: bool = False
    tracks: int = 1  # the number of video tracks
    skipped_stills_track: bool = False  # whether FFmpeg itself would have chosen a track of stills


def scan_video(path: AnyPath, max_frames: int) -> Scan:
    try:
        with open_video(path, probing=False) as (container, stream):
            if _format(container) in RELIABLE_TIMESTAMP_FORMATS and len(container.streams.video) == 1:
                return _scan(path, container, stream, max_frames)
    except BadFile:
        pass  # probing may yet make sense of it
    with open_video(path) as (container, stream):
        return _scan(path, container, stream, max_frames)


def stream_starts(container: Any) -> dict[int, float | None]:
    return {
        stream.index: None if stream.start_time is None else stream.start_time * float(stream.time_base)
        for stream in (*container.streams.audio, *container.streams.video)
        if not stream.disposition & av.stream.Disposition.attached_pic
    }


def _format(container: Any) -> str:
    return container.format.name.split(",")[0]


def _scan(path: AnyPath, container: Any, stream: av.VideoStream, max_frames: int) -> Scan:
    scan = _from_header(container, stream)
    header = stream.codec_context.extradata or b""
    scan.tracks = len(video_tracks(container))
    scan.skipped_stills_track = preferred_stream(path, container).index != stream.index
    known_format = scan.format in RELIABLE_TIMESTAMP_FORMATS
    too_long = BadFile(path, f"over the limit of {max_frames:,} frames")
    if known_format and stream.frames > max_frames:
        raise too_long
    field_flag = h264.field_flag_offset(h264.header_sps(header)) if scan.codec == "h264" else None
    end = 0
    last_dts = None
    had_parameters = False
    for count, packet in enumerate(packet for packet in demux(container, stream) if packet.size):
        if count == max_frames:
            raise too_long
        pts, dts = packet.pts, packet.dts
        time = pts if dts is None else dts
        end = max(end, (pts or time or 0) + (packet.duration or 0))
        if dts is not None:
            if last_dts is None:
                scan.first_dts = dts
            elif dts < last_dts:
                scan.goes_back = True
            last_dts = dts
        if not packet.is_discard:
            scan.pts.append(pts)
        if packet.is_keyframe:
            scan.keyframes.append(pts)
            scan.seeks += [] if time is None else [time]
            if scan.timestamps_reliable and scan.codec == "h264":
                # Only an IDR frame is surely an entry point, and not if it relies on an earlier one's parameters.
                units = dict(h264.units(bytes(packet), header))
                scan.timestamps_reliable = h264.IDR in units and (h264.SPS in units or not had_parameters)
                had_parameters = h264.SPS in units
                if had_parameters:
                    field_flag = h264.field_flag_offset(units[h264.SPS])
            elif scan.codec == "mjpeg" and (packet.is_corrupt or JPEG_PICTURE not in bytes(packet)):
                scan.damaged.add(pts)
        elif count == 0:
            scan.timestamps_reliable = False
        if field_flag and not packet.is_corrupt and h264.is_one_field(bytes(packet), header, field_flag):
            scan.has_lone_fields = True
    if not scan.pts:
        raise BadFile(path, "no frames")
    if scan.format == "jpeg_pipe" and len(scan.pts) == 1:
        raise BadFile(path, "not a video, but one JPEG picture")

    declared = _declared_seconds(container, stream)
    actual_end = end * scan.time_base
    torn = known_format and packet.is_corrupt
    declared_end = declared + (scan.starts.get(scan.stream) or 0)
    if scan.format == "mov" and stream.frames == count + 1 and not torn:
        actual_end = max(actual_end, declared_end)  # after B-frames, av 19 does not say how long the last frame stays
    if torn or actual_end < 0.9 * declared - 0.2:
        if _was_finished(container, stream, count + 1) or len(scan.pts) == 1:
            raise BadFile(path, f"truncated: it ends at {actual_end:.1f} s of {declared:.1f} s")
        scan.cut_off = True
        if torn and not packet.is_discard:
            scan.pts.pop()
    scan.end = min(actual_end, declared_end) if declared else actual_end
    return scan


def _from_header(container: Any, stream: av.VideoStream) -> Scan:
    decoder = stream.codec_context
    codec = decoder.codec.canonical_name
    header = decoder.extradata or b""
    is_raw = container.format.flags & av.format.Flags.no_timestamps.value
    own_rate = float(decoder.framerate or 0)  # MPEG-4 may give its clock's 30,000 ticks here
    return Scan(
        stream=stream.index,
        format=_format(container),
        codec=codec,
        time_base=float(stream.time_base or 0),
        rate=float(stream.average_rate or stream.guessed_rate or 25),
        raw_rate=own_rate if is_raw and 0 < own_rate < 10_000 else None,
        timestamps_reliable=_format(container) in RELIABLE_TIMESTAMP_FORMATS and codec in RELIABLE_TIMESTAMP_CODECS,
        # HEVC's "non-reference" frames can be references for a higher temporal layer, so it must have only one.
        can_skip=codec == "h264" or (codec == "hevc" and len(header) > 21 and header[21] >> 3 & 7 == 1),
        starts=stream_starts(container),
        cut_off=container.name.startswith("subfile"),  # only its whole fragments were opened
    )


def _declared_seconds(container: Any, stream: av.VideoStream) -> float:
    """Returns the video's length in seconds according to the header, or 0 if the header does not say."""
    name = _format(container)
    time_base = float(stream.time_base or 0)
    tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    if name == "matroska" and tag:
        return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3])
    return {"mov": stream.duration or 0, "avi": stream.frames}.get(name, 0) * time_base


def _was_finished(container: Any, stream: av.VideoStream, packets: int) -> bool:
    """Returns whether the header was written after the last frame.

    If so, a file that ends early is a broken copy. If not, it is a recording that was cut off.
    """
    if _format(container) == "mov":
        return stream.frames >= packets  # the frames in fragments are not counted in the header
    if _format(container) == "avi":
        return stream.frames < 2**30  # FFmpeg writes this placeholder until it knows the count
    return _declared_seconds(container, stream) > 0
