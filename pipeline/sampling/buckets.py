"""`sampler=buckets`: every batch comes from one bucket of items of like shape, and has that bucket's shape.

Each bucket goes through its own items as `per_video` would. A pass spreads the buckets' batches evenly among one
another, and ends each bucket with a short batch where its clips do not fill the last one.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from tabulate import tabulate

from pipeline.records import Catalog
from pipeline.sampling.clips import Clip
from pipeline.sampling.order import Order, Shape
from pipeline.sampling.samplers import PerVideo, Pool, Sampler, Views
from pipeline.seeding import Ints, derive, mix


class Buckets(Sampler):
    clips_per_video: PositiveInt = 4
    area_of: PositiveInt | tuple[PositiveInt, PositiveInt] | None = 64  # collate.size; None leaves frames as they are
    ratios: list[PositiveFloat] = Field([1, 1.3333, 1.7778, 2.3333], min_length=1)  # each also on its side
    multiple: PositiveInt = 8  # of every height and width
    pixels: PositiveInt | None = None  # in a global batch, over all its frames; None takes batch_size
    views: Views | None = None  # set for validation

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        clips, choices = clip.options(catalog)
        counts = np.empty(len(catalog), np.int64)
        for number, option in enumerate(clips):
            counts[choices == number] = option.start_counts(catalog)[choices == number]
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
        area = self.area_of**2 if isinstance(self.area_of, int) else math.prod(self.area_of)
        ratios = [ratio**power for ratio in self.ratios for power in (1, -1)]
        sizes = sorted({(self._side(area / ratio), self._side(area * ratio)) for ratio in ratios})
        offered, own = np.array(sizes), _frame_sides(catalog)
        distances = np.abs(np.log(own[:, 1:] / own[:, :1]) - np.log(offered[:, 1] / offered[:, 0]))
        return list(sizes), distances.argmin(axis=1)

    def _side(self, square: float) -> int:
        return max(1, round(math.sqrt(square) / self.multiple)) * self.multiple

    def batch_size(self, shape: Shape, usual: int) -> int:
        if not self.pixels or not shape.clip:
            return usual
        unit = self.views.repeats if self.views else 1  # a clip's slot decides its crop
        return max(1, self.pixels // (shape.clip.longest * math.prod(shape.size or ()) * unit)) * unit


def _frame_sides(catalog: Catalog) -> Ints:
    """Each item's height and width. The segments of one file share its index, which is unpacked once."""
    places = np.arange(len(catalog)) if catalog.indexes.places is None else catalog.indexes.places
    _, examples, which = np.unique(places, return_index=True, return_inverse=True)
    return np.array([catalog.layout(item).shape[:2] for item in examples.tolist()])[which]


class Bucket(NamedTuple):
    shape: Shape
    members: Ints  # places in the whole pool
    order: Order  # over those alone


class BucketOrder(Order):
    def __init__(self, sampler: Buckets, pool: Pool) -> None:
        assert pool.catalog is not None and pool.clip is not None
        self.sampler, self.pool, self.buckets = sampler, pool, list[Bucket]()
        (clips, clip_choices), (sizes, size_choices) = pool.clip.options(pool.catalog), sampler.sizes(pool.catalog)
        kinds = (clip_choices * len(sizes) + size_choices)[pool.items]
        within = sampler.views or PerVideo(clips_per_video=sampler.clips_per_video)
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            shape, members = Shape(clips[kind // len(sizes)], sizes[kind % len(sizes)]), np.flatnonzero(kinds == kind)
            part = pool.part(members, f"bucket {kind}", sampler.batch_size(shape, pool.batch_size))
            self.buckets.append(Bucket(shape, members, within.order(part)))
        self.pass_size = sum(bucket.order.pass_size for bucket in self.buckets)

        # A bucket with n batches has them at about 1/n, 2/n, ... of the way through a pass.
        counts = [bucket.order.steps_per_pass for bucket in self.buckets]
        owners, turns = np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])
        jitter = mix(derive(pool.seed, "buckets"), np.arange(len(turns))) / 2**63
        line = np.argsort((turns + jitter) / np.repeat(counts, counts), kind="stable")
        self.owners, self.turns, self.steps_per_pass = owners[line], turns[line], len(line)

    def _place(self, step: int) -> tuple[Bucket, int]:
        """The step's bucket, and the number of batches that it has given before."""
        pass_number, within = divmod(step, self.steps_per_pass)
        bucket = self.buckets[self.owners[within]]
        return bucket, pass_number * bucket.order.steps_per_pass + int(self.turns[within])

    def batch_length(self, step: int) -> int:
        bucket, own_step = self._place(step)
        return bucket.order.batch_length(own_step)

    def draw(self, step: int) -> tuple[Ints, Ints]:
        bucket, own_step = self._place(step)
        items, starts = bucket.order.draw(own_step)
        return bucket.members[items], starts

    def shape(self, step: int) -> Shape:
        return self._place(step)[0].shape

    def largest_steps(self) -> list[int]:
        return np.flatnonzero(self.turns == 0).tolist()

    def stand_in(self, step: int, number: int) -> int:
        """Mostly from the same bucket, but not always: all of a small one's items may be damaged."""
        members = self._place(step)[0].members
        kind, number = number % 8, number // 8
        return int(members[number % len(members)]) if kind else super().stand_in(step, number)

    def describe(self) -> str:
        rows = []
        for (clip, size), members, order in self.buckets:
            frames, sides = clip and clip.longest, "{} x {}".format(*size) if size else "as they are"
            rows.append([sides, frames, len(members), order.pool.batch_size, order.steps_per_pass])
        return tabulate(rows, ["bucket: height x width", "frames", "items", "batch size", "steps a pass"])
