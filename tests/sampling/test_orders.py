"""Weights, buckets, blocks and whole items, against what their plans add up to."""

import pickle
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.catalog.items import Item, make_catalog
from pipeline.records import Entry, FileIndex, StoredIndex
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.clips.whole import Whole
from pipeline.sampling.samplers.buckets import Buckets
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.schedule import Schedule
from pipeline.video import VideoReader
from tests.helpers import made_up_catalog

seeds = st.integers(0, 2**32)
weight = st.just(0.0) | st.floats(1e-3, 1e3)


def drawn(schedule, steps):
    return [
        (item, frames[0])
        for step in steps
        for item, frames in zip(schedule[step].items.tolist(), schedule[step].frames.tolist())
    ]


def assert_no_early_repeat(clips, start_counts):
    starts = defaultdict(list)
    for item, start in clips:
        starts[item].append(start)
    for item, found in starts.items():
        for begin in range(0, len(found), start_counts[item]):
            cycle = found[begin : begin + start_counts[item]]
            assert len(set(cycle)) == len(cycle)


@given(
    st.lists(weight, min_size=1, max_size=30).filter(any),
    st.integers(1, 90),
    st.integers(1, 40),
    st.integers(0, 10**6),
    seeds,
)
def test_every_pass_meets_the_weights_to_within_one_clip(weights, clips, batch_size, pass_number, seed):
    catalog = replace(made_up_catalog([9] * len(weights)), columns={"w": np.array(weights)})
    schedule = Schedule(
        catalog, Weighted(clips_per_video=clips, column="w"), Dense(frames=2), batch_size=8 * batch_size, seed=seed
    )
    steps = range(pass_number * schedule.steps_per_pass, (pass_number + 1) * schedule.steps_per_pass)
    counts = np.bincount([item for item, _ in drawn(schedule, steps)], minlength=len(weights))
    assert counts.sum() == schedule.pass_size <= 1.002 * clips * len(weights)
    assert np.abs(counts - schedule.pass_size * np.array(weights) / sum(weights)).max() <= 1
    assert not counts[np.array(weights) == 0].any()


@given(
    st.lists(st.lists(weight, min_size=5, max_size=5).filter(any), max_size=4),
    st.none() | st.integers(1, 9),
    st.sampled_from([3, 300]),
    st.booleans(),
    seeds,
)
def test_starts_do_not_repeat_early_however_the_weights_change(changes, steps_per_epoch, clips, drop_last, seed):
    lengths, options = [3, 8, 21, 40, 400], {"steps_per_epoch": steps_per_epoch, "drop_last": drop_last, "seed": seed}
    schedule = Schedule(
        made_up_catalog(lengths), Weighted(clips_per_video=clips), Dense(frames=1), batch_size=clips + 4, **options
    )
    size, found = schedule.steps_per_epoch, []
    for epoch, weights in enumerate([[1] * 5, *changes]):
        if epoch:
            schedule.set_weights(weights, after=epoch * size - seed % size)  # at any time in the epoch before
        found += drawn(schedule, range(epoch * size, (epoch + 1) * size))
        assert all(weights[item] for item, _ in drawn(schedule, range(epoch * size, (epoch + 1) * size)))
    assert_no_early_repeat(found, lengths)
    worker = pickle.loads(pickle.dumps(schedule))
    worker.forget()
    assert drawn(worker, range((len(changes) + 1) * size)) == found


@pytest.mark.slow
@given(
    st.lists(st.lists(weight, min_size=12, max_size=12).filter(any), min_size=1, max_size=3),
    st.integers(1, 3),
    st.integers(1, 5),
    seeds,
)
def test_shares_stay_even_though_the_weights_change_many_times_a_pass(sets, steps_per_epoch, batch_size, seed):
    options = {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch, "seed": seed}
    schedule = Schedule(made_up_catalog([9] * 12), Weighted(clips_per_video=5), Dense(frames=1), **options)
    expected, counts = np.zeros(12), np.zeros(12)
    for epoch in range(20):
        weights, first = np.array(sets[epoch % len(sets)]), epoch * steps_per_epoch
        schedule.set_weights(weights, after=first)
        items = [item for item, _ in drawn(schedule, range(first, first + steps_per_epoch))]
        assert weights[items].all()
        expected += len(items) * weights / weights.sum()
        counts += np.bincount(items, minlength=12)
        if epoch == 0:  # which is the start of a plain shuffle, and so may be off by chance
            allowed = max(3, np.abs(counts - expected).max() + 1)
        assert np.abs(counts - expected).max() < allowed


@pytest.mark.parametrize("batch_size", [8, 701])
def test_setting_the_same_weights_in_short_epochs_still_gives_each_item_its_clips(batch_size):
    count = 10 * batch_size
    schedule = Schedule(made_up_catalog([9] * count), Weighted(), Dense(), batch_size=batch_size, steps_per_epoch=2)
    weights, epochs = np.resize([1, 3], count), []
    for first in range(0, 40, 2):
        schedule.set_weights(weights, after=first)
        epochs.append(np.array([item for item, _ in drawn(schedule, range(first, first + 2))]))
    assert np.abs(np.bincount(np.concatenate(epochs)) - 2 * weights).max() <= 1
    for items in epochs:  # items of one weight do not fall due together
        assert np.mean(weights[items] == 3) == pytest.approx(0.75, abs=0.1 + 1.5 / len(items) ** 0.5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of the 3"),
        ([1, -1, 1], "1 has -1"),
        ([0, 0, 0], "every weight is 0"),
        ([1, np.nan, 1], "nan"),
        ("abc", "number"),
    ],
)
def test_impossible_weights_get_a_message(weights, message):
    with pytest.raises(UserError, match=message):
        Schedule(made_up_catalog([9] * 3), Weighted(), Dense(), batch_size=2).set_weights(weights, after=0)


def catalog_of(shapes):
    items = [
        Item(Entry(str(i)), StoredIndex("", "", FileIndex(length, {"height": height, "width": width}, 25.0)), 0, length)
        for i, (length, height, width) in enumerate(shapes)
    ]
    return make_catalog("/nowhere", VideoReader(), [], items)


sides = st.sampled_from([(720, 1280), (1280, 720), (480, 640), (100, 100), (100, 900)])


@given(
    st.lists(st.tuples(st.integers(1, 70), sides), min_size=1, max_size=25),
    st.integers(1, 5),
    st.integers(1, 9),
    st.none() | st.integers(1, 10**6),
    seeds,
)
def test_buckets_give_every_item_exactly_its_clips_in_its_own_shape(items, clips, batch_size, pixels, seed):
    catalog, clip = catalog_of([(length, *shape) for length, shape in items]), Variable(lengths=[17, 33, 49])
    schedule = Schedule(catalog, Buckets(clips_per_video=clips, pixels=pixels), clip, batch_size=batch_size, seed=seed)
    size = schedule.steps_per_pass
    for steps in (range(size), range(10**6 * size, (10**6 + 1) * size)):
        assert Counter(item for item, _ in drawn(schedule, steps)) == dict.fromkeys(range(len(items)), clips)
    frames = [max(each for each in (17, 33, 49) if each <= max(length, 17)) for length, _ in items]
    expected = {
        (720, 1280): (48, 88),
        (1280, 720): (88, 48),
        (480, 640): (56, 72),
        (100, 100): (64, 64),
        (100, 900): (40, 96),
    }
    for step in range(size):
        plan, (height, width) = schedule[step], schedule.order.shape(step).size
        assert {(frames[item], expected[items[item][1]]) for item in plan.items} == {
            (plan.frames.shape[1], (height, width))
        }
        assert len(plan.items) == schedule.batch_length(step)
        assert (
            len(plan.items) <= batch_size
            if pixels is None
            else len(plan.items) == 1 or plan.frames.size * height * width <= pixels
        )
    assert_no_early_repeat(
        drawn(schedule, range(3 * size)), [max(length - n + 1, 1) for (length, _), n in zip(items, frames)]
    )


def test_whole_items_in_buckets_waste_little_on_padding():
    catalog, wasted = made_up_catalog(list(range(10, 501)) * 2), []
    for sampler in (PerVideo(), Buckets(area_of=None)):
        schedule = Schedule(catalog, sampler, Whole(), batch_size=16)
        plans = [schedule[step] for step in range(schedule.steps_per_pass)]
        for plan in plans[:20]:
            for item, frames in zip(plan.items, plan.frames):
                assert frames.tolist() == [
                    min(i, catalog.lengths[item] - 1) for i in range(catalog.lengths[plan.items].max())
                ]
        wasted.append(1 - 4 * catalog.lengths.sum() / sum(plan.frames.size for plan in plans))
    assert wasted[1] < 0.15 < 0.4 < wasted[0]


@given(
    st.integers(1, 40),
    st.integers(1, 4),
    st.integers(1, 2),
    st.integers(1, 6),
    st.integers(1, 20),
    st.integers(1, 5),
    seeds,
)
@pytest.mark.slow
def test_blocks_give_all_their_rounds_in_turn_and_keep_an_item_on_its_rank(
    count, rounds, together, columns, block, ranks, seed
):
    sampler = PerVideo(clips_per_video=rounds * together, clips_together=together, block=block)
    schedule = Schedule(
        made_up_catalog([11] * count), sampler, Dense(frames=1), batch_size=columns * together, seed=seed
    )
    size = schedule.steps_per_pass
    assert_no_early_repeat(drawn(schedule, range(4 * size)), [11] * count)
    assert Counter(item for item, _ in drawn(schedule, range(size, 2 * size))) == dict.fromkeys(
        range(count), rounds * together
    )
    places, blocks = defaultdict(set), defaultdict(set)
    for step in range(size):
        plan = schedule[step]
        assert len(plan.items) == schedule.batch_length(step) == together * len(set(plan.items))
        blocks[schedule.order.reuse_until(step)].update(plan.items.tolist())
        for rank in range(ranks):
            for slot in plan.slots(rank, ranks):
                places[plan.items[slot], slot % together].add(rank)
    assert all(len(found) == 1 for found in places.values())
    assert sum(map(len, blocks.values())) == count
    assert max(map(len, blocks.values())) < block + columns


def test_the_rounds_of_a_block_make_different_batches():
    schedule = Schedule(made_up_catalog([11] * 64), PerVideo(block=32), Dense(), batch_size=8)
    assert len({frozenset(schedule[step].items.tolist()) for step in range(32)}) == 32
