"""A clip whose frames would not fit into memory at full size is read a piece at a time, as it is resized."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from pipeline.errors import MappingError
from pipeline.loading.collate.base import picked
from pipeline.loading.collate.crop import resize_frames
from pipeline.records import Frames, LazyFrames
from pipeline.seeding import Ints


class Pieces:
    """Reads sorted, distinct frames `size` at a time, and keeps only the latest piece."""

    def __init__(self, read: Callable[[Ints], Frames], numbers: Ints, size: int) -> None:
        self.read = read
        self.numbers = numbers
        self.size = size
        self.counts: Counter[str] = Counter()  # the pieces together count as one read
        self.held: dict[int, Sequence[np.ndarray] | np.ndarray] = {}

    def __getitem__(self, piece: int) -> Sequence[np.ndarray] | np.ndarray:
        if piece not in self.held:
            self.held.clear()
            wanted = self.numbers[piece * self.size :][: self.size]
            frames = self.read(wanted)
            if not np.array_equal(frames.numbers, wanted):
                raise MappingError(f"The reader gave other frames than it was asked for, from frame {wanted[0]} on.")
            self.counts |= Counter(frames.counts)
            self.held[piece] = frames.data
        return self.held[piece]


class InPieces(LazyFrames):
    """Lazy frames that are read through `Pieces`. Frame i is frame number `pieces.numbers[places[i]]` of the file."""

    def __init__(self, pieces: Pieces, places: Ints, frame_shape: tuple[int, ...]) -> None:
        self.pieces = pieces
        self.places = places
        self.frame_shape = frame_shape

    def __len__(self) -> int:
        return len(self.places)

    def frame(self, number: int) -> np.ndarray:
        piece, within = divmod(int(self.places[number]), self.pieces.size)
        return self.pieces[piece][within]

    def pick(self, numbers: Sequence[int]) -> Self:
        return type(self)(self.pieces, self.places[list(numbers)], self.frame_shape)

    def resize(self, box: tuple[int, int, int, int], out: np.ndarray) -> None:
        piece_of, within = np.divmod(self.places, self.pieces.size)
        for piece in np.unique(piece_of).tolist():
            rows = np.flatnonzero(piece_of == piece)
            resized = np.empty((len(rows), *out.shape[1:]), out.dtype)
            resize_frames(picked(self.pieces[piece], within[rows].tolist()), box, resized)
            out[rows] = resized
