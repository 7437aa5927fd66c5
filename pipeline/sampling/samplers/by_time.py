"""`sampler=by_time`: clips from anywhere in long recordings, with rare classes as often as common ones."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from pydantic import PositiveInt

from pipeline.catalog.frame_runs import painted, runs_in, true_runs
from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.sliding import clip_frames, window_starts
from pipeline.seeding import Ints, derive, mix, shuffled

UNMARKED = -1


class Strata(NamedTuple):
    """All starts in one line, class after class. The line is kept as pieces, each of successive starts of one item."""

    items: Ints  # of each piece
    firsts: Ints  # each piece's first start
    before: Ints  # the starts before each piece
    begins: Ints  # where each class begins in the line
    sizes: Ints  # its number of starts
    turns: Ints  # its clips in a round
    round: Ints  # the class at each place of a round
    earlier: Ints  # how often that class has come before in the round


class ByTime(Sampler):
    """Clips from anywhere in long recordings, for a timeline, with rare classes as often as common ones.

    A round has one clip of each class, and at most as many of the background as of all others together. A start belongs
    to the class in the middle of its clip, and a class uses all its starts before any comes again.
    """

    balance: bool = True  # whether every class gets as many clips; false makes every start as likely as any other
    min_clips: PositiveInt = 1000  # the fewest clips in a pass, which otherwise has as many as fit end to end

    def size(self, pool: Pool) -> int:
        return _pass_size(pool, self.min_clips)

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        strata = _strata(pool, self.balance)
        rounds, places = np.divmod(pass_number * _pass_size(pool, self.min_clips) + positions, len(strata.round))
        classes = strata.round[places]
        cycles, draws = np.divmod(rounds * strata.turns[classes] + strata.earlier[places], strata.sizes[classes])
        seeds = mix(mix(derive(pool.seed, "class"), classes), cycles)
        in_line = strata.begins[classes] + shuffled(draws, strata.sizes[classes], seeds)
        pieces = strata.before.searchsorted(in_line, side="right") - 1
        return strata.items[pieces], strata.firsts[pieces] + in_line - strata.before[pieces]

    def validation(self) -> Sampler:
        return Sliding()


class Sliding(Sampler):
    """Windows half a clip apart, from the front of each recording to its back."""

    def size(self, pool: Pool) -> int:
        return len(_windows(pool)[0])

    def draw(self, pool: Pool, pass_number: int, positions: Ints) -> tuple[Ints, Ints]:
        items, starts = _windows(pool)
        return items[positions], starts[positions]

    def validation(self) -> Sampler:
        return self


def _parts(pool: Pool) -> tuple[Catalog, list[int], Dense]:
    assert pool.catalog is not None and pool.items is not None and pool.clip
    clip = pool.clip.validation()
    if not clip.is_dense:
        raise UserError("This kind of clip would spread over a whole recording. A timeline needs clip=dense.")
    return pool.catalog, pool.items.tolist(), cast(Dense, clip)


@lru_cache(maxsize=4)
def _pass_size(pool: Pool, least: int) -> int:
    catalog, items, clip = _parts(pool)
    return max(least, round(sum(catalog.lengths[item] / clip_frames(catalog, item, clip) for item in items)))


@lru_cache(maxsize=4)
def _windows(pool: Pool) -> tuple[Ints, Ints]:
    catalog, items, clip = _parts(pool)
    starts = [window_starts(catalog, item, clip, count) for item, count in zip(items, pool.start_counts.tolist())]
    return np.arange(len(pool)).repeat(list(map(len, starts))), np.concatenate(starts)


@lru_cache(maxsize=4)
def _strata(pool: Pool, balance: bool) -> Strata:
    catalog, numbers, clip = _parts(pool)
    rows = []
    for place, labels in enumerate(_start_classes(catalog, numbers, clip, pool.start_counts, balance)):
        rows += [[*run, place] for run in runs_in(labels).tolist()]
    pieces = np.array(rows)
    firsts, stops, labels, items = pieces[np.argsort(pieces[:, 2], kind="stable")].T
    before = np.append(0, (stops - firsts).cumsum())
    classes, first_pieces = np.unique(labels, return_index=True)
    begins = before[first_pieces]
    sizes = np.diff(begins, append=before[-1])
    turns = np.ones(len(classes), np.int64)
    others = len(classes) - 1
    if classes[0] == UNMARKED and others:
        turns[0] = np.clip(round(others * sizes[0] / sizes[1:].sum()), 1, others)
    order = shuffled(np.arange(turns.sum()), turns.sum(), derive(pool.seed, "order"))
    one_round = np.arange(len(classes)).repeat(turns)[order]
    earlier = np.where(one_round == 0, (one_round == 0).cumsum() - 1, 0)  # only the first class has several turns
    return Strata(items, firsts, before, begins, sizes, turns, one_round, earlier)


def _start_classes(catalog: Catalog, items: list[int], clip: Dense, counts: Ints, balance: bool) -> Iterator[Ints]:
    """For each item, the class of each start. Of several classes at once, the rarest counts."""
    column = true_runs(catalog)
    if not balance or not column:
        yield from (np.full(count, UNMARKED) for count in counts)
        return
    class_frames = np.bincount(column.runs[:, 2], column.runs[:, 1] - column.runs[:, 0])
    for item, count in zip(items, counts.tolist()):
        first = int(catalog.firsts[item])
        length = int(catalog.lengths[item])
        runs = column.of(item)
        runs = runs[runs[:, 2] != column.background]
        labels = painted(runs[np.argsort(-class_frames[runs[:, 2]], kind="stable")], first, first + length, UNMARKED)
        yield labels[_middles(catalog, item, clip, count).clip(0, length - 1)]


def _middles(catalog: Catalog, item: int, clip: Dense, count: int) -> Ints:
    """The middle frame of the clip from each start."""
    if clip.fps and catalog.irregular[item]:
        times = catalog.times(item)
        return on_screen(times, catalog.rates[item], times[:count] + clip.frames // 2 / clip.fps)
    return np.arange(count) + clip.offsets(catalog, np.array([item]), np.array([0]), 0, 0)[0, clip.frames // 2]
