"""Augments a training clip after its crop. All frames of a clip get the same random changes."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat

from pipeline.loading.augment import operations, rand_augment
from pipeline.loading.augment.operations import Change
from pipeline.loading.collate.base import Draw
from pipeline.plans import Size
from pipeline.settings import Settings, Share

Strength = Annotated[float, Field(ge=0, le=1)]


class Augment(Settings):
    """Changes the colours of a training clip, then rotates, shears and shifts it, and then erases a part.

    Points, boxes and masks move with the pixels, and the mapping log records the `warp`.
    """

    # The default of `collate.flip`. Recipes and experiments flip only where that is known to keep the labels right: on
    # UCF101, HMDB51, Kinetics and generated data, and in tasks that learn from the pixels alone.
    flip: bool = False
    scale: tuple[Share, Share] = (0.4, 1.0)  # the default of `collate.scale`
    # How far the brightness, contrast, saturation and hue may change, as in torchvision's `ColorJitter`.
    jitter: tuple[Strength, Strength, Strength, Annotated[float, Field(ge=0, le=0.5)]] = (0, 0, 0, 0)
    jitter_chance: Share = 1  # the share of the clips that get `jitter`
    grey_chance: Share = 0  # the share that are made grey
    blur_chance: Share = 0  # the share that are blurred, with a sigma of 0.1 to 2 pixels at a side of 224
    # How many of RandAugment's 15 operations are drawn, each of which is then applied half of the time.
    rand_operations: Annotated[int, Field(ge=0, le=20)] = 0
    rand_magnitude: Annotated[float, Field(ge=0, le=10)] = 7  # their strength out of 10, with a deviation of 0.5
    degrees: Annotated[float, Field(ge=0, le=180)] = 0  # every clip is rotated by up to this angle, either way
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0  # every clip is shifted by up to this share of its sides
    erase_chance: Share = 0  # the share of the clips in which a box of 2% to 33% of the area becomes noise
    # The mean of the noise in an erased box, from 0 to 1. By default it is the model's.
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)
    # The standard deviation of that noise. By default it is the model's.
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.225, 0.225, 0.225)

    @property
    def is_on(self) -> bool:
        chances = self.grey_chance, self.blur_chance, self.erase_chance
        return any([*self.jitter, *chances, self.rand_operations, self.degrees, self.shift])

    def warp_of(self, size: Size, draw: Draw) -> np.ndarray | None:
        """Returns the 3 x 3 map from the cropped frame to the delivered one, or None if these settings move nothing."""
        if not (self.rand_operations or self.degrees or self.shift):
            return None
        random = draw.for_clip("warp")
        angle, across, down = (random.uniform(-most, most) for most in (self.degrees, self.shift, self.shift))
        base_warp = operations.move(size, degrees=angle, shift=(across, down))
        moves = [operation for operation in self._rand_augment(size, draw) if isinstance(operation, np.ndarray)]
        return reduce(lambda before, then: then @ before, moves, base_warp)

    def apply(self, clip: np.ndarray, draw: Draw) -> np.ndarray | None:
        """Changes uint8 `[T, 3, H, W]` in place, and returns its warp."""
        size = clip.shape[-2], clip.shape[-1]
        frames = torch.from_numpy(clip)
        for change in self._colour_changes(size, draw):
            frames = change(frames)
        warp = self.warp_of(size, draw)
        if warp is not None and not np.array_equal(warp, np.eye(3)):
            frames = operations.warped(frames, warp)
        clip[...] = frames.numpy()
        if (random := draw.for_clip("erase")).random() < self.erase_chance:
            operations.erase(clip, random, self.mean, self.std)
        return warp

    def _rand_augment(self, size: Size, draw: Draw) -> Sequence[Change | np.ndarray]:
        return rand_augment.drawn(self.rand_operations, self.rand_magnitude, size, draw.for_clip("rand augment"))

    def _colour_changes(self, size: Size, draw: Draw) -> list[Change]:
        random = draw.for_clip("colours")
        changes = operations.jitter(self.jitter, random) if random.random() < self.jitter_chance else []
        if random.random() < self.grey_chance:
            changes.append(operations.grey)
        if random.random() < self.blur_chance:
            changes.append(operations.blur(random.uniform(0.1, 2) * min(size) / 224))
        return changes + [
            operation for operation in self._rand_augment(size, draw) if not isinstance(operation, np.ndarray)
        ]
