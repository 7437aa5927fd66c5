"""`data=folder` and `data=list`: video files."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from pydantic import PositiveInt

from pipeline.catalog.items import Item
from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.listing import Tracked, tracks_from_columns
from pipeline.catalog.streams.columns import Locate
from pipeline.errors import Diagnostic
from pipeline.records import Reader
from pipeline.storage.base import AnyPath
from pipeline.video.reader import VideoReader


class Videos(Source):
    """Video files, whose labels come from class folders, a Hugging Face metadata table or `annotations`."""

    # Larger frames are scaled down to this shorter side, in pixels, as they are decoded.
    short_side: PositiveInt | None = None
    # The form in which frames are cropped, resized and cached. `yuv` converts only the result to RGB, which is quicker
    # but changes the pixels a little. It cannot change within a run.
    pixels: Literal["rgb", "yuv"] = "rgb"

    def fixed(self) -> dict[str, Any]:
        return super().fixed() | {"pixels": self.pixels}

    def reader(self) -> Reader:
        if self.pixels == "yuv":
            from pipeline.video.planes import PlanesReader

            return PlanesReader(short_side=self.short_side)
        return VideoReader(short_side=self.short_side)

    def with_tracks(self, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate) -> Tracked:
        """Gives each entry its tracks. Further cameras use the same `short_side` and `pixels` as the main one."""
        return tracks_from_columns(self, root, items, names, locate, Videos.reader(self))

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        files = {item.entry.path: item.stored.index for item in items if "other_tracks" in item.stored.index.details}
        if not files:
            return []
        path = min(files)
        text = (
            f"{len(files):,} files have several video tracks, and only one is read. In {path} that is stream "
            f"{files[path].details['stream']}, with {files[path].length:,} frames. To use another, copy it out: "
            "ffmpeg -i IN -map 0:NUMBER -c copy OUT."
        )
        return [Diagnostic(text)]
