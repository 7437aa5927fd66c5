"""RandAugment (Cubuk, Zoph, Shlens and Le, 2020) with the ranges of timm's "increasing" form, which VideoMAE uses."""

from random import Random

import numpy as np
import torch

from pipeline.loading.augment.operations import Change, move, torchvision
from pipeline.plans import Size

DEVIATION = 0.5  # the standard deviation of the magnitude


def drawn(count: int, magnitude: float, size: Size, random: Random) -> list[Change | np.ndarray]:
    """Draws `count` operations, and keeps each with a chance of 1/2. Each is a colour change or a 3 x 3 map."""
    chosen = []
    for _ in range(count):
        strength = min(max(random.gauss(magnitude, DEVIATION), 0), 10) / 10
        choices = _operations(strength, strength if random.random() < 0.5 else -strength, size)
        choice = choices[int(random.random() * len(choices))]
        if random.random() < 0.5:
            chosen.append(choice)
    return chosen


def _operations(strength: float, either_way: float, size: Size) -> list[Change | np.ndarray]:
    enhanced = ("saturation", "contrast", "brightness", "sharpness")
    return [
        *map(torchvision, ("autocontrast", "equalize", "invert")),
        torchvision("posterize", 4 - int(4 * strength)),
        torchvision("solarize", min(256 - int(256 * strength), 255)),
        lambda clip: torch.where(clip < 128, clip + int(110 * strength), clip),
        *(torchvision(f"adjust_{name}", 1 + 0.9 * either_way) for name in enhanced),
        move(size, degrees=30 * either_way),
        move(size, shear=(0.3 * either_way, 0)),
        move(size, shear=(0, 0.3 * either_way)),
        move(size, shift=(0.45 * either_way, 0)),
        move(size, shift=(0, 0.45 * either_way)),
    ]
