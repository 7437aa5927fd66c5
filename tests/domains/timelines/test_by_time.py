from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.domains.timelines.frame_runs import RunColumn, as_runs, runs_in
from pipeline.domains.timelines.sampler import ByTime, Sliding, _pieces
from pipeline.errors import UserError
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.sliding import all_window_starts, window_starts
from tests.helpers import made_up_catalog


def recordings(labels):
    column = RunColumn([runs_in(np.array(each)) for each in labels], background=0)
    return replace(made_up_catalog(list(map(len, labels))), columns={"frame_labels": column})


def clips(schedule, steps):
    return [(item, frames) for step in steps for item, frames in zip(schedule[step].items, schedule[step].frames)]


@pytest.mark.parametrize(("balance", "expected"), [(True, [200, 100, 100]), (False, [356, 4, 40])])
def test_a_class_that_fills_one_percent_is_seen_often(balance, expected):
    labels = np.zeros(20_000, int)
    labels[5000:5200], labels[9000:11_000] = 1, 2
    schedule = Schedule(recordings([labels]), ByTime(balance=balance), Dense(), batch_size=20)
    drawn = clips(schedule, range(20))
    assert np.bincount([labels[frames[4]] for _, frames in drawn]) == pytest.approx(expected, abs=0 if balance else 12)
    assert len({frames[0] for _, frames in drawn}) == 400


runs = st.lists(st.tuples(st.integers(0, 3), st.integers(5, 12)), min_size=1, max_size=4)


@given(st.lists(runs, min_size=1, max_size=3), st.integers(1, 2), st.integers(5, 40), st.integers(0, 99))
def test_a_class_uses_all_its_starts_before_any_comes_again(items, stride, min_clips, seed):
    labels = [[label for label, length in each for _ in range(length)] for each in items]
    clip, sampler = Dense(frames=3, stride=stride), ByTime(min_clips=min_clips)
    schedule = Schedule(recordings(labels), sampler, clip, batch_size=16, seed=seed)
    sizes = Counter(label for each in labels for label in each[stride:-stride])
    seen = {label: [] for label in sizes}
    for item, frames in clips(schedule, range(20)):
        seen[labels[item][frames[1]]].append((item, frames[0]))
    for label, starts in seen.items():
        cycles = [starts[begin : begin + sizes[label]] for begin in range(0, len(starts), sizes[label])]
        assert cycles and all(len(set(cycle)) == len(cycle) for cycle in cycles)


def test_validation_slides_half_a_clip_at_a_time_to_the_very_end():
    schedule = Schedule(made_up_catalog([23, 3]), Sliding(), Dense(frames=4, stride=2), batch_size=16)
    assert [(item, frames[0]) for item, frames in clips(schedule, [0])] == [*((0, s) for s in range(0, 17, 4)), (1, 0)]


def test_a_clip_that_spreads_over_its_item_is_refused():
    with pytest.raises(UserError, match="clip=dense"):
        Schedule(recordings([[0] * 20]), ByTime(), Segments(), batch_size=4)


class Quickening(Dense):
    def offsets(self, catalog, items, starts, seed, step):
        return starts[:, None] + np.arange(self.frames) ** 2


def test_the_middle_is_that_of_a_clip_of_your_own():
    schedule = Schedule(recordings([[0] * 10 + [1] * 5 + [0] * 10]), ByTime(), Quickening(frames=4), batch_size=4)
    assert [6, 11, 1, 0] in _pieces(schedule.pool, balance=True).T.tolist()


spans = st.lists(st.tuples(st.integers(0, 29), st.integers(1, 12), st.integers(0, 2)), max_size=5)


@given(st.lists(st.tuples(st.integers(1, 30), spans), min_size=1, max_size=3), st.booleans(), st.sampled_from([0, 10]))
def test_a_start_belongs_to_the_rarest_class_in_the_middle_of_its_clip(items, uneven, fps):
    times = np.random.RandomState(0).uniform(0.01, 0.07, 30).cumsum().tolist() if uneven else None
    marks = [as_runs([first, first + length, label] for first, length, label in own) for _, own in items]
    catalog = made_up_catalog([length for length, _ in items], times=times)
    catalog = replace(catalog, columns={"frame_labels": RunColumn(marks, background=None)})
    clip = Dense(frames=4, fps=fps or None)
    schedule = Schedule(catalog, ByTime(), clip, batch_size=4)
    frames_of = Counter(label for own in marks for first, stop, label in own for _ in range(first, stop))

    expected = {}
    for item, count in enumerate(schedule.pool.start_counts):
        for start in range(count):
            middle = schedule.frames(clip, np.array([item]), np.array([start]), 0)[0][0, 2]
            there = [label for first, stop, label in marks[item] if first <= middle < stop]
            expected[item, start] = min(reversed(there), key=frames_of.get, default=-1)
    pieces = _pieces(schedule.pool, balance=True).T
    assert {(item, start): label for first, stop, label, item in pieces for start in range(first, stop)} == expected

    windows = zip(*all_window_starts(catalog, schedule.items, clip, schedule.pool.start_counts))
    own = [window_starts(catalog, item, clip, count) for item, count in enumerate(schedule.pool.start_counts)]
    assert list(windows) == [(item, start) for item, starts in enumerate(own) for start in starts]
