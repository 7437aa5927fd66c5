"""Finds the transforms in `collate.transforms` that may move pixels, which the planned geometry cannot follow."""

from collections.abc import Iterable, Iterator
from typing import Any

# The transforms of torchvision that leave every pixel in its place.
STAY_IN_PLACE = {
    *("ColorJitter", "Grayscale", "RandomGrayscale", "RandomChannelPermutation", "RandomPhotometricDistort", "RGB"),
    *("RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast"),
    *("RandomEqualize", "GaussianBlur", "GaussianNoise", "JPEG", "RandomErasing", "Normalize", "ToDtype", "Identity"),
}


def _parts(transforms: Iterable[Any]) -> Iterator[Any]:
    """Yields the single transforms, unpacking any that has a `transforms` attribute, such as `Compose`."""
    for transform in transforms:
        yield from _parts(transform.transforms) if hasattr(transform, "transforms") else [transform]


def first_moving(transforms: Iterable[Any]) -> str | None:
    """Returns the name of the first transform that may move pixels, or None."""
    moving = (
        part for part in _parts(transforms) if getattr(part, "moves_pixels", type(part).__name__ not in STAY_IN_PLACE)
    )
    return next((type(part).__name__ for part in moving), None)


def about_transforms(transforms: Iterable[Any]) -> list[str]:
    notes = []
    if name := first_moving(transforms):
        notes.append(
            f"collate.transforms: {name} may move pixels, which the mapping log's crop and flip do not tell. "
            "collate.flip, augment.degrees, augment.shift and augment.rand_operations are logged."
        )
    if any(type(part).__name__ == "RandomErasing" and part.value in (None, "random") for part in _parts(transforms)):
        notes.append(
            "collate.transforms: RandomErasing draws noise for normalised values, which on uint8 gives black and white "
            "specks. Use augment.erase_chance in its place."
        )
    return notes
