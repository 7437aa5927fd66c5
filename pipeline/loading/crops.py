"""The collate functions for video: one box for all frames of a clip, resized to `size` x `size`."""

import math
import random
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from pipeline.errors import UserError
from pipeline.loading.collate import Collate, Draw, Drawn

RESIZE_BYTES = 2**22
Fraction = Annotated[float, Field(gt=0, le=1)]
Ordered = AfterValidator(lambda bounds: tuple(sorted(bounds)))


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Crop(Collate):
    """A subclass chooses the box. Then come the resize, the flip and the transforms, in that order."""

    size: Annotated[int, Field(ge=1, le=8192)] = 64
    center_fraction: Fraction = 0.875  # of the short side, in a centre crop: 224 of 256
    flip: bool = False
    flip_swaps: list[tuple[str, str]] = [("left", "right")]  # words of class names that a flip exchanges
    transforms: list[Callable[[Any], Any]] = []  # torchvision v2, on uint8 [T, 3, size, size]

    def box(self, height: int, width: int, draw: Draw) -> Box:
        raise NotImplementedError

    def flips(self, draw: Draw) -> bool:
        return draw.for_clip("flip").random() < 0.5

    def layout(self, frame: np.dtype) -> np.dtype:
        if frame.base != np.uint8 or frame.shape[2:] != (3,):
            raise UserError("These items are not video, so they cannot be cropped. Use collate=stack.")
        return np.dtype((np.uint8, (3, self.size, self.size)))

    def copy_clip(self, frames: Sequence[np.ndarray], out: np.ndarray, draw: Draw) -> Drawn:
        top, left, height, width = box = self.box(frames[0].shape[0], frames[0].shape[1], draw)
        flip = self.flip and self.flips(draw)
        # Torch is quick only on packed, channels-last uint8, and on as many frames as stay in the CPU's cache.
        step = max(1, RESIZE_BYTES // (height * width * 3))
        for begin in range(0, len(frames), step):
            packed = np.array(
                [frame[top : top + height, left : left + width] for frame in frames[begin : begin + step]]
            )
            source = torch.from_numpy(packed).permute(0, 3, 1, 2)
            resized = torch.nn.functional.interpolate(source, (self.size, self.size), mode="bilinear", antialias=True)
            out[begin : begin + step] = resized.numpy()[..., :: -1 if flip else 1]
        if self.transforms:
            out[...] = self._transform(torch.from_numpy(out), draw.for_clip("transforms").getrandbits(63))
        return Drawn(box, flip)

    def _transform(self, clip: torch.Tensor, seed: int) -> np.ndarray:
        from torchvision import tv_tensors  # takes a second to import

        result = tv_tensors.Video(clip)
        rule = f"must take and keep uint8 {list(clip.shape)}. collate.size sets the size, and the model normalises."
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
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

    def validation(self) -> Collate:
        return CenterCrop(size=self.size, center_fraction=self.center_fraction)


class CenterCrop(Crop):
    """A square from the middle. With `crops=3`, successive slots take the start, middle and end of the long side."""

    crops: PositiveInt = 1

    def box(self, height: int, width: int, draw: Draw) -> Box:
        side = max(1, round(min(height, width) * self.center_fraction))
        along = 0.5 if self.crops == 1 else draw.slot % self.crops / (self.crops - 1)
        down, across = (along, 0.5) if height > width else (0.5, along)
        return Box(int((height - side) * down), int((width - side) * across), side, side)


class ClipCrop(Crop):
    """A random resized crop for each clip."""

    scale: Annotated[tuple[Fraction, Fraction], Ordered] = (0.4, 1.0)  # of the frame's area
    ratio: Annotated[tuple[PositiveFloat, PositiveFloat], Ordered] = (0.75, 1.3333)  # width over height

    def box(self, height: int, width: int, draw: Draw) -> Box:
        return self._random_box(height, width, draw.for_clip("crop"))

    def _random_box(self, height: int, width: int, rng: random.Random) -> Box:
        for _ in range(10):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(*map(math.log, self.ratio)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                break
        rows, columns = min(max(rows, 1), height), min(max(columns, 1), width)
        return Box(int(rng.random() * (height - rows + 1)), int(rng.random() * (width - columns + 1)), rows, columns)


class BatchCrop(ClipCrop):
    """One random box and one flip for the whole batch. Frames of another size get the same relative box."""

    def box(self, height: int, width: int, draw: Draw) -> Box:
        first_height, first_width, _ = draw.first_shape
        box = self._random_box(first_height, first_width, draw.for_batch("crop"))
        top, left = box.top * height // first_height, box.left * width // first_width
        rows, columns = box.height * height // first_height, box.width * width // first_width
        return Box(top, left, max(rows, 1), max(columns, 1))

    def flips(self, draw: Draw) -> bool:
        return draw.for_batch("flip").random() < 0.5
