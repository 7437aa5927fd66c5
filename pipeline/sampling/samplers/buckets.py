"""`sampler=buckets`: every batch comes from one bucket of items of like shape, and has that bucket's shape.

Each bucket goes through its own items as `per_video` would. A pass spreads the buckets' batches evenly among one
another, and ends each bucket with a short batch where its clips do not fill the last one.
"""

import math
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from tabulate import tabulate

from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.order import Order, Shape
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler, Views
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.turns import Part, Turns
from pipeline.seeding import Ints, derive, mix


class Buckets(Sampler):
    clips_per_video: PositiveInt = 4
    area_of: Literal["collate"] | PositiveInt | tuple[PositiveInt, PositiveInt] | None = "collate"  # None: as they are
    ratios: list[PositiveFloat] = Field([1, 1.3333, 1.7778, 2.3333], min_length=1)  # each also on its side
    multiple: PositiveInt = 8  # of every height and width
    pixels: PositiveInt | None = None  # in a global batch, over all its frames; None takes batch_size
    views: Views | None = None  # set for validation

    def fitted(self, size: tuple[int, int] | None) -> Sampler:
        return self.model_copy(update={"area_of": size}) if self.area_of == "collate" else self

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        clips, choices = clip.options(catalog)
        counts = np.empty(len(catalog), np.int64)
        for number, option in enumerate(clips):
            np.copyto(counts, option.start_counts(catalog), where=choices == number)
        return counts

    def order(self, pool: Pool) -> Order:
        return BucketOrder(self, pool)

    def validation(self) -> Sampler:
        return self.with_views(self.val_clips_per_video, 1)

    def validation_clip(self, clip: Clip) -> Clip:
        return clip

    def with_views(self, views: int, repeats: int) -> Sampler:
        return self.model_copy(update={"views": Views(views=views, repeats=repeats)})

    def sizes(self, catalog: Catalog) -> tuple[list[tuple[int, int] | None], Ints]:
        """The heights and widths on offer, and the one nearest to each item's own shape."""
        if self.area_of is None or len(catalog.layout(0).shape) != 3:
            return [None], np.zeros(len(catalog), np.int64)
        size = 64 if self.area_of == "collate" else self.area_of  # without a job, the default of a collate function
        area = size**2 if isinstance(size, int) else math.prod(size)
        ratios = [ratio**power for ratio in self.ratios for power in (1, -1)]
        sizes = {(self._side(area / ratio), self._side(area * ratio)) for ratio in ratios}
        in_order = sorted(sizes, key=lambda size: (size[1] / size[0], size))
        offered = np.array([width / height for height, width in in_order])
        return list(in_order), np.searchsorted(np.sqrt(offered[:-1] * offered[1:]), _aspects(catalog))

    def _side(self, square: float) -> int:
        return max(1, round(math.sqrt(square) / self.multiple)) * self.multiple

    def batch_size(self, shape: Shape, usual: int) -> int:
        if not self.pixels or not shape.clip:
            return usual
        unit = self.views.repeats if self.views else 1  # a clip's slot decides its crop
        return max(1, self.pixels // (shape.clip.longest * math.prod(shape.size or ()) * unit)) * unit


def _aspects(catalog: Catalog) -> np.ndarray:
    """Each item's width over its height. Where the reader did not say, the index is unpacked, which is slow."""
    aspects = np.zeros(len(catalog)) if catalog.aspects is None else catalog.aspects.copy()
    for item in np.flatnonzero(aspects == 0).tolist():
        height, width, _ = catalog.layout(item).shape
        aspects[item] = width / height
    return aspects


class BucketOrder(Turns):
    def __init__(self, sampler: Buckets, pool: Pool) -> None:
        assert pool.catalog is not None and pool.clip is not None
        self.sampler, self.pool, self.parts, self.shapes = sampler, pool, [], list[Shape]()
        (clips, clip_choices), (sizes, size_choices) = pool.clip.options(pool.catalog), sampler.sizes(pool.catalog)
        kinds = (clip_choices * len(sizes) + size_choices)[pool.items]
        within = sampler.views or PerVideo(clips_per_video=sampler.clips_per_video)
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            shape, members = Shape(clips[kind // len(sizes)], sizes[kind % len(sizes)]), np.flatnonzero(kinds == kind)
            part = pool.part(members, f"bucket {kind}", sampler.batch_size(shape, pool.batch_size))
            self.parts.append(Part(members, within.order(part)))
            self.shapes.append(shape)
        self.pass_size = sum(order.pass_size for _, order in self.parts)
        counts = [order.steps_per_pass for _, order in self.parts]
        if not any(counts):
            raise UserError("No bucket fills a batch, so drop_last leaves none. Set it to false, or lower batch_size.")
        if unused := sum(len(members) for members, order in self.parts if not order.steps_per_pass):
            self.notes = [f"{unused:,} items are never used, because drop_last leaves their buckets no batch."]

        # A bucket with n batches has them at about 1/n, 2/n, ... of the way through a pass.
        owners, turns = np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])
        jitter = mix(derive(pool.seed, "buckets"), np.arange(len(turns))) / 2**63
        line = np.argsort((turns + jitter) / np.repeat(counts, counts), kind="stable")
        self.owners, self.turns, self.steps_per_pass = owners[line], turns[line], len(line)

    def turn(self, step: int) -> tuple[int, int]:
        pass_number, within = divmod(step, self.steps_per_pass)
        number = int(self.owners[within])
        return number, pass_number * self.parts[number].order.steps_per_pass + int(self.turns[within])

    def shape(self, step: int) -> Shape:
        return self.shapes[self.turn(step)[0]]

    def largest_steps(self) -> list[int]:
        return np.flatnonzero(self.turns == 0).tolist()

    def describe(self) -> str:
        rows = []
        for (clip, size), (members, order) in zip(self.shapes, self.parts):
            frames, sides = clip and clip.longest, "{} x {}".format(*size) if size else "as they are"
            rows.append([sides, frames, len(members), order.pool.batch_size, order.steps_per_pass])
        return tabulate(rows, ["bucket: height x width", "frames", "items", "batch size", "steps a pass"])
