from functools import partial
from pathlib import Path

from benchmarks.turns import Timing, compared, side_by_side


def counting(name, first):
    try:
        yield from range(first, first + 99)
    finally:
        Path(name).touch()


def test_works_that_take_turns_are_counted_apart_without_their_warm_up_and_are_closed():
    timings = side_by_side({"a": partial(counting, "a", 10), "b": partial(counting, "b", 20)}, rounds=2, seconds=0)
    assert {name: [each.samples for each in found] for name, found in timings.items()} == {"a": [11, 12], "b": [21, 22]}
    assert Path("a").exists() and Path("b").exists()


def test_a_ratio_compares_each_round_with_the_same_round():
    ours, theirs = ([Timing(samples, 2, 0, 0) for samples in side] for side in ([30, 12, 40], [20, 10, 40]))
    assert compared(ours, theirs) == {"ratio": 1.2, "range": "1.00 to 1.50"}
