"""`sampler=buckets`: every batch comes from one bucket of items of similar shape, and has that bucket's shape.

Each bucket goes through its own items as `per_video` would. A pass spreads the buckets' batches evenly among one
another, and ends each bucket with a short batch where its clips do not fill the last one. With weights or balanced
classes, `WeightedBuckets` is used instead.
"""

import math
import sys
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from pipeline.errors import UserError
from pipeline.plans import NO_LABEL
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.order import BatchShape, Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler, Views
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.turns import Part, Turns
from pipeline.sampling.weighted_buckets import Bucket, WeightedBuckets, describe_buckets
from pipeline.seeding import Ints, derive, mix


class Buckets(PerVideo):
    """Sorts the items into buckets by shape, and takes each batch from one bucket, in validation too.

    With weights or balanced classes, each step draws a bucket by its items' weights, and then a full batch from that
    bucket. A bucket then gets its share to within about one batch, and a pass has as many steps as with equal weights.
    """

    balance: bool = False  # whether the classes come equally often, as under `sampler=balanced`
    # Every bucket's frames have about the area of this size. `collate` means `collate.size`, and null sorts the items
    # by length alone.
    area_of: Literal["collate"] | PositiveInt | tuple[PositiveInt, PositiveInt] | None = "collate"
    # The aspect ratios (width over height) of the buckets. Each is also offered in portrait. An item takes the nearest.
    ratios: list[PositiveFloat] = Field([1, 1.3333, 1.7778, 2.3333], min_length=1)
    multiple: PositiveInt = 8  # heights and widths are multiples of this: at a size of 64, 16:9 becomes 48 x 88
    # A budget for frames times height times width over a global batch. It replaces `batch_size`, so that short clips
    # come in larger batches. With weights, the number of clips in a pass then follows the weights.
    pixels: PositiveInt | None = None
    views: Views | None = None  # the clips that validation takes; Clipline sets this, so it is in no YAML file

    @property
    def equal_classes(self) -> bool:
        return self.balance

    @property
    def by_weight(self) -> bool:
        return not self.views and (super().by_weight or self.balance)

    def fitted(self, size: tuple[int, int] | None) -> Sampler:
        return self.model_copy(update={"area_of": size}) if self.area_of == "collate" else self

    def start_counts(self, catalog: Catalog, clip: Clip) -> Ints:
        clips, choices = clip.options(catalog)
        counts = np.empty(len(catalog), np.int64)
        for number, option in enumerate(clips):
            np.copyto(counts, option.start_counts(catalog), where=choices == number)
        return counts

    def order(self, pool: Pool) -> Order:
        if not self.by_weight:
            return BucketOrder(self, pool)
        if self.balance and (pool.labels == NO_LABEL).any():
            raise UserError("sampler.balance needs labels, and these items have none. Set it to false.")
        buckets = list(self.buckets(pool).values())
        # Otherwise a bucket of one item would be drawn rarely, and then fill a whole batch with that item.
        if not pool.drop_last:
            buckets = [
                bucket._replace(batch_size=min(bucket.batch_size, len(bucket.members) * self.clips_per_video))
                for bucket in buckets
            ]
        return WeightedBuckets(self, pool, buckets)

    def buckets(self, pool: Pool) -> dict[int, Bucket]:
        """Returns the buckets that have items.

        Each key is a number that encodes the kind of clip and the frame size.
        """
        assert pool.catalog is not None and pool.clip is not None
        clips, clip_choices = pool.clip.options(pool.catalog)
        sizes, size_choices = self.sizes(pool.catalog)
        kinds = (clip_choices * len(sizes) + size_choices)[pool.items]
        buckets = {}
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            shape = BatchShape(clips[kind // len(sizes)], sizes[kind % len(sizes)])
            buckets[kind] = Bucket(np.flatnonzero(kinds == kind), shape, self.batch_size(shape, pool.batch_size))
        return buckets

    def within(self, share: float) -> Sampler:
        """Returns the sampler for a bucket that holds this share of the items. It gets the same share of each block."""
        block = self.block and math.ceil(self.block * share)
        return self.views or PerVideo(
            clips_per_video=self.clips_per_video, clips_together=self.clips_together, block=block
        )

    def validation(self) -> Sampler:
        return self.with_views(self.val_clips_per_video, 1)

    def validation_clip(self, clip: Clip) -> Clip:
        return clip

    def with_views(self, views: int, repeats: int) -> Sampler:
        return self.model_copy(update={"views": Views(views=views, repeats=repeats)})

    def sizes(self, catalog: Catalog) -> tuple[list[tuple[int, int] | None], Ints]:
        """Returns the buckets' frame sizes, and for each item the index of the size nearest to its aspect ratio."""
        if self.area_of is None or len(catalog.layout(0).shape) != 3:
            return [None], np.zeros(len(catalog), np.int64)
        size = 64 if self.area_of == "collate" else self.area_of  # 64 is the default `collate.size`
        area = size**2 if isinstance(size, int) else math.prod(size)
        ratios = [ratio**power for ratio in self.ratios for power in (1, -1)]
        sizes = {(self._side(area / ratio), self._side(area * ratio)) for ratio in ratios}
        in_order = sorted(sizes, key=lambda size: (size[1] / size[0], size))
        offered = np.array([width / height for height, width in in_order])
        return list(in_order), np.searchsorted(np.sqrt(offered[:-1] * offered[1:]), _aspects(catalog))

    def _side(self, square: float) -> int:
        return max(1, round(math.sqrt(square) / self.multiple)) * self.multiple

    def batch_size(self, shape: BatchShape, usual: int) -> int:
        if not self.pixels or not shape.clip:
            return usual
        unit = self.views.repeats if self.views else self.clips_together  # a view's slot decides its crop
        return max(1, self.pixels // (shape.clip.longest * math.prod(shape.size or ()) * unit)) * unit


def _aspects(catalog: Catalog) -> np.ndarray:
    """Returns each item's width over its height.

    If the catalog lacks it, this unpacks the item's index, which is slow.
    """
    if catalog.reader.same_layout and not catalog.parts():
        height, width, _ = catalog.layout(0).shape
        return np.full(len(catalog), width / height)
    aspects = catalog.aspects.copy()
    for item in np.flatnonzero(aspects == 0).tolist():
        height, width, _ = catalog.layout(item).shape
        aspects[item] = width / height
    return aspects


class BucketOrder(Turns):
    def __init__(self, sampler: Buckets, pool: Pool) -> None:
        parts = []
        self.buckets = []
        for kind, bucket in sampler.buckets(pool).items():
            own_pool = pool.part(bucket.members, f"bucket {kind}", bucket.batch_size)
            parts.append(Part(bucket.members, sampler.within(len(own_pool) / len(pool)).order(own_pool)))
            self.buckets.append(bucket)
        counts = [order.steps_per_pass for _, order in parts]
        if not any(counts):
            raise UserError("No bucket fills a batch, so drop_last leaves none. Set it to false, or lower batch_size.")
        pass_size = sum(order.pass_size for _, order in parts)
        super().__init__(sampler, pool, parts, pass_size=pass_size, steps_per_pass=sum(counts))
        if unused := sum(len(members) for members, order in parts if not order.steps_per_pass):
            self.departures = [f"{unused:,} items are never used, because drop_last leaves their buckets no batch."]

        # A bucket with n batches has them at about 1/n, 2/n, ... of the way through a pass.
        owners = np.repeat(np.arange(len(counts)), counts)
        turns = np.concatenate([np.arange(count) for count in counts])
        jitter = mix(derive(pool.seed, "buckets"), np.arange(len(turns))) / 2**63
        line = np.argsort((turns + jitter) / np.repeat(counts, counts), kind="stable")
        self.owners = owners[line]
        self.turns = turns[line]

    def turn(self, step: int) -> tuple[int, int]:
        pass_number, within = divmod(step, self.steps_per_pass)
        number = int(self.owners[within])
        return number, pass_number * self.parts[number].order.steps_per_pass + int(self.turns[within])

    def shape(self, step: int) -> BatchShape:
        number, _ = self.turn(step)
        return self.buckets[number].shape

    def steps_of_largest_batches(self) -> list[int]:
        return np.flatnonzero(self.turns == 0).tolist()

    def reuse_until(self, step: int) -> int:
        number, own_step = self.turn(step)
        order = self.parts[number].order
        # Convert the bucket's own steps to the run's, because the other buckets take turns in between.
        steps_left = -(-(order.reuse_until(own_step) - own_step) * self.steps_per_pass // order.steps_per_pass)
        return min(step + steps_left, sys.maxsize)

    def describe(self) -> str:
        return describe_buckets(self.buckets, [order.steps_per_pass for _, order in self.parts])
