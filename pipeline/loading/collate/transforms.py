"""What is known of the transforms in `collate.transforms`, which the planned geometry cannot follow."""

from collections.abc import Iterable, Iterator
from typing import Any

# Those of torchvision that leave every pixel in its place.
STAY_IN_PLACE = {
    *("ColorJitter", "Grayscale", "RandomGrayscale", "RandomChannelPermutation", "RandomPhotometricDistort", "RGB"),
    *("RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast"),
    *("RandomEqualize", "GaussianBlur", "GaussianNoise", "JPEG", "RandomErasing", "Normalize", "ToDtype", "Identity"),
}


def _parts(transforms: Iterable[Any]) -> Iterator[Any]:
    """Looks into `Compose`, `RandomApply` and their like. Other people's classes can only be probed."""
    for transform in transforms:
        yield from _parts(transform.transforms) if hasattr(transform, "transforms") else [transform]


def first_moving(transforms: Iterable[Any]) -> str | None:
    """The name of a transform that may move pixels."""
    moving = (
        each for each in _parts(transforms) if getattr(each, "moves_pixels", type(each).__name__ not in STAY_IN_PLACE)
    )
    return next((type(each).__name__ for each in moving), None)


def about_transforms(transforms: Iterable[Any]) -> list[str]:
    notes = []
    if name := first_moving(transforms):
        notes.append(
            f"collate.transforms: {name} may move pixels, which the mapping log's crop and flip do not tell. "
            "collate.flip, augment.degrees, augment.shift and augment.rand_operations are logged."
        )
    if any(type(each).__name__ == "RandomErasing" and each.value in (None, "random") for each in _parts(transforms)):
        notes.append(
            "collate.transforms: RandomErasing draws noise for normalised values, which on uint8 gives black and white "
            "specks. Use augment.erase_chance in its place."
        )
    return notes
