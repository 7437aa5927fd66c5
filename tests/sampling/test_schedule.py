from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.clips.segments import Segments
from pipeline.sampling.clips.variable import Variable
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.sampling.samplers.balanced import Balanced
from pipeline.sampling.samplers.per_video import PerVideo
from pipeline.sampling.samplers.stream import Stream
from pipeline.sampling.schedule import Schedule
from tests.helpers import made_up_catalog

IN_ORDER = AllWindows(shuffle=False)


def all_clips(catalog, clip):
    return Schedule(catalog, IN_ORDER, clip, batch_size=1000)[0]


@pytest.mark.parametrize(
    ("sampler", "clip", "pinned"),
    [
        (PerVideo(), Dense(frames=2, stride=3), ([1, 0, 3], [[16, 19], [26, 29], [25, 28]])),
        (Balanced(), Segments(frames=2), ([0, 3, 2], [[6, 21], [20, 65], [34, 69]])),
        (AllWindows(), Variable(min_frames=1, max_frames=3), ([3, 3, 0], [[6, 7, 8], [53, 54, 55], [17, 18, 19]])),
        (Stream(window=16, lanes=2), Dense(frames=1), ([3, 3, 3], [[61], [57], [51]])),
    ],
)
def test_the_schedule_is_pinned(sampler, clip, pinned):
    """Stored runs must replay in every later release, so these numbers may never change."""
    plan = Schedule(made_up_catalog([30, 50, 70, 90], [0, 0, 0, 1]), sampler, clip, batch_size=3, seed=7)[1000]
    assert (plan.items.tolist(), plan.frames.tolist()) == pinned
    assert plan.seed == 6697357121403031515


def test_epochs_cut_the_passes_without_changing_them():
    whole, cut = (
        Schedule(made_up_catalog([20] * 5), PerVideo(), Dense(), batch_size=3, steps_per_epoch=k) for k in (None, 4)
    )
    assert [cut[step].epoch for step in (3, 4, 15)] == [0, 1, 3]
    assert all(np.array_equal(whole[step].frames, cut[step].frames) for step in range(20))


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [8, 8, 4, 8]), (True, [8, 8, 8, 8])])
def test_the_last_batch_is_short_unless_dropped(drop_last, sizes):
    schedule = Schedule(made_up_catalog([20] * 5), PerVideo(), Dense(), batch_size=8, drop_last=drop_last)
    assert [len(schedule[step].items) for step in range(4)] == sizes


@given(st.integers(1, 20), st.integers(1, 8))
def test_the_ranks_share_the_batch_in_order(clips, ranks):
    plan = Schedule(made_up_catalog([99]), IN_ORDER, Dense(), batch_size=clips)[0]
    assert [slot for rank in range(ranks) for slot in plan.slots(rank, ranks)] == list(range(clips))


def test_dense_clips_use_every_start_that_fits():
    assert all_clips(made_up_catalog([7]), Dense(frames=3, stride=2)).frames.tolist() == [
        [0, 2, 4],
        [1, 3, 5],
        [2, 4, 6],
    ]


def test_fps_follows_the_rate_or_the_true_timestamps():
    assert all_clips(made_up_catalog([8], rate=30.0), Dense(frames=3, fps=10)).frames.tolist() == [[0, 3, 6], [1, 4, 7]]
    uneven = made_up_catalog([7], rate=3.0, times=[0, 0.1, 0.2, 0.3, 0.45, 1.05, 2.0])
    assert all_clips(uneven, Dense(frames=3, fps=2)).frames[0].tolist() == [0, 4, 4]


@pytest.mark.parametrize(("policy", "frames"), [("repeat_last", [0, 1, 2, 2, 2]), ("loop", [0, 1, 2, 0, 1])])
def test_a_short_item_follows_the_policy_and_is_marked(policy, frames):
    plan = all_clips(made_up_catalog([3, 5]), Dense(frames=5, short=policy))
    assert (plan.frames[0].tolist(), plan.padded.tolist()) == (frames, [True, False])


def test_a_short_item_can_be_skipped_or_refused():
    assert all_clips(made_up_catalog([3, 5]), Dense(frames=5, short="skip")).items.tolist() == [1]
    with pytest.raises(UserError, match="1 of 2 items are shorter"):
        all_clips(made_up_catalog([3, 5]), Dense(frames=5, short="error"))


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 99))
def test_each_batch_has_a_new_length(least, more, seed):
    clip = Variable(min_frames=least, max_frames=least + more)
    schedule = Schedule(made_up_catalog([40] * 3), PerVideo(), clip, batch_size=2, seed=seed)
    lengths = [schedule[step].frames.shape[1] for step in range(30)]
    assert all(least <= one <= least + more and one != other for one, other in pairwise(lengths))


@given(st.integers(1, 12), st.integers(0, 100))
def test_segments_take_one_frame_from_each_part_and_reach_every_frame(parts, more):
    frames = all_clips(made_up_catalog([parts + more]), Segments(frames=parts)).frames
    assert (frames * parts // (parts + more) == np.arange(parts)).all()
    assert set(frames.ravel()) == set(range(parts + more))
