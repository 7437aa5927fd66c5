"""Single changes to a clip of uint8 `[T, 3, H, W]`. All randomness is drawn beforehand, or from a given generator."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.plans import Size

Change = Callable[[Tensor], Tensor]
FILL = 128  # the grey that fills pixels which a warp leaves empty
ERASED_AREA, ERASED_RATIO = (0.02, 1 / 3), 3.3


def torchvision(name: str, *arguments: Any) -> Change:
    """Wraps a function of `torchvision.transforms.v2.functional`. The import takes a second, so it waits until use."""

    def change(clip: Tensor) -> Tensor:
        from torchvision.transforms.v2 import functional

        return getattr(functional, name)(clip, *arguments)

    return change


grey = torchvision("rgb_to_grayscale", 3)


def jitter(strengths: Sequence[float], random: Random) -> list[Change]:
    """Returns random changes of brightness, contrast, saturation and hue, in a random order, as `ColorJitter` does."""
    centres = {"adjust_brightness": 1, "adjust_contrast": 1, "adjust_saturation": 1, "adjust_hue": 0}
    changes = [
        torchvision(name, centre + random.uniform(-strength, strength))
        for (name, centre), strength in zip(centres.items(), strengths)
        if strength
    ]
    return random.sample(changes, len(changes))


def blur(sigma: float) -> Change:
    """Returns a Gaussian blur. It blurs one axis at a time, which is several times quicker than both at once."""
    width = 2 * math.ceil(3 * sigma) + 1
    across, down = (torchvision("gaussian_blur", kernel, sigma) for kernel in ([width, 1], [1, width]))
    return lambda clip: down(across(clip))


def move(
    size: Size, *, degrees: float = 0, shear: tuple[float, float] = (0, 0), shift: tuple[float, float] = (0, 0)
) -> np.ndarray:
    """Returns a 3 x 3 map that rotates and shears about the frame's centre, and then shifts.

    `shear` and `shift` are (x, y) pairs, and `shift` is in shares of the frame's sides.
    """
    sides = np.array(size[::-1])
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = np.eye(3)
    matrix[:2, :2] = np.array([[cos, sin], [-sin, cos]]) @ np.array([[1, shear[0]], [shear[1], 1]])
    matrix[:2, 2] = sides / 2 - matrix[:2, :2] @ (sides / 2) + sides * shift
    return matrix


def warped(clip: Tensor, warp: np.ndarray) -> Tensor:
    height, width = clip.shape[-2:]
    to_pixels = np.array([[width / 2, 0, width / 2], [0, height / 2, height / 2], [0, 0, 1]])  # from -1 to 1
    backwards = torch.from_numpy(np.linalg.inv(warp @ to_pixels) @ to_pixels).float()
    grid = torch.nn.functional.affine_grid(backwards[None, :2], [1, 1, height, width], align_corners=False)
    planes = clip.reshape(1, -1, height, width).float().sub_(FILL)
    sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    return sampled.add_(FILL + 0.5).byte().view(clip.shape)


def erase(clip: np.ndarray, random: Random, mean: Sequence[float], std: Sequence[float]) -> None:
    """Fills one random box with noise that is standard normal after the model's normalisation, clipped to 0..255."""
    height, width = clip.shape[-2:]
    area = height * width * random.uniform(*ERASED_AREA)
    ratio = ERASED_RATIO ** random.uniform(-1, 1)
    rows, columns = min(round(math.sqrt(area * ratio)), height), min(round(math.sqrt(area / ratio)), width)
    top, left = (int(random.random() * (room + 1)) for room in (height - rows, width - columns))
    box = clip[..., top : top + rows, left : left + columns]
    noise = np.random.RandomState(random.getrandbits(32)).standard_normal(box.shape)  # its numbers never change
    box[...] = (255 * (np.reshape(mean, (3, 1, 1)) + np.reshape(std, (3, 1, 1)) * noise)).clip(0, 255).round()
