"""Turns a plan into a batch and its receipt. This is all that a worker does.

The clips of one item are read together, in one forward pass, and collated before the next item is read.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.digests import file_fingerprint, row_digests
from pipeline.errors import BadFile, UserError
from pipeline.files import file_stamp
from pipeline.loading.batch import Batch
from pipeline.loading.cache import Cache
from pipeline.loading.collate import Collate, Draw, Drawn
from pipeline.records import NO_LABEL, BatchPlan, Frames, Receipt
from pipeline.sampling import Schedule
from pipeline.seeding import Ints

SUBSTITUTE_ATTEMPTS = 50


class BatchBuilder:
    """Builds one rank's share of each step. A damaged clip is replaced or, unless `replace_damaged`, dropped."""

    def __init__(
        self,
        schedule: Schedule,
        collate: Collate,
        cache: Cache | None = None,
        *,
        rank: int = 0,
        world_size: int = 1,
        replace_damaged: bool = True,
    ) -> None:
        self.schedule, self.catalog, self.collate = schedule, schedule.catalog, collate
        self.cache = cache if cache and cache.enabled else None
        self.rank, self.world_size, self.replace_damaged = rank, world_size, replace_damaged
        self.stopping: Any = None  # a shared value, which the loop sets when it has been told to stop
        self.notes = schedule.notes
        self.layout = collate.layout(self.catalog.layout(0))
        self.flipped_labels = np.array([*collate.flipped_labels(self.catalog.classes), NO_LABEL])

    @property
    def batch_bytes(self) -> int:
        """The most that this rank's share of a batch can take."""
        clips = -(-self.schedule.batch_length(0) // self.world_size)
        return clips * self.schedule.clip.longest * self.layout.itemsize

    def __getitem__(self, step: int) -> Batch:
        """A step's batch, built here and now."""
        return Batch.of(*self.build(self.schedule[step]))

    def build(
        self,
        plan: BatchPlan,
        allocate: Callable[[tuple[int, int], np.dtype], np.ndarray] = np.empty,
        reading: Callable[[str], None] = lambda path: None,
    ) -> tuple[np.ndarray, Receipt]:
        slots = plan.slots(self.rank, self.world_size)
        items, wanted, padded = (
            array[slots.start : slots.stop].copy() for array in (plan.items, plan.frames, plan.padded)
        )
        out, delivered = allocate(wanted.shape, self.layout), np.full_like(wanted, -1)
        first = Draw(plan.seed, slots.start, self.catalog.layout(plan.items[0]).shape)
        drawn: dict[int, Drawn] = {}
        counts: Counter[str] = Counter()

        def copy(rows: Ints) -> str | None:
            """Fills these rows, which are of one item, or returns what is wrong with it."""
            distinct, picks = np.unique(wanted[rows], return_inverse=True)
            try:
                frames = self.read(int(items[rows[0]]), distinct, reading)
            except BadFile as error:
                return error.reason
            picks = picks.reshape(len(rows), -1)
            drawn.update(self.collate.copy_clips(frames.data, picks, out, rows, first))
            delivered[rows] = frames.numbers[picks]
            counts.update(frames.counts)
            return None

        order = np.argsort(items, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(items[order])) + 1) if len(order) else []
        damaged: dict[int, dict[str, Any]] = {}
        for row in [int(row) for rows in groups if copy(rows) for row in rows]:
            # Each clip is judged alone, so that its fate does not depend on how the ranks share the batch.
            if reason := copy(np.array([row])):
                path = self.catalog.path(items[row])
                damaged[row] = {"slot": slots[row], "path": path, "frames": wanted[row].tolist(), "reason": reason}
        for row in damaged if self.replace_damaged else ():
            for attempt in range(SUBSTITUTE_ATTEMPTS):
                other = self.schedule.substitute(plan.step, slots[row], attempt)
                items[row], wanted[row], padded[row] = other.items[0], other.frames[0], other.padded[0]
                if not copy(np.array([row])):
                    break
            else:
                raise UserError(
                    f"{damaged[row]['path']}: {damaged[row]['reason']}, and so it is with every substitute."
                )

        labels, crops, flips = self.catalog.labels[items], None, None
        if drawn:
            crops, flips = np.zeros((len(items), 4), np.int64), np.zeros(len(items), bool)
            for row, each in drawn.items():
                crops[row], flips[row] = each
            labels = np.where(flips, self.flipped_labels[labels], labels)
        dropped = {} if self.replace_damaged else damaged
        kept = np.delete(np.arange(len(items)), list(dropped)) if dropped else slice(None)
        out = out[kept] if dropped else out
        return out, Receipt(
            step=plan.step,
            epoch=plan.epoch,
            rank=self.rank,
            worker=None,
            paths={item: self.catalog.path(item) for item in set(items[kept].tolist())},
            items=items[kept],
            labels=labels[kept],
            frames=delivered[kept],
            padded=padded[kept],
            digests=row_digests(out),
            crops=None if crops is None else crops[kept],
            flips=None if flips is None else flips[kept],
            replaced={} if dropped else damaged,
            dropped=list(dropped.values()),
            counts=dict(counts),
        )

    def read(self, item: int, frames: Ints, reading: Callable[[str], None] = lambda path: None) -> Frames:
        """Sorted, distinct frames of one item, whose file must still be the one that was indexed."""
        path, stored = self.catalog.root / self.catalog.path(item), self.catalog.stored(item)
        reading(str(path))
        try:
            untouched = file_stamp(path) == stored.stamp
            same = untouched or file_fingerprint(path) == stored.fingerprint
        except (BadFile, OSError):
            same = False
        if not same:
            raise UserError(f"{path} has changed or gone since the run began. Put it back, or start a new run.")
        if self.cache and untouched:
            found = self.cache.read(self.catalog, item, frames, lambda: self._still_filling(str(path), reading))
        else:
            found = self.catalog.reader.read(path, stored.index, frames)
        return self.catalog.reader.finish(path, found)

    def _still_filling(self, path: str, reading: Callable[[str], None]) -> None:
        """A long video can take minutes to cache. A job that must stop reads only its clip."""
        reading(path)
        if self.stopping is not None and self.stopping.value:
            raise InterruptedError
