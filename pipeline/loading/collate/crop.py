"""The collate functions for video: one box for all frames of a clip, resized to `size`."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt, field_validator

from pipeline.errors import Diagnostic, UserError
from pipeline.loading.collate.base import Collate, Draw, Drawn, Picked, picked
from pipeline.loading.collate.transforms import about_transforms, first_moving
from pipeline.loading.in_threads import seeded_torch
from pipeline.plans import Box, Geometry, Size
from pipeline.records import LazyFrames

RESIZE_BYTES = 2**22
Fraction = Annotated[float, Field(gt=0, le=1)]
Side = Annotated[int, Field(ge=1, le=8192)]


def resize_frames(frames: Sequence[np.ndarray], box: tuple[int, int, int, int], out: np.ndarray) -> None:
    if isinstance(frames, LazyFrames):
        frames.resize(box, out)
        return
    top, left, height, width = box
    # Torch is quick only on packed, channels-last uint8, and on as many frames as stay in the CPU's cache.
    step = max(1, RESIZE_BYTES // (height * width * 3))
    for begin in range(0, len(frames), step):
        packed = np.array([frame[top : top + height, left : left + width] for frame in frames[begin : begin + step]])
        if packed.shape[1:3] == out.shape[-2:]:
            out[begin : begin + step] = packed.transpose(0, 3, 1, 2)
            continue
        source = torch.from_numpy(packed).permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(source, out.shape[-2:], mode="bilinear", antialias=True)
        out[begin : begin + step] = resized.numpy()


def _frame_size(frames: Sequence[np.ndarray] | np.ndarray) -> Size:
    height, width, _ = frames.frame_shape if isinstance(frames, LazyFrames) else frames[0].shape
    return height, width


class Crop(Collate):
    """Crops a clip, then resizes it, flips it and applies the transforms. A subclass chooses the box to crop."""

    makes_pictures = True

    # The side of the delivered frames, or their height and width, as in `'collate.size=[96,160]'`.
    size: Side | tuple[Side, Side] = 64
    center_fraction: Fraction = 0.875  # the centre box's sides, as a share of the largest box that would fit
    # Whether the centre box has the frame's own proportions, and so is stretched to `size`, as some models expect.
    whole_frame: bool = False
    flip: bool = False  # mirrors half of the training clips, or with `batch_crop` half of the batches
    # A mirrored clip changes its class if swapping these words gives the name of another class, as from "turn left" to
    # "turn right".
    flip_swaps: list[tuple[str, str]] = [("left", "right")]
    # Transforms of torchvision v2 for training, as in `'collate.transforms=[{_target_:
    # torchvision.transforms.v2.ColorJitter, brightness: 0.4}]'`. They come after the crop, on uint8 `[T, 3, H, W]`, and
    # must keep that type and size. They are seeded for each clip, so they must draw from torch's generator. If the
    # batch has points, boxes or masks, Clipline refuses a transform that may move pixels. A class of your own can
    # declare `moves_pixels = False`.
    transforms: list[Callable[[Any], Any]] = []

    crops: PositiveInt = 1  # set by `--crops`: 3 centre crops take the start, middle and end of the long side
    centered: bool = False  # takes the centre box in place of the usual one, as validation does
    validating: bool = False  # set for validation, so that a subclass that augments in `copy_clip` can tell

    @field_validator("transforms", mode="before")
    @classmethod
    def _check_transforms(cls, given: Any) -> Any:
        if isinstance(given, list) and any(isinstance(transform, str) for transform in given):
            raise ValueError("write each as {_target_: torchvision.transforms.v2.NAME, KEY: VALUE}")
        return given

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def delivered_size(self) -> Size:
        return self.shape

    @property
    def _follows_geometry(self) -> bool:
        """Whether the geometry can be planned.

        That needs `box`, and also `place_box` if a subclass overrides `resize`.
        """
        kind = type(self)
        return kind.box is not Crop.box and (kind.resize is Crop.resize or kind.place_box is not Crop.place_box)

    @property
    def may_flip(self) -> bool:
        return self.flip

    def moving_transform(self) -> str | None:
        return first_moving(self.transforms)

    def diagnose(self) -> list[Diagnostic]:
        return list(map(Diagnostic, about_transforms(self.transforms)))

    def box(self, height: int, width: int, draw: Draw) -> Box:
        """Returns the box that a training clip is cropped to, in frames of this size."""
        raise NotImplementedError

    def flips(self, draw: Draw) -> bool:
        return draw.for_clip("flip").random() < 0.5

    def center_box(self, height: int, width: int, draw: Draw) -> Box:
        """Returns the centre box. Its sides are `center_fraction` of those of the largest box that fits.

        It has the aspect ratio of the output or, with `whole_frame`, of the frame.
        """
        aspect = width / height if self.whole_frame else self.shape[1] / self.shape[0]
        tallest = min(height, width / aspect)
        rows, columns = (max(1, round(side * self.center_fraction)) for side in (tallest, tallest * aspect))
        along = 0.5 if self.crops == 1 else draw.slot % self.crops / (self.crops - 1)
        down, across = (along, 0.5) if height > tallest else (0.5, along)
        return Box(int((height - rows) * down), int((width - columns) * across), rows, columns)

    def layout(self, frame: np.dtype) -> np.dtype:
        if frame.base != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("These items are not video, so they cannot be cropped. Use collate=stack.")
        return np.dtype((np.uint8, (3, *self.shape)))

    def place_box(self, box: Box, size: Size) -> Box:
        """Returns where the box lands in a delivered frame of this size. The rest is black."""
        return Box(0, 0, *size)

    def plan_geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry | None:
        return self._geometry(full_size, read_size, draw) if self._follows_geometry else None

    def _geometry(self, full_size: Size, read_size: Size, draw: Draw) -> Geometry:
        box = Box(*(self.center_box(*read_size, draw) if self.centered else self.box(*read_size, draw)))
        return Geometry(full_size, read_size, box, self.flip and self.flips(draw), self.place_box(box, self.shape))

    def render(self, clips: Picked, out: np.ndarray) -> dict[int, Drawn]:
        data, picks, rows, first, planned = clips
        if self._overrides_copying:
            return super().render(clips, out)
        geometries = {row: planned(row) for row in rows.tolist()}
        sizes = {geometry and geometry.read_size for geometry in geometries.values()}
        if sizes != {_frame_size(data)}:
            return super().render(clips, out)
        drawn = {row: Drawn(geometry.box, geometry.flip) for row, geometry in geometries.items() if geometry}
        distinct, places = np.unique(picks, return_inverse=True) if len(rows) > 1 else (picks[0], picks)
        if len(set(drawn.values())) == 1 and len(distinct) < picks.size and not self.transforms:
            # Overlapping clips with the same box, as in validation, share frames. Resize each frame only once.
            resized = np.empty((len(distinct), *out.shape[2:]), out.dtype)
            self._render_clip(picked(data, distinct.tolist()), drawn[int(rows[0])], resized, first)
            out[rows] = resized[places.reshape(picks.shape)]
            return drawn
        for row, numbers in zip(drawn, picks.tolist()):
            self._render_clip(picked(data, numbers), drawn[row], out[row], first.at(row))
        return drawn

    @property
    def _overrides_copying(self) -> bool:
        """Whether a subclass overrides `copy_clip` or `resize`. Every clip must then go through `copy_clip`."""
        kind = type(self)
        return (kind.copy_clip, kind.resize) != (Crop.copy_clip, Crop.resize)

    def copy_clip(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> Drawn:
        size = _frame_size(frames)
        geometry = self._geometry(size, size, draw)
        drawn = Drawn(geometry.box, geometry.flip)
        self._render_clip(frames, drawn, out, draw)
        return drawn

    def _render_clip(self, frames: Sequence[np.ndarray], drawn: Drawn, out: np.ndarray, draw: Draw) -> None:
        self.resize(frames, Box(*drawn.crop), drawn.flip, out)
        if self.transforms:
            out[...] = self._transform(torch.from_numpy(out), draw.for_clip("transforms").getrandbits(63))

    def resize(self, frames: Sequence[np.ndarray], box: Box, flip: bool, out: np.ndarray) -> None:
        """Fills `out`, which is `[T, 3, height, width]`, with the box of each frame."""
        top, left, height, width = self.place_box(box, (out.shape[-2], out.shape[-1]))
        if (height, width) != out.shape[-2:]:
            out[...] = 0
        inside = out[..., top : top + height, left : left + width]
        resize_frames(frames, box, inside[..., ::-1] if flip else inside)

    def _transform(self, clip: torch.Tensor, seed: int) -> np.ndarray:
        from torchvision import tv_tensors  # takes a second to import

        result = tv_tensors.Video(clip)
        rule = f"must take and keep uint8 {list(clip.shape)}. collate.size sets the size, and the model normalises."
        with seeded_torch(seed):
            for transform in self.transforms:
                try:
                    result = transform(result)
                except (TypeError, ValueError) as error:
                    raise UserError(f"collate.transforms: {transform} failed ({error}).\nThey {rule}") from None
        if result.shape != clip.shape or result.dtype != torch.uint8:
            raise UserError(f"collate.transforms gave {result.dtype} {list(result.shape)}, and {rule}")
        return result.numpy()

    def flipped_labels(self, classes: list[str]) -> list[int]:
        """ "Pushing it from left to right" becomes "Pushing it from right to left", if that is a class too."""

        def words(name: str) -> str:
            return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).casefold()

        if not self.flip or not self.flip_swaps:
            return super().flipped_labels(classes)
        swaps = {words(old): words(new) for pair in self.flip_swaps for old, new in (pair, pair[::-1])}
        pattern = re.compile(rf"\b({'|'.join(sorted(swaps, key=len, reverse=True))})\b")
        names = list(map(words, classes))
        swapped = [pattern.sub(lambda match: swaps[match[0]], name) for name in names]
        return [names.index(new) if new != names[i] and new in names else i for i, new in enumerate(swapped)]

    def box_is_random(self) -> bool:
        draws = [Draw(seed, 0, (720, 1280, 3)) for seed in range(32)]
        return len({tuple(self.box(720, 1280, draw)) for draw in draws}) > 1

    def validation(self) -> Collate:
        """Returns a copy without augmentation. The centre box replaces a random box, and a fixed box stays."""
        plain = {"flip": False, "transforms": [], "crops": 1, "validating": True}
        return self.model_copy(update=plain | {"centered": self.box_is_random()})

    def with_size(self, size: tuple[int, int]) -> Collate:
        return self.model_copy(update={"size": size})

    def with_crops(self, crops: int) -> Collate | None:
        return self.model_copy(update={"crops": crops}) if self.centered else None
