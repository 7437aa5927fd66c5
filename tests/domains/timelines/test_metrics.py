"""Examples worked by hand, and scikit-learn as a second opinion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from pipeline.domains.timelines.frame_runs import as_runs, runs_in
from pipeline.domains.timelines.labelling import ScoredWindow, label_frames
from pipeline.domains.timelines.metrics import baselines, class_counts, mistakes, overall, per_class

CLASSES = ".ab"


def runs(text):
    return runs_in(np.array([CLASSES.index(letter) for letter in text]))


def test_an_example_worked_by_hand():
    true = runs("aaaaaaaaaa....bbbb..")
    said = runs("aa.aaaaaa...b....bb.")
    counts = class_counts([(true, said)], 3)
    table = per_class(counts, CLASSES)
    # a: 8 of the 10 frames are found, and none wrongly. Its two segments overlap the true one by 20% and 60%, and
    # only one may count: F1 is 2 * 1 / (1 + 2). b: 1 of 3 frames is right, of 4. Its overlaps are 0 and 1 / 5.
    assert list(table["a"].values()) == pytest.approx([10, 1, 0.8, 16 / 18, 2 / 3, 2 / 3, 2 / 3])
    assert list(table["b"].values()) == pytest.approx([4, 1 / 3, 1 / 4, 2 / 7, 2 / 3, 0, 0])
    frames = {"frame_f1": (16 / 18 + 2 / 7) / 2, "frame_precision": 2 / 3, "frame_recall": 0.525}
    segments = {"segment_f1_10": 4 / 6, "segment_f1_25": 2 / 6, "segment_f1_50": 2 / 6}
    assert overall(counts, background=0) == pytest.approx(frames | segments)
    assert [each[:2] for each in mistakes(true, said)] == [(2, 3), (9, 10), (12, 13), (14, 17), (18, 19)]


def test_an_overlap_of_exactly_half_counts_and_recordings_do_not_mix():
    counts = class_counts([(runs("aaaa"), runs("aa..")), (runs("...."), runs("aaaa"))], 3)
    assert overall(counts, 0)["segment_f1_50"] == pytest.approx(2 / 3)
    assert overall(counts, 0)["frame_f1"] == pytest.approx(2 * 2 / (4 + 6))


def test_classes_that_overlap_are_counted_apart():
    counts = class_counts([(as_runs([[0, 10, 0], [5, 15, 1]]), as_runs([[0, 10, 0], [0, 10, 1]]))], 2)
    assert list(overall(counts, None).values()) == pytest.approx([0.75, 0.75, 0.75, 1, 1, 0.5])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=40))
def test_frame_figures_equal_those_of_scikit_learn(frames):
    true, said = np.array(frames).T
    table = per_class(class_counts([(runs_in(true), runs_in(said))], 3), CLASSES)
    ours = [[row[name] for row in table.values()] for name in ("precision", "recall", "f1", "frames")]
    assert np.allclose(ours, precision_recall_fscore_support(true, said, average=None, zero_division=0))


def trivial(truths, background):
    """The baselines, which must be the same whatever the model said."""
    spans = [range(true[:, 0].min(), true[:, 1].max()) for true in truths]
    pairs = [(true, as_runs([[span.start, span.stop, 2]])) for true, span in zip(truths, spans)]
    return list(baselines(pairs, spans, class_counts(pairs, 3), background).values())


def test_the_baseline_marks_every_frame_with_the_commonest_event():
    assert trivial([runs("aa..aa..")], 0) == pytest.approx([2 / 3, 0])
    # b has 5 of the 14 frames, and a is never found. Of the two whole recordings, one fits one of 3 true segments.
    assert trivial([runs("aa....bb.."), runs("bbb.")], 0) == pytest.approx([(0 + 10 / 19) / 2, 2 / 5])
    assert trivial([runs("....")], 0) == []


def test_the_baseline_of_classes_that_overlap_marks_them_all():
    true = as_runs([[10, 20, 0], [12, 16, 1]])
    assert trivial([true], None) == pytest.approx([(1 + 8 / 14) / 2, 2 / 4])


def labelled(second_scores, smooth, threshold=None):
    """Of 28 frames, from windows whose middles are at 3.5, 7.5, ..."""
    windows = [ScoredWindow(3.5 + 4 * i, np.array([1 - score, score])) for i, score in enumerate(second_scores)]
    return [each[:3] for each in label_frames(windows, range(28), smooth, threshold)]


def test_scores_become_intervals():
    assert labelled([0, 0, 0, 1, 1, 1], 0) == labelled([0, 0, 0, 1, 1, 1], 1) == [(0, 14, 0), (14, 28, 1)]
    assert labelled([0, 0, 0.9, 0, 0, 0], 0) == [(0, 10, 0), (10, 14, 1), (14, 28, 0)]
    assert labelled([0, 0, 0.9, 0, 0, 0], 1) == [(0, 28, 0)]
    assert labelled([0, 0, 0, 1, 1, 1], 0, threshold=0.25) == [(0, 15, 0), (13, 28, 1)]
    assert labelled([1, 1, np.nan, 1, 1, 1], 1) == [(0, 8, 1), (16, 28, 1)]
    assert label_frames([ScoredWindow(1.5, np.array([0.25, 0.75]))], range(4), 9, None) == [(0, 4, 1, 0.75)]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_segment_figures_equal_a_count_over_sets_of_frames(frames):
    pair = [runs_in(side.astype(int)) for side in np.array(frames).T]
    true, said = ([set(range(a, b)) for a, b, label in side if label] for side in pair)
    for counted, percent in zip(class_counts([pair], 2)[1, 1:].tolist(), (10, 25, 50)):
        fits = [[100 * len(each & other) / len(each | other) for other in true] for each in said]
        found = {row.index(max(row)) for row in fits if row and max(row) >= percent}
        assert counted == [len(found), len(true), len(said)]
