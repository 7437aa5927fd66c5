"""A video's signature is a tiny grey film of it, on a clock that is the same for every frame rate.

Each is made once, and kept beside the indexes under its file's fingerprint.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.common.clock import frame_times
from pipeline.common.files import write_array
from pipeline.errors import BadFile
from pipeline.records import Catalog
from pipeline.video.reader import VideoReader

FOLDER = "signatures-1"  # change the number whenever a signature changes
RATE = 8  # a signature's pictures a second
SIDE = 16  # their height and width. A distant walker changes a pixel by less than one grey level, so they are floats.
LONGEST = 24 * 3600  # seconds. Only a broken clock gives more.


def has_signature(catalog: Catalog, item: int) -> bool:
    """Says whether the item's file is a video, and its index numbers all of its frames."""
    catalog, item = catalog.owner(item)
    reader, index = catalog.reader, catalog.stored(item).index
    return isinstance(reader, VideoReader) and bool(catalog.rates[item]) and reader.numbers_every_frame(index)


def stored_signature(folder: Path, fingerprint: str) -> Path:
    return folder / fingerprint[:2] / f"{fingerprint}.npy"


def signature(catalog: Catalog, item: int, folder: Path, mode: int) -> np.ndarray:
    """Returns the float16 `[pictures, SIDE, SIDE]` signature of the item's whole file, and stores it if it is new."""
    path = stored_signature(folder, catalog.stored(item).fingerprint)
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):  # it is new, or damaged
        pictures = _measure(*catalog.owner(item))
        write_array(path, pictures, shared=True, mode=mode)
        return pictures


def _measure(catalog: Catalog, item: int) -> np.ndarray:
    """Each picture is the mean of what a player shows during its eighth of a second."""
    index = catalog.stored(item).index
    times = frame_times(index)
    seconds = min(times[-1] - times[0] + 1 / index.rate, LONGEST)
    moments = times[0] + (np.arange(int(seconds * RATE + 0.01) * 4) + 0.5) / (4 * RATE)
    on_screen = np.searchsorted(times, moments, side="right") - 1
    frames = dict(_grey_frames(catalog, item, np.unique(on_screen)))
    if not frames:
        return np.zeros((0, SIDE, SIDE), np.float16)
    shown = np.searchsorted(list(frames), on_screen, side="right").clip(min=1) - 1  # a damaged frame shows the last one
    return np.array(list(frames.values()))[shown].reshape(-1, 4, SIDE, SIDE).mean(1).astype(np.float16)


def _grey_frames(catalog: Catalog, item: int, numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    reader = VideoReader(short_side=4 * SIDE)
    try:
        for number, pixels in reader.one_pass(catalog.location_of(item), catalog.stored(item).index, numbers) or ():
            yield number, np.asarray(Image.fromarray(pixels).convert("F").resize((SIDE, SIDE), Image.Resampling.BOX))
    except BadFile:
        return
