import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.seeding import derive, shuffled


@given(st.integers(1, 3000), st.integers(0, 2**63 - 1))
def test_a_shuffle_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, seed)) == list(range(size))


def test_every_value_is_about_as_likely_at_every_position():
    counts = np.zeros((10, 10))
    for seed in range(2000):
        counts[np.arange(10), shuffled(np.arange(10), 10, derive(seed))] += 1
    assert 140 < counts.min() < counts.max() < 260


def test_seeds_of_different_purposes_do_not_collide():
    assert len({derive(1, 2), derive(1, 2, 0), derive(12), derive(2, 1), derive("1, 2")}) == 5
