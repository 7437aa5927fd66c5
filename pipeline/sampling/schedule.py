"""`schedule[step]` is the plan of that step's global batch: a pure function of the settings and the step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.errors import UserError
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.sampling.clips import Clip, Dense
from pipeline.sampling.samplers import Pool, Sampler
from pipeline.seeding import Ints, derive

RECENT = 128  # plans are kept this long, because the receipt check asks for each one again


class Schedule:
    """Passes follow one another without end. An epoch is one pass, or any `steps_per_epoch` steps."""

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
    ) -> None:
        """Only those starts are drawn that leave room for each clip in `reach` as well."""
        if batch_size < 1 or (steps_per_epoch is not None and steps_per_epoch < 1):
            raise UserError("batch_size and steps_per_epoch must be at least 1.")
        self.notes: list[str] = []  # where the schedule departs from the settings
        whole_samples = not catalog.rates.any() and (catalog.lengths == 1).all()  # which have no time axis
        if whole_samples and clip.longest > 1 and clip.short not in ("error", "skip"):
            self.notes.append(f"Every item is a single row, so a clip has 1 and not {clip.longest}. clip=row says so.")
            clip = Dense(frames=1)
        elif whole_samples and clip.longest == 1:
            clip = Dense(frames=1)
        self.catalog, self.sampler, self.clip, self.batch_size, self.seed = catalog, sampler, clip, batch_size, seed

        self.start_counts = counts = clip.start_counts(catalog)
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
        self.pool = Pool(
            np.maximum(counts[self.items], 1), catalog.labels[self.items], batch_size, seed, catalog, self.items, clip
        )
        self.pass_size = sampler.size(self.pool)
        self.steps_per_pass = self.pass_size // batch_size if drop_last else -(-self.pass_size // batch_size)
        if self.steps_per_pass == 0:
            raise UserError(f"A pass has {self.pass_size} clips, so drop_last leaves no batch. Lower batch_size.")
        self.steps_per_epoch = steps_per_epoch or self.steps_per_pass
        self._recent: dict[int, BatchPlan] = {}

    def __getitem__(self, step: int) -> BatchPlan:
        if not (plan := self._recent.get(step % RECENT)) or plan.step != step:
            pass_number, batch = divmod(step, self.steps_per_pass)
            positions = batch * self.batch_size + np.arange(self.batch_length(step))
            plan = self._recent[step % RECENT] = self._plan(step, *self.sampler.draw(self.pool, pass_number, positions))
        return plan

    def batch_length(self, step: int) -> int:
        """The clips in this step's global batch: fewer than `batch_size` at the end of a pass."""
        return min(self.batch_size, self.pass_size - step % self.steps_per_pass * self.batch_size)

    def longest(self) -> BatchPlan:
        """A plan of one clip that is as long as any, for working out sizes."""
        plan = self[0].head(1)
        return replace(plan, frames=np.resize(plan.frames, (1, self.clip.longest)))

    def substitute(self, step: int, slot: int, attempt: int) -> BatchPlan:
        """A plan of one clip, to stand in for a damaged one. It is the same on every run."""
        item = derive(self.seed, "substitute", step, slot, attempt) % len(self.pool)
        start = derive(self.seed, "substitute start", step, slot, attempt) % self.pool.start_counts[item]
        return self._plan(step, np.array([item]), np.array([start]))

    def frames(self, clip: Clip, items: Ints, starts: Ints, step: int) -> tuple[Ints, np.ndarray]:
        """The frames of this kind of clip from these starts, and whether each item was too short for it."""
        offsets = clip.offsets(self.catalog, items, starts, self.seed, step)
        lengths = self.catalog.lengths[items, None]
        inside = offsets % lengths if clip.short == "loop" else np.minimum(offsets, lengths - 1)
        return self.catalog.firsts[items, None] + inside, offsets.max(axis=1) >= lengths[:, 0]

    def _plan(self, step: int, drawn: Ints, starts: Ints) -> BatchPlan:
        items = self.items[drawn]
        frames, padded = self.frames(self.clip, items, starts, step)
        return BatchPlan(
            step, step // self.steps_per_epoch, derive(self.seed, "batch", step), items, frames, padded, starts
        )
