"""A plan says what a batch must hold, and a receipt what it really held."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.seeding import Ints

NO_LABEL = -1  # the class number of an item that has no class


Size = tuple[int, int]  # height and width


class Box(NamedTuple):
    """A rectangle of whole pixels."""

    top: int
    left: int
    height: int
    width: int


class Geometry(NamedTuple):
    """Says where a clip's pixels come from: its crop, flip, padding and warp.

    The collate function plans the geometry, and the pixels, the other fields and the receipt all follow it.

    A point is x and y, where pixel i spans i to i + 1. So the middle of the top left pixel is (0.5, 0.5).
    """

    full_size: Size  # the height and width of the upright frame in the file
    read_size: Size  # the frame's size as the reader returns it, which `data.short_side` may have shrunk
    box: Box  # the crop, in pixels of `read_size`
    flip: bool  # whether the clip is mirrored
    place: Box  # where the crop lands in the delivered frame; it fills the frame unless there are black bars
    warp: np.ndarray | None = None  # the 3 x 3 map of any rotation, shear and shift that `augment` then adds

    @property
    def matrix(self) -> np.ndarray:
        """The 3 x 3 map from (x, y, 1) in the frame at full size to (x, y, 1) in the delivered frame."""
        box, place = self.box, self.place
        shrink = np.diag([self.read_size[1] / self.full_size[1], self.read_size[0] / self.full_size[0], 1])
        to_unit_square = np.array(
            [[1 / box.width, 0, -box.left / box.width], [0, 1 / box.height, -box.top / box.height], [0, 0, 1]]
        )
        mirror = np.array([[-1, 0, 1], [0, 1, 0], [0, 0, 1]]) if self.flip else np.eye(3)
        to_place = np.array([[place.width, 0, place.left], [0, place.height, place.top], [0, 0, 1]])
        plain = to_place @ mirror @ to_unit_square @ shrink
        return plain if self.warp is None else self.warp @ plain

    @property
    def taken(self) -> tuple[np.ndarray, np.ndarray]:
        """The top left and the bottom right corner of `box`, as points of the frame at full size."""
        top, left, height, width = self.box
        scale = np.divide(self.full_size, self.read_size)[::-1]
        return scale * (left, top), scale * (left + width, top + height)

    def takes(self, points: ArrayLike) -> np.ndarray:
        """Returns whether each point lies within `box`. The points are in the frame at full size."""
        least, most = self.taken
        return np.asarray(((least <= np.asarray(points)) & (np.asarray(points) <= most)).all(axis=-1))

    def to_delivered(self, points: ArrayLike) -> np.ndarray:
        """Maps points, `[..., 2]`, from the frame at full size to the delivered frame.

        A point that was cropped away lands outside the delivered frame.
        """
        return _mapped(self.matrix, points)

    def to_full_size(self, points: ArrayLike) -> np.ndarray:
        """Maps points from the delivered frame back to the frame at full size."""
        return _mapped(np.linalg.inv(self.matrix), points)


def _mapped(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    return np.asarray(points, np.float64) @ matrix[:2, :2].T + matrix[:2, 2]


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """What the global batch of one step must hold. A clip's position in it is its slot."""

    step: int
    epoch: int
    seed: int
    items: Ints  # [B]
    frames: Ints  # [B, T], counted from the start of the file
    padded: np.ndarray  # [B], whether the item was shorter than the clip
    starts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # [B], as the sampler drew them

    def head(self, count: int) -> "BatchPlan":
        """Returns the plan of the first `count` clips."""
        return replace(self, **{name: getattr(self, name)[:count] for name in ("items", "frames", "padded", "starts")})

    def slots(self, rank: int, world_size: int, lanes: int | None = None) -> range:
        """Returns the slots that a rank builds. 5 clips on 3 ranks are split 2, 2, 1, so rank 0 is never empty.

        With `lanes`, a slot stays on its rank even when the batch shrinks.
        """
        share, extra = divmod(lanes or len(self.items), world_size)
        return range(len(self.items))[rank * share + min(rank, extra) : (rank + 1) * share + min(rank + 1, extra)]


class FieldReceipt(NamedTuple):
    """What one field held, with a row for each clip."""

    digests: np.ndarray
    frames: Ints  # [B, 0] for a field that reads none
    crops: Ints | None = None  # top, left, height, width
    flips: np.ndarray | None = None
    warps: np.ndarray | None = None  # [B, 2, 3], as in `Geometry`

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "FieldReceipt":
        return FieldReceipt(*(None if array is None else change(array) for array in self))  # type: ignore[arg-type]

    def clip(self, row: int) -> dict[str, Any]:
        digest = {"digest": f"{self.digests[row]:016x}"}
        if not self.frames.shape[1]:
            return digest
        return {
            "frames": self.frames[row].tolist(),
            "crop": None if self.crops is None else self.crops[row].tolist(),
            "flip": self.flips is not None and bool(self.flips[row]),
            **({} if self.warps is None else {"warp": self.warps[row].round(6).tolist()}),
            **digest,
        }


@dataclass(eq=False)
class Receipt:
    """What one worker really read for one rank's share of a step. The arrays have a row for each clip."""

    # `frames`, `digests`, `crops`, `flips` and `warps` describe the inputs. `fields` holds the same for other fields.

    step: int
    epoch: int
    rank: int
    worker: int | None  # the worker that built it, or `None` for the main process
    paths: dict[int, str]  # the path of each item in `items`
    items: Ints  # `[B]`, each clip's item, as its number within the split
    labels: Ints
    frames: Ints  # `[B, T]`, counted from the start of each file
    padded: np.ndarray
    digests: np.ndarray
    crops: Ints | None = None  # top, left, height, width
    flips: np.ndarray | None = None
    # The planned clips that were damaged, each with its slot, path, frames and reason. Training replaces them
    # (`replaced`, by row of this receipt), and validation goes without them (`dropped`).
    replaced: dict[int, dict[str, Any]] = field(default_factory=dict)
    dropped: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    fields: dict[str, FieldReceipt] = field(default_factory=dict)
    sources: dict[int, str] = field(default_factory=dict)  # each item's dataset, if the catalog is a mix
    # Set by `pipeline.DataLoader`. Multiply a rank's mean loss by this, and the average over the ranks is the mean loss
    # of the global batch.
    weight: float = 1.0
    warps: np.ndarray | None = None

    @property
    def inputs(self) -> FieldReceipt:
        return FieldReceipt(self.digests, self.frames, self.crops, self.flips, self.warps)

    @property
    def whole_digests(self) -> np.ndarray:
        """One digest for each clip, over all its fields."""
        digests = self.digests
        for name in sorted(self.fields):
            digests = digests * np.uint64(3) + self.fields[name].digests
        return digests

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Receipt":
        """Returns a copy with `change` applied to every array, and with `replaced`, `dropped` and `counts` emptied."""
        arrays: dict[str, Any] = {name: change(getattr(self, name)) for name in ("items", "labels", "padded")}
        fields = {name: receipt.map(change) for name, receipt in self.fields.items()}
        return replace(
            self, **arrays, **self.inputs.map(change)._asdict(), fields=fields, replaced={}, dropped=[], counts={}
        )

    def part(self, begin: int, end: int) -> "Receipt":
        """Returns the receipt of rows `begin` to `end`. Only the first part keeps `dropped` and `counts`."""
        part = self.map(lambda array: array[begin:end])
        part.replaced = {row - begin: clip for row, clip in self.replaced.items() if begin <= row < end}
        if begin == 0:
            part.dropped = self.dropped
            part.counts = self.counts
        return part

    @property
    def tally(self) -> dict[str, int]:
        """Everything that a run's summary counts, without the zeros."""
        clips = {"padded": int(self.padded.sum()), "replaced": len(self.replaced), "dropped": len(self.dropped)}
        return {**self.counts, **{f"{name}_clips": count for name, count in clips.items() if count}}

    @property
    def clips(self) -> list[dict[str, Any]]:
        """Each clip as the mapping log shows it."""
        clips = []
        inputs = self.inputs
        for row, item in enumerate(self.items.tolist()):
            label = None if self.labels[row] == NO_LABEL else int(self.labels[row])
            clip: dict[str, Any] = {"path": self.paths[item], "label": label, **inputs.clip(row)}
            if self.sources:
                clip["source"] = self.sources[item]
            if self.fields:
                clip["fields"] = {name: receipt.clip(row) for name, receipt in self.fields.items()}
            if self.padded[row]:
                clip["padded"] = True
            if row in self.replaced:
                clip["replaces"] = self.replaced[row]
            clips.append(clip)
        return clips
