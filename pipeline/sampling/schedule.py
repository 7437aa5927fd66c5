"""`schedule[step]` is the plan of that step's global batch: a pure function of the settings and the step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.common.locks import ThreadLock
from pipeline.errors import UserError
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.order import Order
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.seeding import Ints, derive

RECENT_PLANS = 128  # the number of plans kept, because the receipt check asks for each one again


class Schedule:
    """Passes follow one another without end. An epoch is one pass, or any `steps_per_epoch` steps.

    The sampler's order gives a step's items and starts, and the clip turns those into frames.
    """

    def __init__(
        self,
        catalog: Catalog,
        sampler: Sampler,
        clip: Clip,
        *,
        batch_size: int,
        seed: int = 0,
        steps_per_epoch: int | None = None,
        drop_last: bool = False,
        reach: Sequence[Clip] = (),
        reshape: Callable[[Order], Order] | None = None,
    ) -> None:
        """The schedule draws only starts that leave room for `clip` and for every clip in `reach`.

        `reshape` takes the sampler's order, and returns the one to use, as a curriculum does.
        """
        if batch_size < 1 or (steps_per_epoch is not None and steps_per_epoch < 1):
            raise UserError("batch_size and steps_per_epoch must be at least 1.")
        self.catalog = catalog
        self.sampler = sampler
        self.batch_size = batch_size
        self.seed = seed
        self.departures: list[str] = []  # where the schedule departs from the settings
        self.clip = self._fitted(clip)

        self.start_counts = sampler.start_counts(catalog, self.clip)
        counts = self.start_counts
        for longer in reach:
            counts = np.minimum(counts, longer.start_counts(catalog))
        self.short_items = np.flatnonzero(counts < 1)
        self.items = np.flatnonzero(counts > 0) if clip.short == "skip" else np.arange(len(catalog))
        if len(self.short_items) and (clip.short == "error" or not len(self.items)):
            first = self.short_items[0]
            raise UserError(
                f"{len(self.short_items)} of {len(catalog)} items are shorter than the clip, such as "
                f"{catalog.path(first)} ({catalog.lengths[first]} frames). Shorten it, or set clip.short=repeat_last."
            )

        starts = np.maximum(counts[self.items], 1)
        labels = catalog.labels[self.items]
        self.pool = Pool(starts, labels, batch_size, seed, catalog, self.items, self.clip, drop_last, steps_per_epoch)
        self.order = sampler.order(self.pool)
        if reshape and self.order.steps_per_pass:
            self.order = reshape(self.order)
        self.departures += self.order.departures
        self.pass_size = self.order.pass_size
        self.steps_per_pass = self.order.steps_per_pass
        if self.steps_per_pass == 0:
            raise UserError(f"A pass has {self.pass_size} clips, so drop_last leaves no batch. Lower batch_size.")
        self.steps_per_epoch: int = steps_per_epoch or self.steps_per_pass  # as given, or else one pass
        self._recent: dict[int, BatchPlan] = {}
        self._planning = ThreadLock()  # an order may remember what it worked out last

    def _fitted(self, clip: Clip) -> Clip:
        clip = clip.fitted(self.catalog)
        whole_samples = not self.catalog.rates.any() and (self.catalog.lengths == 1).all()  # with no time axis
        if not whole_samples or (clip.longest > 1 and clip.short in ("error", "skip")):
            return clip
        if clip.longest > 1:
            self.departures.append(
                f"Every item is a single row, so a clip has 1 and not {clip.longest}. Add clip=row or clip.frames=1."
            )
        return Dense(frames=1)

    def __getitem__(self, step: int) -> BatchPlan:
        with self._planning:
            plan = self._recent.get(step % RECENT_PLANS)
            if not plan or plan.step != step:
                plan = self._plan(step, *self.order.draw(step))
                self._recent[step % RECENT_PLANS] = plan
        return plan

    def batch_length(self, step: int) -> int:
        """Returns the number of clips in this step's global batch, which may be short at the end of a pass."""
        return self.order.batch_length(step)

    def clip_at(self, step: int) -> Clip:
        return self.order.shape(step).clip or self.clip

    def longest(self, step: int = 0) -> BatchPlan:
        """Returns a plan of one clip, of the greatest length that this step's shape allows.

        It is used to size buffers.
        """
        plan = self._plan(step, np.array([self.order.stand_in(step, 0)]), np.zeros(1, np.int64))
        return _with_length(plan, self.clip_at(step).longest)

    def substitute(self, step: int, slot: int, attempt: int) -> BatchPlan:
        """Returns a plan of one clip that replaces a damaged one. The choice is the same on every run."""
        with self._planning:
            item = self.order.stand_in(step, derive(self.seed, "substitute", step, slot, attempt))
        start = derive(self.seed, "substitute start", step, slot, attempt) % self.pool.start_counts[item]
        return _with_length(self._plan(step, np.array([item]), np.array([start])), self[step].frames.shape[1])

    def horizon(self, step: int) -> int:
        """Returns the first step that cannot be planned yet while this one is being built."""
        return (step // self.steps_per_epoch + 1) * self.steps_per_epoch if self.order.adjustable else sys.maxsize

    def stretches(self, steps: range) -> Iterator[range]:
        """Splits `steps` wherever a loader must wait for the training loop before it can plan further."""
        while steps:
            end = min(self.horizon(steps.start), steps.stop)
            yield range(steps.start, end)
            steps = range(end, steps.stop)

    def set_weights(self, weights: Any, *, after: int) -> None:
        """Sets the items' weights, from the first epoch that has not begun once `after` steps have been handed out."""
        self.order.set_weights(-(-after // self.steps_per_epoch), weights)
        self.forget()

    def forget(self) -> None:
        """Drops the cached plans. Call it after an adjustable order has changed."""
        with self._planning:
            self._recent.clear()
            self.order.forget()

    def frames(self, clip: Clip, items: Ints, starts: Ints, step: int) -> tuple[Ints, np.ndarray]:
        """Returns the frames that `clip` takes from these starts, and whether each item was too short for it."""
        offsets = clip.offsets(self.catalog, items, starts, self.seed, step)
        lengths = self.catalog.lengths[items, None]
        inside = offsets % lengths if clip.short == "loop" else np.minimum(offsets, lengths - 1)
        return self.catalog.firsts[items, None] + inside, offsets.max(axis=1) >= lengths[:, 0]

    def _plan(self, step: int, drawn: Ints, starts: Ints) -> BatchPlan:
        items = self.items[drawn]
        epoch = step // self.steps_per_epoch
        seed = derive(self.seed, "batch", step)
        frames, padded = self.frames(self.clip_at(step), items, starts, step)
        return BatchPlan(step, epoch, seed, items, frames, padded, starts)


def _with_length(plan: BatchPlan, length: int) -> BatchPlan:
    """Returns the plan with clips of `length` frames.

    It cuts longer ones, and repeats the last frame of shorter ones.
    """
    last = plan.frames.shape[1] - 1
    return replace(
        plan, frames=plan.frames[:, np.minimum(np.arange(length), last)], padded=plan.padded | (length > last + 1)
    )
