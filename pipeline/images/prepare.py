"""`clipline prepare` for folders of frames: each becomes one MP4 file, which `data=folder` reads."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat

from pipeline.errors import BadFile, UserError
from pipeline.images.frames import FrameReader
from pipeline.images.pictures import SAMPLED_FILES, BitDepth, depth_doubt
from pipeline.video.encode import write_video
from pipeline.video.prepare import Prepare, Prepared, quality, sample_numbers


class PrepareFrames(Prepare):
    pattern: str | None = None
    fps: PositiveFloat = 30
    bit_depth: BitDepth | None = None

    def reader(self) -> FrameReader:
        return FrameReader(pattern=self.pattern, fps=self.fps, short_side=self.short_side)

    def run(self) -> list[Prepared]:
        reader = self.reader()
        paths = reader.find(self.source) if self.source.is_dir() else []
        files = []
        for path in paths[:: len(paths) // SAMPLED_FILES + 1]:
            with suppress(BadFile):
                index = reader.index(self.source / path)
                files.append(reader.picture_file(self.source / path, index, index.length // 2))
        if doubt := depth_doubt(files, self.bit_depth, "--bit-depth "):
            raise UserError(doubt)
        return super().run()

    def target(self, path: str) -> Path:
        return self.destination / f"{path}.mp4"

    def recipe(self, source: Path) -> list[object]:
        return [*super().recipe(source), self.fps, *([self.bit_depth] if self.bit_depth not in (None, 16) else [])]

    def source_bytes(self, source: Path) -> int:
        return sum(self.reader().index(source).details["sizes"])

    def _encode(self, source: Path, target: Path) -> float:
        reader = FrameReader(pattern=self.pattern, fps=self.fps, bit_depth=self.bit_depth or 16)
        index = reader.index(source)
        height, width, _ = self.reader().layout(index).shape
        # The reader resizes frames to the index's size, and 4:2:0 needs even sides.
        index.details.update(height=height + height % 2, width=width + width % 2)

        def frames(numbers: list[int] | range) -> Iterator[np.ndarray]:
            return (reader.read(source, index, np.array([number])).data[0] for number in numbers)

        times = np.arange(index.length) / self.fps
        end = index.length / self.fps
        write_video(target, frames(range(index.length)), times, end=end, crf=self.crf, reproducible=True)
        numbers = sample_numbers(index.length)
        return quality(source, target, index.length, dict(zip(numbers, frames(numbers))))
