"""Settles `loader.num_workers=auto` and `cache=auto`. No choice here can change a byte of a batch.

The schedule says how often each item will be read, a probe says what a read costs, and `Resources` says what there is
room for. From those, each way to load gets an estimate of its seconds for one clip, and the lowest wins.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pipeline.common import cluster, machine
from pipeline.common.processes import Watchdog
from pipeline.errors import BadFile
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.ahead import MAX_CELLS, MAX_CLIPS, MAX_DECODED_BYTES, NOTE_BYTES, Ahead
from pipeline.loading.cache.auto import Auto, Temporary
from pipeline.loading.cache.base import Cache
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.limits import size_text
from pipeline.loading.loader.base import Loader
from pipeline.loading.probe import Costs, batch_seconds, read_costs
from pipeline.loading.resources import Resources, SweepContext
from pipeline.video.opened import close_idle

LEAST_READS = 2  # of an item, below which nothing is measured
WORTHWHILE = 0.8  # a cache must save a fifth of the reading
# The bytes a second that one worker can expect: from memory, into the scratch file, and from a disk.
READING, WRITING, DISK = 4e9, 1e9, 2e8
HIT_SECONDS = 4e-5  # to find an item in a cache
QUICK_BATCH = 1.5e-3  # seconds. Getting a batch from a worker takes about as long.
WORKER_START = 0.1  # seconds
MOST_AHEAD = 64  # clips from one decode


class Choice(NamedTuple):
    cache: Cache
    name: str  # "none", "frames" or "ahead"
    seconds: float  # the estimate for one clip
    text: str


class Tuning(NamedTuple):
    loader: Loader
    builders: dict[str, BatchBuilder]
    record: dict[str, Any]  # the choices and their reason, for run.json. It is empty if nothing was left to `auto`.


def is_auto(cache: Cache) -> bool:
    return isinstance(cache, Auto) and not cache.enabled


def scratch_for(cache: Cache) -> Scratch | None:
    """Returns the scratch file that `cache=auto` may use: the sweep's, or else a new one."""
    if not is_auto(cache):
        return None
    of_sweep = Scratch.at(SweepContext.current().scratch)
    return of_sweep if of_sweep and not of_sweep.is_abandoned and not cache.dir else Scratch.create(cache.dir)


def tune(
    loader: Loader,
    builders: Mapping[str, BatchBuilder],
    steps: Mapping[str, range],
    ranks_scratch: Scratch | None = None,
) -> Tuning:
    """Chooses for one rank's splits, which will be open at the same time. The first split is the one that counts.

    `ranks_scratch` is a scratch file that all ranks on this machine share.
    """
    tuner = Tuner(loader, dict(builders), steps, ranks_scratch)
    reasons = []
    record: dict[str, Any] = {}
    try:
        if loader.num_workers == "auto":
            reasons.append(tuner.choose_workers())
            record["num_workers"] = tuner.loader.workers
        if is_auto(tuner.first.cache_choice):
            choice = tuner.choose_cache()
            reasons.append(choice.text)
            record["cache"] = choice.name
    finally:
        close_idle()
    return Tuning(
        tuner.loader, tuner.builders, record and record | {"reason": f"Loading with {', and '.join(reasons)}."}
    )


class Tuner:
    def __init__(
        self, loader: Loader, builders: dict[str, BatchBuilder], steps: Mapping[str, range], scratch: Scratch | None
    ) -> None:
        self.loader = loader
        self.builders = builders
        self.all_steps = steps
        self.split, self.first = next(iter(builders.items()))
        self.steps = steps[self.split]
        cache = self.first.cache_choice
        self.auto = cache if isinstance(cache, Auto) else Auto()
        self.resources = Resources.of_rank(self.first.world_size, self.auto.memory_share)
        self.watchdog = Watchdog(loader.timeout, "loader.timeout")
        self.scratch = scratch or scratch_for(cache)
        self.ranks_here = cluster.ranks_here(self.first.world_size)
        is_of_sweep = self.scratch is not None and self.scratch is Scratch.at(SweepContext.current().scratch)
        # The ranks and jobs that gain from what this rank decodes into the scratch file, and those that hold it now.
        self.gainers = (self.ranks_here if scratch else 1) * (SweepContext.current().jobs if is_of_sweep else 1)
        self.holders = (self.ranks_here if scratch else 1) * (SweepContext.current().at_once if is_of_sweep else 1)

    def choose_workers(self) -> str:
        may_be_quick = sum(self.first.field_bytes.values()) < QUICK_BATCH * READING
        if self.steps and may_be_quick and not self.first.collate.makes_pictures:
            seconds = self.watchdog.run(
                lambda: batch_seconds(self.first, self.steps.start, self.watchdog.reading, quick=QUICK_BATCH)
            )
            if seconds < QUICK_BATCH or seconds * len(self.steps) < WORKER_START:
                self.loader = self.loader.model_copy(update={"num_workers": 0})
                return f"no workers, because a batch takes only {seconds * 1000:.1f} ms"
        steps = max(map(len, self.all_steps.values()))
        self.loader = self.loader.with_workers(list(self.builders.values()), steps, self.resources)
        count = self.loader.workers
        workers = f"{count or 'no'} worker{'s' * (count != 1)}"
        if count < min(self.resources.workers, steps):
            return f"{workers}, because more would not fit in {size_text(self.resources.memory)} of memory"
        return f"{workers} for {self.resources.cores} free core{'s' * (self.resources.cores != 1)}"

    def _reads(self, split: str) -> float:
        """Returns how often this rank will read an item. Clips that come together count as one read."""
        builder, steps = self.builders[split], self.all_steps[split]
        schedule = builder.schedule
        passes = len(steps) / schedule.steps_per_pass / builder.world_size
        if not builder.share.is_training:
            return passes
        return passes * schedule.pass_size / len(schedule.pool) / schedule.sampler.inseparable_clips

    def choose_cache(self) -> Choice:
        reads = self._reads(self.split)
        none = Choice(Cache(enabled=False), "none", 0, "no cache, because an item is read too seldom")
        if self.first.catalog.reader.by_clip:
            return none._replace(text="no cache, because each clip is made anew")
        if reads * self.gainers < LEAST_READS:
            return none
        with suppress(BadFile):
            costs = self.watchdog.run(lambda: read_costs(self.first, self.steps.start, self.watchdog.reading))
            return self._cheapest(costs, reads)
        return none._replace(text="no cache, because the item that was to be timed is damaged")

    def _cheapest(self, costs: Costs, reads: float) -> Choice:
        plain = "no cache, because none that fits would be much quicker"
        choices = [Choice(Cache(enabled=False), "none", WORTHWHILE * costs.clip_seconds, plain)]
        if self.first.share.is_training:
            choices += filter(None, [self._frames(costs, self.split), self._ahead(costs, reads)])
        else:
            choices += filter(None, [self._frames(costs, self.split)])
        best = min(choices, key=lambda choice: choice.seconds)
        self.builders[self.split] = self.first.changed(cache=best.cache)
        text = f"{best.text} (an item is read {reads:,.0f} times, at {costs.clip_seconds * 1000:,.1f} ms)"
        for split in self.builders.keys() - {self.split}:
            other = self._frames(costs, split)
            if other and other.seconds < choices[0].seconds:
                self.builders[split] = self.builders[split].changed(cache=other.cache)
                text += ". Validation keeps its frames in the temporary file"
        return best._replace(text=text)

    def _spare_memory(self, builders: list[BatchBuilder]) -> float:
        return max(self.resources.memory - self.loader.memory_bytes(builders), 0)

    def _frames(self, costs: Costs, split: str) -> Choice | None:
        """Estimates the scratch file. Training keeps whole items in it, and validation the frames that it reads."""
        builder, scratch, reads = self.builders[split], self.scratch, self._reads(split) * self.gainers
        if not scratch or reads < LEAST_READS:
            return None
        if scratch.folder:
            limit = self.auto.disk_share * (scratch.free_on_disk() + scratch.used) / self.resources.sharers
        else:
            limit = (
                self._spare_memory(list(self.builders.values())) + self.auto.memory_share * scratch.used / self.holders
            )
        limit = min(limit * self.holders, self.auto.max_bytes)
        if builder.share.is_training:
            count, size, decoding = len(builder.schedule.pool), costs.item_bytes, costs.item_seconds
        else:
            count, size, decoding = builder.schedule.pass_size, costs.clip_bytes, costs.clip_seconds
        needed = count * size
        is_in_memory = min(needed, limit) < machine.free_memory() / 2  # where the system keeps what it has written
        filling = (decoding + size / (WRITING if is_in_memory else DISK)) / reads
        hit = HIT_SECONDS * len(builder.catalog.streams or [0]) + costs.clip_bytes / (READING if is_in_memory else DISK)
        share = min(limit / max(needed, 1), 1)
        # An item that is far longer than the mean would take longer to decode whole than all its clips do.
        largest = int(size * max(4, costs.clip_seconds / filling)) if builder.share.is_training else None
        cache = Temporary(scratch=scratch, limit=int(limit), largest_item=largest)
        what = "each item" if share == 1 else f"{share:.0%} of the items"
        where = f"of temporary space in {scratch.folder}" if scratch.folder else "of memory"
        text = f"{what} decoded once, into {size_text(min(needed, limit))} {where}"
        return Choice(cache, "frames", share * (filling + hit) + (1 - share) * costs.clip_seconds, text)

    def _ahead(self, costs: Costs, reads: float) -> Choice | None:
        """Estimates `cache=ahead`, with as many clips from each decode as fit in memory."""
        builder, start = self.first, self.steps.start
        reads *= min((builder.schedule.horizon(start) - start) / len(self.steps), 1)  # it cannot see past new weights
        rank_clips = -(-builder.schedule.batch_length(0) // builder.world_size)
        clip_bytes = sum(builder.field_bytes.values()) / rank_clips + 2 * NOTE_BYTES
        decoded = min(costs.item_bytes, MAX_DECODED_BYTES) * max(self.loader.workers, 1)
        together = builder.schedule.sampler.inseparable_clips
        for clips in range(min(math.ceil(reads) + 1, MOST_AHEAD, MAX_CLIPS // together), 1, -1):
            cache = Ahead(clips=clips * together, gives_way=True)
            needed = len(builder.schedule.pool) * (cache.clips - 1) * clip_bytes
            room = min(self.resources.memory, self.auto.max_bytes, MAX_CELLS * clip_bytes)
            if needed > room or not cache.helps(builder.filler):
                continue
            builders = [builder.changed(cache=cache), *list(self.builders.values())[1:]]
            if needed + decoded <= self._spare_memory(builders):
                break
        else:
            return None
        if costs.item_bytes > MAX_DECODED_BYTES:
            clips = min(clips, max(int(MAX_DECODED_BYTES / costs.clip_bytes), 1))
        # A clip needs some share of its item decoded. Several clips need whatever any of them needs.
        share = min(costs.clip_seconds / costs.item_seconds, 1)
        clips = min(clips, math.ceil(reads))
        decodes = 1 if clips >= reads else reads / clips + 1  # the first round builds fewer clips ahead
        seconds = decodes * costs.item_seconds * (1 - (1 - share) ** clips) / reads
        cache = cache.model_copy(update={"memory_gb": 1.05 * needed * self.ranks_here / 1e9})
        text = f"{clips} clips built from each decode, in {size_text(needed)} of memory"
        return Choice(cache, "ahead", seconds + HIT_SECONDS + clip_bytes / WRITING, text)
