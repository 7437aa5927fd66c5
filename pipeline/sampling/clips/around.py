"""`clip=around`."""

import numpy as np

from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.seeding import Ints


class Around(Dense):
    """Takes evenly spaced frames around an item's marked frame, which becomes frame `frames // 2` of the clip.

    If the clip would begin before the file does, the file's first frame is repeated. If items have no marked frame,
    every frame is the middle of a clip.
    """

    is_dense = False

    @property
    def how_to_take(self) -> str:
        return f"{super().how_to_take} The result is for frame number `frames` // 2 of them, counted from 0."

    def start_counts(self, catalog: Catalog) -> Ints:
        if self.fps and not catalog.rates.all():
            raise UserError("clip.fps needs timestamps, and pictures have none. Set clip.fps=null.")
        return np.ones_like(catalog.lengths) if "marked_frame" in catalog.columns else catalog.lengths

    def offsets(self, catalog: Catalog, items: Ints, starts: Ints, seed: int, step: int) -> Ints:
        middles = np.asarray(catalog.columns["marked_frame"][items]) if "marked_frame" in catalog.columns else starts
        places = np.arange(self.frames) - self.frames // 2
        if not self.fps:
            return np.maximum(middles[:, None] + places * self.stride, 0)
        offsets = middles[:, None] + np.rint(places / self.fps * catalog.rates[items, None]).astype(np.int64)
        for row in np.flatnonzero(catalog.irregular[items]):
            times = catalog.times(items[row])
            offsets[row] = on_screen(times, catalog.rates[items[row]], times[middles[row]] + places / self.fps)
            offsets[row, self.frames // 2] = middles[row]
        return np.maximum(offsets, 0)
