"""Randomness without state: every draw is a hash of the seed and of what the draw is for.

NumPy's generators may change their streams between releases, and cannot jump to "the shuffle of
pass 90,000" without building it. These functions cost the same at any position.
"""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]  # an array of whole numbers


def derive(*parts: int | str) -> int:
    """Returns a 63-bit seed for one purpose, such as `derive(seed, "crop", step)`."""
    return xxhash.xxh3_64_intdigest(ascii([str(part) for part in parts]).encode()) >> 1


def mix(seed: ArrayLike, values: ArrayLike) -> Ints:
    """Returns a 63-bit random number for each value (SplitMix64). `seed` is one number, or one for each value."""
    x: Any = np.atleast_1d(values).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(seed, np.uint64)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((x ^ (x >> 31)) >> 1).view(np.int64)


def shuffled(positions: Ints, size: ArrayLike, seed: ArrayLike) -> Ints:
    """Returns the values at `positions` of a seeded permutation of `range(size)`, without building the permutation.

    `size` and `seed` may differ by position. This is a Feistel network: 10 values sit on a 4 x 3 grid, whose rows and
    columns are rotated in turn by random amounts. A value that lands on a spare cell goes round again.
    """
    rows: Any = np.ceil(np.sqrt(size)).astype(np.int64)
    columns = -(-np.asarray(size) // rows)
    row, column = np.divmod(positions, columns)
    tabulate = np.ndim(size) == np.ndim(seed) == 0 and len(positions) > rows  # if so, hash each row or column once

    def rotated(values: Ints, count: Any, lines: Ints, salt: int) -> Ints:
        amounts = mix(seed, (np.arange(rows) if tabulate else lines) * 8 + salt) % count
        values = values + (amounts.take(lines) if tabulate else amounts)
        return values - count * (values >= count)

    for turn in range(3):
        row = rotated(row, rows, column, turn)
        column = rotated(column, columns, row, turn + 4)
    result = row * columns + column
    if (spare := result >= size).any():
        result[spare] = shuffled(result[spare], *(np.broadcast_to(array, spare.shape)[spare] for array in (size, seed)))
    return result
