"""`fields=[masks]`."""

from typing import Annotated

import numpy as np
import pydantic
from PIL import Image

from pipeline.catalog.streams.frames import frames_at
from pipeline.domains.masks.reader import MaskReader
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.records import Reader

UNKNOWN = 255


class Masks(Field):
    """The class number of each delivered pixel, as uint8 `[B, T, H, W]`. Numbers are never blended, and are 255 where
    the frame has no picture. An item's masks are a PNG file, or a folder with one for each frame.
    """

    follows_pixels = True

    stream: str = "masks"  # if `data.streams` has a column of this name, it says where each item's masks are
    # Otherwise the masks' path is the item's path, with the first of these folder names replaced by the second.
    folders: tuple[str, str] = ("JPEGImages", "Annotations")
    # The class that 255 in a file stands for, such as 1 for masks in black and white. Null leaves it as unknown.
    white_class: Annotated[int, pydantic.Field(ge=0, le=UNKNOWN)] | None = None
    # Whether to always read the files' values as class numbers. If false, a white object with a soft edge becomes class
    # 1, or `white_class`, and any other smooth shading stops the run.
    as_stored: bool = False

    @property
    def may_be_annotation(self) -> bool:
        return True

    @property
    def reads_stream(self) -> str:
        return self.stream

    def stream_readers(self) -> dict[str, Reader]:
        return {self.stream: MaskReader(folders=self.folders, white_class=self.white_class, as_stored=self.as_stored)}

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        frames, _ = frames_at(context.catalog, self.stream, plan.items, plan.frames)
        layout = np.dtype((np.uint8, (frames.shape[1], *context.delivered_size)))
        return Request(layout, frames, stream=self.stream)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        """Gives each delivered pixel the class under its middle. The masks may have another size than the frames."""
        middles = np.indices(out.shape[2:])[::-1].transpose(1, 2, 0) + 0.5
        for number, row in enumerate(clips.rows.tolist()):
            geometry = ClipView(context, clips, number).geometry
            places = geometry.to_full_size(middles)
            masks = np.array([clips.data[pick] for pick in clips.picks[number].tolist()])
            sides = np.array(masks.shape[:0:-1])
            across, down = (places * sides / geometry.full_size[::-1]).astype(int).clip(0, sides - 1).transpose(2, 0, 1)
            out[row] = np.where(geometry.takes(places), masks[:, down, across], UNKNOWN)
        return {}

    def draw_marks(self, value: np.ndarray, time: int, picture: Image.Image, scale: float, colour: str) -> None:
        numbers = np.asarray(Image.fromarray(value[time]).resize(picture.size, Image.Resampling.NEAREST))
        colours = (numbers[..., None] * np.array([233, 89, 151]) % 256).astype(np.uint8)
        picture.paste(Image.fromarray(colours), mask=Image.fromarray(np.uint8(128) * (numbers % UNKNOWN > 0)))
