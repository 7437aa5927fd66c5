"""`data.pixels=yuv`: frames stay in the decoder's YUV planes, and only the cropped, resized result is converted to RGB.

This applies to 4:2:0 video, which is nearly all. Any other file is read as usual, because its colours would blur.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import av
import numpy as np
from av.filter import Graph

from pipeline.errors import BadFile
from pipeline.records import CacheCodec, FileIndex, Frames, LazyFrames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.decode import decode
from pipeline.video.faults import ruling_out_machine_faults
from pipeline.video.reader import VideoReader

FORMATS = ("yuv420p", "yuvj420p")
TAG_BYTES = 64  # after a cached frame's planes: its format, matrix and range, and room for SIMD to read past the end
UNSPECIFIED = 2


class Planes(LazyFrames):
    """8-bit 4:2:0 frames as they are stored. `details` says how to turn them into the upright `shape`."""

    def __init__(self, frames: Sequence[av.VideoFrame], shape: tuple[int, ...], details: dict[str, Any]) -> None:
        self.frames = frames
        self.frame_shape = shape
        self.details = details
        self.turns = details["turns"]
        self.mirrored = details.get("mirrored", False)

    def __len__(self) -> int:
        return len(self.frames)

    def frame(self, number: int) -> np.ndarray:
        height, width, _ = self.frame_shape
        out = np.empty((1, 3, height, width), np.uint8)
        self.pick([number]).resize((0, 0, height, width), out)
        return np.ascontiguousarray(out[0].transpose(1, 2, 0))

    def pick(self, numbers: Sequence[int]) -> "Planes":
        return Planes([self.frames[number] for number in numbers], self.frame_shape, self.details)

    def resize(self, box: tuple[int, int, int, int], out: np.ndarray) -> None:
        # Undo the rotation and mirroring on the box and the output, so that they match the stored frames.
        top, left, rows, columns = box
        height, width, _ = self.frame_shape
        for _ in range(self.turns):
            top, left = left, height - top - rows
            rows, columns = columns, rows
            height, width = width, height
        out = np.rot90(out, -self.turns, axes=(2, 3))
        if self.mirrored:
            left = width - left - columns
            out = out[..., ::-1]
        graph = tags = None
        for frame, target in zip(self.frames, out):
            if graph is None or _tags(frame) != tags:
                graph = _scaler(frame, (top, left, rows, columns), out.shape[2:])
                tags = _tags(frame)
            graph.push(frame)
            target[1], target[2], target[0] = _arrays(graph.pull())  # green, blue, red


def _scaler(frame: av.VideoFrame, box: tuple[int, int, int, int], size: tuple[int, ...]) -> Graph:
    top, left, rows, columns = box
    # A box with an odd edge cuts a chroma sample in half. These offsets tell the scaler where the centre of the first
    # chroma sample then lies.
    across, down = (128 + 128 * (length % 2) - 256 * (start % 2) for start, length in ((left, columns), (top, rows)))
    return _graph(
        frame,
        crop=f"{columns}:{rows}:{left}:{top}:exact=1",
        scale=f"{size[1]}:{size[0]}:flags=bilinear:in_h_chr_pos={across}:in_v_chr_pos={down}",
        format="gbrp",
    )


def _normaliser(frame: av.VideoFrame, height: int, width: int) -> Graph:
    """Builds a filter to 8 bits and this size, with each colour sample in the middle of its four pixels."""
    return _graph(
        frame, scale=f"{width}:{height}:flags=bilinear:out_h_chr_pos=128:out_v_chr_pos=128", format="|".join(FORMATS)
    )


def _graph(frame: av.VideoFrame, **filters: str) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
    chain = {"buffer": f"{source}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}", **filters}
    graph.link_nodes(
        *(graph.add(*name_and_arguments) for name_and_arguments in chain.items()), graph.add("buffersink")
    ).configure()
    return graph


def _tags(frame: av.VideoFrame) -> tuple[int, int, int]:
    return FORMATS.index(frame.format.name), frame.colorspace, frame.color_range


def _arrays(frame: Any) -> list[np.ndarray]:
    return [np.ndarray((p.height, p.width), np.uint8, p, strides=(p.line_size, 1)) for p in frame.planes]


def _frame_of(planes: np.ndarray, pixel_format: str) -> av.VideoFrame:
    """Makes a frame from planes, without a copy if the height is a multiple of 4.

    Other heights need the copy, because most versions of PyAV round a buffer's height down to a multiple of 4.
    """
    height, width = len(planes) * 2 // 3, planes.shape[1]
    if height % 4 == 0:
        return av.VideoFrame.from_numpy_buffer(planes, pixel_format)
    frame = av.VideoFrame(width, height, pixel_format)
    luma, blue, red = _arrays(frame)
    luma[:] = planes[:height]
    blue[:], red[:] = planes[height:].reshape(2, *blue.shape)
    return frame


class PlanesReader(VideoReader):
    def index(self, path: AnyPath) -> FileIndex:
        index = super().index(path)
        with ruling_out_machine_faults(path), suppress(BadFile):  # damage is reported when the frame is read
            for _, frame in decode(path, index.details, [0]):
                index.details["planes"] = frame.format.name.startswith(FORMATS)  # of any bit depth
        return index

    def index_key(self) -> str:
        return f"{super().index_key()} planes"

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        if not index.details.get("planes"):
            return super().read(path, index, frames)
        size = self._stored_size(index)
        numbers, kept = [], []
        graphs: dict[tuple[Any, ...], Graph] = {}
        with ruling_out_machine_faults(path):
            for number, decoded in decode(path, index.details, frames.tolist()):
                frame: Any = decoded
                frame.color_trc = frame.color_primaries = UNSPECIFIED  # the RGB reader converts neither of these
                if frame.format.name not in FORMATS or (frame.height, frame.width) != size:
                    kind = frame.height, frame.width, frame.format.name, frame.colorspace, frame.color_range
                    if kind not in graphs:
                        graphs[kind] = _normaliser(frame, *size)
                    graphs[kind].push(frame)
                    frame = graphs[kind].pull()
                numbers.append(number)
                kept.append(frame)
        return Frames(Planes(kept, self.layout(index).shape, index.details), np.array(numbers, np.int64))

    def _stored_size(self, index: FileIndex) -> tuple[int, int]:
        height, width, _ = self.layout(index).shape
        return (width, height) if index.details["turns"] % 2 else (height, width)

    def _even_size(self, index: FileIndex) -> tuple[int, int]:
        height, width = self._stored_size(index)
        return height + height % 2, width + width % 2

    def cache_codec(self, index: FileIndex) -> CacheCodec:
        if not index.details.get("planes"):
            return super().cache_codec(index)
        height, width = self._even_size(index)
        layout = np.dtype((np.uint8, height * width * 3 // 2 + TAG_BYTES))
        return CacheCodec(layout, partial(self._encode, index, layout), partial(self._decode, index))

    def _encode(self, index: FileIndex, layout: np.dtype, data: Planes) -> np.ndarray:
        height, width = self._even_size(index)
        rows = np.zeros(len(data), layout)
        for row, frame in zip(rows, data.frames):
            luma, blue, red = _arrays(frame)
            row[: height * width].reshape(height, width)[: frame.height, : frame.width] = luma
            row[height * width : -TAG_BYTES].reshape(2, *blue.shape)[:] = blue, red
            row[-TAG_BYTES:][:3] = _tags(frame)
        return rows

    def _decode(self, index: FileIndex, rows: Any) -> Planes:
        _, width = self._even_size(index)
        frames = []
        for row in rows:
            kind, matrix, value_range = row[-TAG_BYTES:][:3].tolist()
            planes = row[:-TAG_BYTES].reshape(-1, width)
            frame = _frame_of(planes, FORMATS[kind])
            frame.colorspace, frame.color_range = matrix, value_range
            frames.append(frame)
        return Planes(frames, self.layout(index).shape, index.details)
