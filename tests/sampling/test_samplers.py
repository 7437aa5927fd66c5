from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.balanced import Balanced
from pipeline.sampling.samplers.base import Views
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.schedule import Schedule
from tests.helpers import made_up_catalog

lengths = st.lists(st.integers(1, 40), min_size=1, max_size=12)
seeds, batch_sizes = st.integers(0, 10**6), st.integers(1, 9)


def schedule_of(lengths, sampler, batch_size=4, seed=0, labels=None):
    """Clips are single frames, so an item has as many starts as frames."""
    return Schedule(made_up_catalog(lengths, labels), sampler, Dense(frames=1), batch_size=batch_size, seed=seed)


def drawn(schedule, number):
    """The (item, start) pairs of one pass."""
    plans = [schedule[number * schedule.steps_per_pass + step] for step in range(schedule.steps_per_pass)]
    return [pair for plan in plans for pair in zip(plan.items.tolist(), plan.frames[:, 0].tolist())]


def assert_no_early_repeats(pairs, lengths):
    starts = defaultdict(list)
    for item, start in pairs:
        starts[item].append(start)
    for item, sequence in starts.items():
        assert max(sequence) < lengths[item]
        for begin in range(len(sequence)):
            stretch = sequence[begin : begin + lengths[item]]
            assert len(set(stretch)) == len(stretch)


@given(lengths, st.integers(1, 3), st.integers(1, 3), batch_sizes, seeds, st.sampled_from([0, 10**7]))
def test_every_video_gets_n_clips_a_pass_and_no_start_repeats_early(lengths, rounds, together, batch_size, seed, first):
    sampler = PerVideo(clips_per_video=rounds * together, clips_together=together)
    schedule = schedule_of(lengths, sampler, batch_size * together, seed)
    passes = [drawn(schedule, first + number) for number in range(5)]
    for pairs in passes:
        assert Counter(item for item, _ in pairs) == dict.fromkeys(range(len(lengths)), rounds * together)
    assert_no_early_repeats([pair for pairs in passes for pair in pairs], lengths)
    assert all(count % together == 0 for count in Counter(schedule[1].items.tolist()).values())


@given(st.integers(100, 100_000), seeds)
def test_successive_draws_spread_over_the_video(length, seed):
    starts = sorted(start for _, start in drawn(schedule_of([length], PerVideo(clips_per_video=8), seed=seed), 0))
    assert np.diff([*starts, starts[0] + length]).max() < 0.35 * length


def test_passes_and_seeds_have_their_own_orders():
    schedules = [schedule_of([9] * 30, PerVideo(clips_per_video=1), seed=seed) for seed in range(3)]
    assert len({tuple(item for item, _ in drawn(each, number)) for each in schedules for number in range(3)}) == 9


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 3)), min_size=1, max_size=15), batch_sizes, seeds)
def test_balanced_gives_equal_classes_without_early_repeats(items, batch_size, seed):
    lengths, labels = zip(*items)
    schedule = schedule_of(lengths, Balanced(clips_per_video=2), batch_size, seed, labels)
    pairs = [pair for number in range(3) for pair in drawn(schedule, number)]
    assert len(set(Counter(labels[item] for item, _ in drawn(schedule, 1)).values())) == 1
    uses = Counter(item for item, _ in pairs)
    assert all(abs(uses[a] - uses[b]) <= 1 for a in uses for b in range(len(items)) if labels[a] == labels[b])
    assert_no_early_repeats(pairs, lengths)


@given(lengths, batch_sizes, seeds, st.integers(1, 3), st.integers(1, 30), st.integers(1, 4), st.booleans())
def test_every_window_comes_exactly_once_a_pass(lengths, batch_size, seed, every, window, lanes, shuffle):
    expected = [(item, start) for item, length in enumerate(lengths) for start in range(0, length, every)]
    options = {"start_every": every, "shuffle": shuffle}
    for sampler in (AllWindows(**options), Stream(**options, window=window, lanes=lanes)):
        pairs = drawn(schedule_of(lengths, sampler, batch_size, seed), 2)
        assert (sorted(pairs) if shuffle else pairs) == expected


def test_a_stream_shuffles_only_inside_its_window():
    starts = np.array([start for _, start in drawn(schedule_of([1000], Stream(window=50, lanes=1)), 0)])
    assert 25 < np.abs(starts - np.arange(1000)).max() < 50


def test_a_stream_of_ten_billion_samples_is_never_listed():
    schedule = schedule_of([10**7] * 1000, Stream(), batch_size=1024)
    plan = schedule[10**9]
    assert schedule.pass_size == 10**10
    assert len(set(zip(plan.items, plan.frames[:, 0]))) == 1024


def test_views_are_fixed_and_evenly_spread():
    assert sorted(drawn(schedule_of([11, 1], Views(views=3)), 5)) == [(0, 0), (0, 5), (0, 10), (1, 0), (1, 0), (1, 0)]
    first, later = (drawn(schedule_of([9] * 100, Views(), seed=number), number) for number in (0, 3))
    assert first == later
    assert {item // 25 for item, _ in first[:20]} == {0, 1, 2, 3}


def test_groups_must_fit_the_batch():
    with pytest.raises(UserError, match=r"batch_size \(6\) must be a multiple"):
        schedule_of([9], PerVideo(clips_together=4), batch_size=6)
