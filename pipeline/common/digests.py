"""Fast hashes (xxh3) of arrays and values."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


def row_digests(array: np.ndarray | Sequence[np.ndarray]) -> NDArray[np.uint64]:
    """Returns the hash of the bytes of each `array[i]`, in C order."""
    if not isinstance(array, np.ndarray):
        return np.array([xxhash.xxh3_64_intdigest(np.ravel(row).view(np.uint8).data) for row in array], np.uint64)
    if array.size == 0:
        return np.zeros(len(array), np.uint64)
    rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    # Copying small rows into bytes objects is three times as fast as making a view of each.
    buffers: Any = rows.view(f"V{rows.shape[1]}").ravel().tolist() if rows.shape[1] < 2048 else rows
    return np.fromiter(map(xxhash.xxh3_64_intdigest, buffers), np.uint64, len(array))


def value_bytes(value: Any) -> bytes:
    """Returns the bytes that represent one item's text, list or numbers in a digest."""
    if isinstance(value, str):
        return value.encode()
    return json.dumps(value).encode() if isinstance(value, list) else value.tobytes()
