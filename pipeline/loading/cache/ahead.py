"""`cache=ahead`: when a worker opens a video for one clip, it decodes the video's next few clips in the same read.

The schedule says which clips come next. Each is built exactly as its own step would build it, and kept until then. A
clip that is missing, for whatever reason, is read as usual, so this cache never changes what a batch holds.
"""

import copy
import pickle
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat

from pipeline.common import cluster, machine
from pipeline.errors import BadFile, UserError
from pipeline.loading.cache.base import Cache
from pipeline.loading.cache.kept_clips import FREE, READY, KeptClips
from pipeline.loading.draft import Allocate, Draft, RankShard
from pipeline.loading.filler import Filler
from pipeline.loading.handover import HEADER
from pipeline.loading.reads import ReadCallback, Reads
from pipeline.records import MAIN
from pipeline.seeding import Ints, derive

NOTE_BYTES = 2**14  # reserved at a cell's start for its frame numbers, boxes and texts. The arrays follow.
MAX_CELLS = 2**16
MAX_CLIPS = 1000
MAX_DECODED_BYTES = 2**30  # bytes of frames in one forward pass
QUEUED_DECODES = 4
MAX_QUEUED = 16  # batches


class Ahead(Cache):
    """A worker that opens a video also builds that video's next clips, and keeps them in memory until their steps come.

    In the first round over the videos, the number of clips built ahead varies from video to video. That keeps the start
    quick, and spreads the decoding evenly over later rounds.
    """

    decodes_ahead = True

    enabled: bool = False  # whether to keep whole decoded items on disk as well, as `cache=shared` does
    clips: Annotated[int, Field(ge=1, le=MAX_CLIPS)] = 4  # the clips built in one read, including the current one
    # The most memory for clips that wait for their steps. A machine's ranks divide it, and a rank's workers share that
    # rank's part. A clip that does not fit is read as usual, and the summary counts hits and misses. On top of this,
    # each worker holds up to 1 GB of frames from the read in progress.
    memory_gb: NonNegativeFloat = 4
    gives_way: bool = False  # set by `cache=auto`: while memory is short, the kept clips are used up and none is built

    def serve(self, filler: Filler, steps: range, workers: int) -> Filler:
        if self.memory_gb * 1e9 > (limit := machine.memory_limit()):
            raise UserError(f"cache.memory_gb is more than this machine's {limit / 1e9:.1f} GB. Lower it.")
        return AheadFiller(filler.share, filler.reads, self, steps, workers) if self.helps(filler) else filler

    def helps(self, filler: Filler) -> bool:
        is_training_video = filler.share.is_training and filler.share.context.collate.makes_pictures
        return is_training_video and not filler.catalog.reader.by_clip and self.clips > 1

    def least_prefetch(self, filler: Filler) -> int:
        """Returns a prefetch depth that covers a few decodes.

        With 16 clips a decode and batches of 8, most batches are only copied, and some need two videos decoded. Batches
        are delivered in order, so with a short queue a worker would idle behind another worker's slow batch.
        """
        share = -(-filler.share.context.schedule.batch_length(0) // filler.share.world_size)
        return min(-(-QUEUED_DECODES * self.clips // share), MAX_QUEUED) if self.helps(filler) else 1


class AheadFiller(Filler):
    def __init__(self, share: RankShard, reads: Reads, settings: Ahead, steps: range, workers: int) -> None:
        super().__init__(share, reads)
        self.clips = settings.clips
        self.steps = steps
        self.schedule = schedule = share.context.schedule
        largest = schedule.order.steps_of_largest_batches()
        requests = [share.needs(schedule.longest(step)).requests.values() for step in largest]
        cell_bytes = NOTE_BYTES + max(
            sum(request.layout.itemsize + 64 for request in step_requests) for step_requests in requests
        )
        cells = int(settings.memory_gb * 1e9 / cluster.ranks_here(share.world_size)) // (cell_bytes + 2 * 4096)
        self.kept = KeptClips(min(cells, MAX_CELLS), cell_bytes, workers, max(map(schedule.batch_length, largest)))
        # Another worker may be this many steps behind, and can still use a clip that is built for it.
        self.lag = (max(settings.least_prefetch(self), 2) + 2) * workers
        self.round = -(-len(schedule.pool) // schedule.batch_size)  # the steps in which each item comes about once
        # Look no further than a few times what the cells hold. A later clip would only take the room of nearer ones.
        steps_in_store = self.kept.cells * share.world_size / schedule.batch_size
        self.lookahead_steps = min((self.clips + 1) * self.round, int(4 * steps_in_store) + 1)
        self.upcoming: dict[int, deque[tuple[int, int]]] = defaultdict(deque)  # each item's steps and slots
        self.planned = steps.start  # the first step that `upcoming` does not cover yet
        self.may_give_way = settings.gives_way
        self.gives_way = False

    def for_thread(self) -> Filler:
        other = copy.copy(self)
        other.upcoming = defaultdict(deque)
        return other

    def groups(self, draft: Draft) -> Iterable[Ints]:
        """Yields the rows of kept clips last, so that a worker does its other work before it waits for one."""
        self.kept.begin(draft.plan.step)
        self._look_ahead(draft.plan.step)
        self.gives_way = self.may_give_way and machine.memory_is_short()
        if self.gives_way:
            draft.counts.update(cache_gave_way=1)
            self.kept.release_free_cells()
        later = []
        for rows in super().groups(draft):
            if draft.slots[rows[0]] in self.kept.slots(draft.plan.step):
                later.append(rows)
            else:
                yield rows
        yield from later

    def _look_ahead(self, now: int) -> None:
        limits = self.schedule.horizon(now), self.schedule.order.reuse_until(now), self.steps.stop
        end = min(now + 1 + self.lookahead_steps, *limits)
        for step in range(self.planned, end):
            plan = self.schedule[step]
            for slot in self.share.slots(plan):
                clips = self.upcoming[int(plan.items[slot])]
                while clips and clips[0][0] < now - self.lag:
                    clips.popleft()
                clips.append((step, slot))
        self.planned = max(self.planned, end)

    def fill(self, draft: Draft, rows: Ints, reading: ReadCallback) -> None:
        item = int(draft.items[rows[0]])
        missing = np.array([row for row in rows.tolist() if not self._take(draft, row, reading)], np.int64)
        draft.counts.update(cache_hits=len(rows) - len(missing), cache_misses=len(missing))
        if not len(missing):
            return
        claimed = self.kept.claim(*self._next_clips(item, draft.plan.step, len(missing)))
        if not claimed:
            super().fill(draft, missing, reading)
            return
        try:
            self._fill_with(draft, missing, claimed, reading)
        except BadFile:  # the damage may be in a later clip, which is left for its own step to find
            super().fill(draft, missing, reading)
        finally:
            for cell in claimed.values():
                self.kept.mark(cell, FREE)

    def _next_clips(self, item: int, now: int, due: int) -> tuple[list[tuple[int, int]], int]:
        """Returns the (step, slot) of the item's clips in other steps, and how many of them to build now."""
        clips = [clip for clip in self.upcoming.get(item, ()) if clip[0] != now]
        most = 0 if self.gives_way else self.clips - due
        # At the start no video has kept clips. If all built their full number then, all would run out together, and
        # every n-th round would be slow.
        if now - self.steps.start < self.round and sum(step > now for step, _ in clips) > most:
            most = min(most, derive(item) % self.clips, now - self.steps.start)
        cameras = [MAIN, *(name for name, stream in self.catalog.streams.items() if stream.holds == "pictures")]
        frames_that_fit = MAX_DECODED_BYTES // sum(self.catalog.stream(name).layout(item).itemsize for name in cameras)
        if self.catalog.lengths[item] > frames_that_fit:
            most = min(most, frames_that_fit // self.schedule.clip.longest - due)
        if self.schedule.clip.longest > min(self.room(item, name) for name in cameras):  # it is read alone, in pieces
            most = 0
        return clips, max(most, 0)

    def _fill_with(self, draft: Draft, rows: Ints, claimed: dict[tuple[int, int], int], reading: ReadCallback) -> None:
        """Fills these rows and the claimed cells from one read of each stream. Finished cells leave `claimed`."""
        later = {
            (step, slot): Draft(self.share, self.schedule[step], range(slot, slot + 1), self._cell_allocator(cell))
            for (step, slot), cell in claimed.items()
        }
        only_row = np.array([0])
        read = {}
        for stream in draft.needs.streams:
            wants = [
                draft.wants(rows, stream),
                *(later_draft.wants(only_row, stream) for later_draft in later.values()),
            ]
            wanted = np.unique(np.concatenate(wants, axis=None))
            read[stream] = wanted, self.read(int(draft.items[rows[0]]), stream, wanted, reading)
        for key, later_draft in later.items():  # first, because another worker may be waiting for one
            for stream, (wanted, frames) in read.items():
                later_draft.fill(
                    only_row,
                    stream,
                    frames._replace(counts={}),
                    wanted.searchsorted(later_draft.wants(only_row, stream)),
                )
            texts = {name: array for name, array in later_draft.arrays.items() if array.dtype == object}
            note = pickle.dumps((later_draft.delivered[0], later_draft.drawn, later_draft.warps, texts))
            if len(note) <= NOTE_BYTES:
                self.kept.memory.buffer(claimed[key])[HEADER : HEADER + len(note)] = note
                self.kept.mark(claimed.pop(key), READY)
        for stream, (wanted, frames) in read.items():
            draft.fill(rows, stream, frames, wanted.searchsorted(draft.wants(rows, stream)))

    def _take(self, draft: Draft, row: int, reading: ReadCallback) -> bool:
        """Copies a row's clip from its cell. Returns False if no cell holds the clip."""
        path = self.catalog.path(draft.items[row])
        cell = self.kept.find(draft.plan.step, draft.slots[row], lambda: reading(path))
        if cell is None:
            return False
        note = self.kept.memory.buffer(cell)[HEADER:]
        draft.delivered[row], drawn, warps, texts = pickle.loads(note)  # safe, because this job wrote these bytes
        allocate = self._cell_allocator(cell)
        for name, array in draft.arrays.items():
            array[row] = (texts[name] if name in texts else allocate((1, *array.shape[1:]), array.dtype))[0]
            if drawn[name]:
                draft.drawn[name][row] = drawn[name][0]
            if warps[name]:
                draft.warps[name][row] = warps[name][0]
        self.kept.mark(cell, FREE)
        return True

    def _cell_allocator(self, cell: int) -> Allocate:
        """Returns an allocator that places arrays in a cell's memory, one after another."""
        memory = self.kept.memory.buffer(cell)
        used = HEADER + NOTE_BYTES

        def allocate(shape: tuple[int, ...], layout: np.dtype) -> np.ndarray:
            nonlocal used
            if layout.hasobject:
                return np.empty(shape, layout)
            array = np.ndarray(shape, layout, memory, used)
            used += -(-array.nbytes // 64) * 64
            return array

        return allocate
