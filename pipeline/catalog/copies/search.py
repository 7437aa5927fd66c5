"""Finds the signatures that show the same footage.

Clips of one fixed camera look alike, so a copy must also *move* as its original does. Each moment of a video gets a
short key for how its picture changes. A k-d tree proposes pairs with similar keys. If the two moments also look alike,
the signatures are laid over one another there, and compared along their whole overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dctn
from scipy.spatial import KDTree

from pipeline.catalog.copies.signatures import RATE

HALF = RATE // 2  # a key compares the half second before a moment with the half second after it
KEY_EVERY = 2  # pictures
KEY_SIZE = 24
NEIGHBOURS = 6  # the nearest keys that each key proposes. Some are of its own video.
FURTHEST = 0.7  # keys have the length 1
SLACK = 6  # the tree may pass over a branch that cannot be this many times nearer, which keeps the search quick
LEAST_PICTURES = 6
MOST_PICTURES = 60 * RATE  # that are compared around the proposed moment
# The correlations that make a copy. In real footage, other moments of one camera stay far below that motion.
LEAST_LOOK, LEAST_MOTION = 0.8, 0.85


class Candidate(NamedTuple):
    """Two videos, and a picture of each that may show the same moment."""

    one: int
    other: int
    moment: int
    other_moment: int


def keys_of(signature: np.ndarray) -> np.ndarray:
    """Returns each moment's key and its coarse picture, as float16 `[moments, 2, KEY_SIZE]`.

    Moment i is the second that begins with picture `i * KEY_EVERY`.
    """
    if len(signature) < LEAST_PICTURES:
        return np.zeros((0, 2, KEY_SIZE), np.float16)
    half = min(HALF, len(signature) // 2)
    coarse = dctn(_standardised(signature), axes=(1, 2))[:, :5, :5].reshape(len(signature), -1)[:, 1:]
    sums = np.lib.stride_tricks.sliding_window_view(coarse, half, axis=0).sum(2)
    both = np.stack([sums[half:] - sums[:-half], sums[half:] + sums[:-half]], axis=1)[::KEY_EVERY]
    with np.errstate(invalid="ignore"):  # a still moment gets NaN
        return (both / np.linalg.norm(both, axis=2, keepdims=True)).astype(np.float16)


def candidates(keys: Sequence[np.ndarray]) -> list[Candidate]:
    """Takes each video's keys, and returns the nearest moments of each pair of videos that has any near ones."""
    counts = np.array([len(own) for own in keys], np.int64)
    videos = np.arange(len(keys)).repeat(counts)
    moments = (np.arange(len(videos)) - (counts.cumsum() - counts)[videos]) * KEY_EVERY
    both = np.concatenate([np.zeros((0, 2, KEY_SIZE), np.float16), *keys])
    moving = np.isfinite(both[:, 0, 0])
    points, looks, videos, moments = both[moving, 0], both[moving, 1], videos[moving], moments[moving]
    if not len(points):
        return []
    tree = KDTree(points)
    in_tree = tree.indices  # queries in the tree's own order find their branches in the CPU's cache
    distances, found = tree.query(points[in_tree], NEIGHBOURS, eps=SLACK, distance_upper_bound=FURTHEST, workers=-1)
    rows, columns = np.nonzero(np.isfinite(distances))
    pairs = np.sort([in_tree[rows], found[rows, columns]], axis=0)[:, np.argsort(distances[rows, columns])]
    pairs = pairs[:, videos[pairs[0]] != videos[pairs[1]]]
    pairs = pairs[:, (looks[pairs[0]] * looks[pairs[1]]).sum(1) >= LEAST_LOOK]
    _, nearest = np.unique(videos[pairs[0]] * len(keys) + videos[pairs[1]], return_index=True)
    return list(map(Candidate._make, np.vstack([videos[pairs], moments[pairs]])[:, nearest].T.tolist()))


def is_copy(one: np.ndarray, other: np.ndarray, moment: int, other_moment: int) -> bool:
    """Says whether two signatures show the same footage near these moments, for half of the shorter one or more."""
    look, motion = agreement(one, other, moment, other_moment)
    return look >= LEAST_LOOK and motion >= LEAST_MOTION


def agreement(one: np.ndarray, other: np.ndarray, moment: int, other_moment: int) -> tuple[float, float]:
    """Returns the correlations of the pictures and of their changes, at the shift where the changes agree best."""
    best = 0.0, 0.0
    least = max(LEAST_PICTURES, min(len(one), len(other)) / 2)
    for shift in other_moment - moment + np.arange(-3, 3.5, 0.5):
        early, late = int(np.floor(shift)), int(np.ceil(shift))  # a copy may have been cut between two pictures
        first, stop = max(0, -early), min(len(one), len(other) - late)
        if stop - first >= least:
            shared = np.arange(max(first, moment - MOST_PICTURES), min(stop, moment + MOST_PICTURES))
            ours = _standardised(one[shared])
            theirs = _standardised(other[shared + early]) + _standardised(other[shared + late])
            motion = _correlation(_changes(ours), _changes(theirs))
            if motion > best[1]:
                best = _correlation(ours, theirs), motion
    return best


def _standardised(pictures: np.ndarray) -> np.ndarray:
    """Gives each picture the same brightness and contrast."""
    centred = pictures - pictures.mean((1, 2), keepdims=True, dtype=np.float32)
    return centred / (centred.std((1, 2), keepdims=True) + 1)


def _changes(pictures: np.ndarray) -> np.ndarray:
    """Returns the changes over two pictures, squared with their signs, so that motion outweighs an encoder's noise."""
    changes = pictures[2:] - pictures[:-2]
    return changes * abs(changes)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-9))
