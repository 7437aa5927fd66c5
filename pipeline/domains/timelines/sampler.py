"""`sampler=by_time`: clips from anywhere in long recordings, with rare classes as often as common ones."""

from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from pydantic import PositiveInt

from pipeline.domains.timelines.frame_runs import RunColumn, as_runs, true_runs
from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.sampling.clips.dense import Dense, on_screen
from pipeline.sampling.pool import Pool
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.sliding import all_window_starts, clip_frames, counted
from pipeline.seeding import Ints, derive, mix, shuffled

UNMARKED = -1


class Strata(NamedTuple):
    """Numbers all starts in one line, sorted by class. The line is stored as pieces: consecutive starts of one item."""

    items: Ints  # each piece's item
    firsts: Ints  # each piece's first start
    before: Ints  # the starts before each piece
    begins: Ints  # where each class begins in the line
    sizes: Ints  # each class's number of starts
    turns: Ints  # each class's number of clips in a round
    round: Ints  # the class at each place of a round
    earlier: Ints  # how often that class has come before in the round


class ByTime(Sampler):
    """Draws clips from anywhere in long recordings, for a timeline. Rare classes come as often as common ones.

    It draws in rounds. A round has one clip of each class, and at most as many background clips as all the others
    together. A start belongs to the class in the middle of its clip, and a class uses all its starts before it repeats
    any.
    """

    balance: bool = True  # gives every class equally many clips. If false, every start is equally likely.
    # The fewest clips in a pass. Otherwise a pass has as many clips as fit into the recordings end to end.
    min_clips: PositiveInt = 1000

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


def _parts(pool: Pool) -> tuple[Catalog, Ints, Dense]:
    assert pool.catalog is not None and pool.items is not None and pool.clip
    clip = pool.clip.validation()
    if not clip.is_dense:
        raise UserError("This kind of clip would spread over a whole recording. A timeline needs clip=dense.")
    return pool.catalog, pool.items, cast(Dense, clip)


@lru_cache(maxsize=4)
def _pass_size(pool: Pool, least: int) -> int:
    catalog, items, clip = _parts(pool)
    end_to_end = catalog.lengths[items] / clip_frames(catalog, items, clip)
    return max(least, round(end_to_end.cumsum()[-1]))  # `sum` adds in an order that depends on NumPy's version


@lru_cache(maxsize=4)
def _windows(pool: Pool) -> tuple[Ints, Ints]:
    return all_window_starts(*_parts(pool), pool.start_counts)


@lru_cache(maxsize=4)
def _strata(pool: Pool, balance: bool) -> Strata:
    pieces = _pieces(pool, balance)
    firsts, stops, labels, items = pieces[:, np.argsort(pieces[2], kind="stable")]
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


def _pieces(pool: Pool, balance: bool) -> Ints:
    """Returns the first start, the stop, the class and the item of each stretch of starts of one class, as `[4, N]`."""
    bounds = np.append(0, pool.start_counts.cumsum())  # where each item begins, with all starts end to end
    column = true_runs(_parts(pool)[0]) if balance else None
    runs = _runs_of_starts(pool, column, bounds) if column else as_runs([])
    edges = np.sort(np.append(bounds, runs[:, :2]))
    edges = edges[np.diff(edges, prepend=-1) > 0]
    # Between two edges, the last of the runs that cover them counts.
    begins, ends = edges.searchsorted(runs[:, :2].T)
    run, within = counted(ends - begins)
    on_top = np.full(len(edges) - 1, -1)
    np.maximum.at(on_top, begins[run] + within, run)
    labels = np.append(runs[:, 2], UNMARKED)[on_top]

    items = bounds.searchsorted(edges[:-1], side="right") - 1
    is_new = np.append(True, (np.diff(labels) != 0) | (np.diff(items) != 0))
    firsts, labels, items = edges[:-1][is_new], labels[is_new], items[is_new]
    stops = np.append(firsts[1:], bounds[-1])
    return np.stack([firsts - bounds[items], stops - bounds[items], labels, items])


def _runs_of_starts(pool: Pool, column: RunColumn, bounds: Ints) -> Ints:
    """Returns, for each marked run of frames, the run of starts whose clips are centred in it, rarest class last."""
    catalog, items, clip = _parts(pool)
    places, within = counted(np.diff(column.bounds)[items])  # for each run, its item's place in the pool
    runs = column.runs[column.bounds[items][places] + within]
    frames = runs[:, :2] - catalog.firsts[items][places, None]  # [runs, 2]: the first and the stop, within the item
    counts = pool.start_counts[places, None]

    middle = clip.frames // 2
    to_middle = np.empty(len(items), np.int64)
    at_once = 1 + 2**20 // clip.frames  # which bounds the memory
    for begin in range(0, len(items), at_once):
        some = items[begin : begin + at_once]
        to_middle[begin : begin + at_once] = clip.offsets(catalog, some, np.zeros_like(some), 0, 0)[:, middle]
    starts = (frames - to_middle[places, None]).clip(0, counts)
    for place in np.flatnonzero(catalog.irregular[items]).tolist() if clip.fps else ():
        times = catalog.times(items[place])
        wanted = times[: pool.start_counts[place]] + middle / cast(float, clip.fps)
        item_runs = slice(*places.searchsorted([place, place + 1]))
        starts[item_runs] = on_screen(times, catalog.rates[items[place]], wanted).searchsorted(frames[item_runs])
    # A middle past the end is the last frame.
    starts = np.where(frames < catalog.lengths[items][places, None], starts, counts)

    class_frames = np.bincount(column.runs[:, 2], column.runs[:, 1] - column.runs[:, 0])
    start_runs = np.column_stack([starts + bounds[places, None], runs[:, 2]])
    start_runs = start_runs[(start_runs[:, 2] != column.background) & (start_runs[:, 0] < start_runs[:, 1])]
    return start_runs[np.argsort(-class_frames[start_runs[:, 2]], kind="stable")]
