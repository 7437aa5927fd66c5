"""Weights together with buckets, blocks, equal classes and mixes, against what their plans add up to."""

import pickle
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.catalog.sources.mix import join
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.samplers.balanced import Balanced
from pipeline.sampling.samplers.buckets import Buckets
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.weighted import Weighted
from pipeline.sampling.schedule import Schedule
from pipeline.sampling.shares import InShares
from tests.sampling.test_orders import assert_no_early_repeat, catalog_of, drawn, seeds

COUNT = 12
LENGTHS = np.resize([3, 5, 9, 40], COUNT)
IS_WIDE = np.arange(COUNT) % 3 > 0
weight_sets = st.lists(st.just(0.0) | st.floats(0.1, 10), min_size=COUNT, max_size=COUNT).filter(any).map(np.array)
blocks = st.none() | st.integers(1, 15)
few = settings(max_examples=25)


def catalog(weights, labels=(0,)):
    shapes = [(length, 9, 16) if wide else (length, 16, 9) for length, wide in zip(LENGTHS.tolist(), IS_WIDE)]
    return replace(
        catalog_of(shapes).with_values(labels=np.resize(labels, COUNT)), columns={"w": np.array(weights, float)}
    )


def counts_in(schedule, steps):
    return np.bincount(np.concatenate([schedule[step].items for step in steps]), minlength=len(schedule.catalog))


@few
@given(weight_sets, blocks, st.sampled_from([None, 20_000, 70_000]), st.integers(1, 2), st.integers(0, 10**6), seeds)
def test_buckets_meet_the_weights_and_a_batch_holds_one_bucket(weights, block, pixels, together, number, seed):
    sampler = Buckets(column="w", block=block, pixels=pixels, clips_together=together, clips_per_video=8)
    schedule = Schedule(catalog(weights), sampler, Variable(lengths=[2, 6]), batch_size=4, seed=seed)
    most = {
        schedule.order.shape(step): schedule.batch_length(step) for step in schedule.order.steps_of_largest_batches()
    }
    steps = range(4 * number * schedule.steps_per_pass, 4 * (number + 1) * schedule.steps_per_pass)
    for step in steps[:40]:
        plan, shape = schedule[step], schedule.order.shape(step)
        assert set(IS_WIDE[plan.items]) == {shape.size == (48, 88)}
        assert set(LENGTHS[plan.items] >= 6) == {plan.frames.shape[1] == 6}
        assert len(plan.items) == schedule.batch_length(step) == most[shape]
        assert weights[schedule.substitute(step, 0, 0).items].all()
    counts = counts_in(schedule, steps)
    assert not counts[weights == 0].any()
    # A bucket's share is met to within a batch, and it may stop anywhere in a pass of its own.
    expected = counts.sum() * weights / weights.sum()
    assert (np.abs(counts - expected) <= 2 * max(most.values()) + expected / 4).all()


@pytest.mark.parametrize("block", [None, 4])
def test_the_weights_are_of_clips_though_buckets_have_batches_of_other_sizes(block):
    weights = np.arange(COUNT)
    sampler = Buckets(column="w", pixels=60_000, block=block)
    schedule = Schedule(catalog(weights), sampler, Variable(lengths=[2, 6]), batch_size=4)
    assert {schedule.batch_length(step) for step in range(50)} == {2, 7}
    counts = counts_in(schedule, range(1000))
    assert counts == pytest.approx(counts.sum() * weights / weights.sum(), abs=7)  # to within a batch


@few
@given(weight_sets, st.integers(1, 15), st.integers(1, 2), st.integers(1, 7), st.integers(0, 10**6), seeds)
def test_blocks_meet_the_weights_in_every_pass(weights, block, together, columns, number, seed):
    sampler = Weighted(column="w", block=block, clips_together=together)
    schedule = Schedule(catalog(weights), sampler, Dense(frames=1), batch_size=columns * together, seed=seed)
    counts = counts_in(schedule, range(number * schedule.steps_per_pass, (number + 1) * schedule.steps_per_pass))
    assert np.abs(counts - 4 * COUNT * weights / weights.sum()).max() <= together + 1e-6


@pytest.mark.parametrize("sampler", [Weighted(column="w", block=40), Balanced(block=40), Buckets(block=40)], ids=repr)
def test_an_items_clips_come_within_a_block_and_mostly_on_one_rank(sampler):
    items = catalog_of([(9, 9, 16 if i % 2 else 5) for i in range(400)])
    items = replace(items.with_values(labels=np.arange(400) % 3 > 0), columns={"w": np.resize([1.0, 2, 3], 400)})
    schedule = Schedule(items, sampler, Dense(), batch_size=4)
    steps, ranks = defaultdict(list), defaultdict(set)
    for step in range(schedule.steps_per_pass):
        assert step < schedule.order.reuse_until(step) <= step + 42
        for slot, item in enumerate(schedule[step].items.tolist()):
            steps[item].append(step)
            ranks[item].add(slot // 2)
    assert np.mean([each[-1] - each[0] < 42 for each in steps.values()]) > 0.95  # of a pass's 400 steps
    assert np.mean([len(each) == 1 for each in ranks.values()]) > 0.9


@few
@given(blocks, st.integers(1, 2), st.integers(1, 5), st.booleans(), seeds)
def test_buckets_in_blocks_still_give_every_item_exactly_its_clips(block, together, columns, mixed, seed):
    sampler = Buckets(block=block, clips_together=together, pixels=40_000 if mixed else None)
    schedule = Schedule(
        catalog([1] * COUNT), sampler, Variable(lengths=[2, 6]), batch_size=columns * together, seed=seed
    )
    assert set(counts_in(schedule, range(schedule.steps_per_pass, 2 * schedule.steps_per_pass))) == {4}


@few
@given(
    st.lists(weight_sets, min_size=1, max_size=3),
    st.sampled_from([PerVideo, Buckets]),
    blocks,
    st.integers(1, 2),
    st.none() | st.integers(1, 20),
    seeds,
)
def test_changing_weights_repeat_no_start_early_and_any_process_agrees(sets, kind, block, together, per_epoch, seed):
    sampler = kind(weighted=True, block=block, clips_together=together)
    options = {"batch_size": 6, "steps_per_epoch": per_epoch, "seed": seed}
    schedule = Schedule(catalog([1] * COUNT), sampler, Dense(frames=1), **options)
    size, found = schedule.steps_per_epoch, drawn(schedule, range(schedule.steps_per_epoch))
    for epoch, weights in enumerate(sets, 1):
        schedule.set_weights(weights, after=epoch * size)
        clips = drawn(schedule, range(epoch * size, (epoch + 1) * size))
        assert all(weights[item] for item, _ in clips)
        found += clips
    assert_no_early_repeat(found, LENGTHS)

    steps = range((len(sets) + 1) * size)
    worker = pickle.loads(pickle.dumps(schedule))
    worker.forget()
    assert Counter(drawn(worker, reversed(steps))) == Counter(found)
    resumed = Schedule(schedule.catalog, sampler, Dense(frames=1), **options)
    resumed.order.restore(schedule.order.state(steps[-1]))
    assert drawn(resumed, steps[-size:]) == drawn(schedule, steps[-size:])


@settings(few, max_examples=8)
@given(st.lists(weight_sets, min_size=1, max_size=3), st.integers(1, 3), seeds)
def test_buckets_stay_even_though_the_weights_change_many_times_a_pass(sets, per_epoch, seed):
    options = {"batch_size": 2, "steps_per_epoch": per_epoch, "seed": seed}
    schedule = Schedule(catalog([1] * COUNT), Buckets(weighted=True), Dense(frames=1), **options)
    surplus = np.zeros(COUNT)
    for epoch in range(25):
        weights, first = sets[epoch % len(sets)], epoch * per_epoch
        schedule.set_weights(weights, after=first)
        surplus += counts_in(schedule, range(first, first + per_epoch)) - 2 * per_epoch * weights / weights.sum()
        assert np.abs(surplus).max() < 4


@pytest.mark.parametrize(
    "sampler", [Balanced(column="w"), Balanced(column="w", block=3), Buckets(column="w", balance=True)], ids=repr
)
def test_datasets_keep_their_shares_and_classes_stay_equal_under_weights(sampler):
    weights, labels = np.arange(1.0, COUNT + 1), {"a": [0, 0, 0, 1], "b": [0, 1, 2, 2, 2, 2]}
    both = join({name: catalog(weights, own) for name, own in labels.items()}, [])
    schedule = Schedule(both, InShares(within=sampler, shares=[1, 3]), Dense(frames=1), batch_size=8)
    expected = []
    for share, own in zip((1 / 4, 3 / 4), (np.resize(each, COUNT) for each in labels.values())):
        expected += [share / len(set(own)) * w / weights[own == label].sum() for w, label in zip(weights, own)]
    counts = counts_in(schedule, range(480))
    assert counts / counts.sum() == pytest.approx(expected, abs=0.002)


def test_validation_takes_every_item_once_whatever_its_weight():
    sampler = Buckets(column="w", balance=True, block=3, clips_together=2).validation()
    schedule = Schedule(catalog([0] * 11 + [1]), sampler, Dense(), batch_size=5)
    assert set(counts_in(schedule, range(schedule.steps_per_pass))) == {1}
