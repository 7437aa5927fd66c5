"""`data=images`: each JPEG, PNG or WebP file is an item of one frame."""

from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.catalog.sources.pictures import Pictures


class Images(Pictures):
    """JPEG, PNG and WebP files, each an item of one frame. Without `root`, pictures of stripes are generated."""

    generates_flippable = True

    def generate(self, folder: Path) -> None:
        """Draws stripes in two classes of direction, which no crop or flip changes, in any colour and size."""
        random = np.random.RandomState(0)  # the one NumPy generator whose stream never changes
        for axis, name in enumerate(["level", "upright"]):
            (folder / name).mkdir(parents=True)
            for number in range(100):
                places = np.indices(random.randint(64, 112, 2).tolist())[axis]
                wave = np.sin(places / random.uniform(1.5, 3) + random.uniform(0, 6))[..., None]
                pixels = 128 + wave * random.uniform(40, 90, 3) + random.uniform(-30, 30, (*places.shape, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number:03}.jpg", quality=90)
