"""`data=generated`: samples with no files behind them. A function makes each clip when a worker needs it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from pydantic import PositiveInt, SerializeAsAny

from pipeline.catalog.indexes import Verdict
from pipeline.catalog.labels import Listing
from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.keys import refuse_table_keys
from pipeline.errors import BadFile, UserError
from pipeline.records import Entry, FileIndex, Frames, Reader, StoredIndex, describe_layout
from pipeline.seeding import Ints, derive
from pipeline.settings import Settings
from pipeline.storage.base import AnyPath


class SampleFunction(Settings):
    """The base class of what `data.function` names. A config may come from anyone, so no other callable is allowed."""

    def rows(self, item: int, length: int, random: np.random.RandomState) -> np.ndarray:
        """Returns a `[length, ...]` array, always of one dtype and row shape. Take all randomness from `random`."""
        raise NotImplementedError

    def label(self, item: int) -> str | None:
        """Returns the name of the item's class, or None if it has none."""
        return None


class Waves(SampleFunction):
    """Noisy waves that make one cycle over the clip, whatever its length. The class decides where they are centred."""

    features: PositiveInt = 8  # the numbers in each row
    classes: PositiveInt = 4  # how many classes there are

    def rows(self, item: int, length: int, random: np.random.RandomState) -> np.ndarray:
        phases = np.linspace(0, 2 * np.pi, length, endpoint=False)[:, None] + random.uniform(0, 7, self.features)
        centres = np.arange(self.features) % self.classes == item % self.classes
        return (centres + np.sin(phases) + random.normal(0, 0.5, phases.shape)).astype(np.float32)

    def label(self, item: int) -> str:
        return str(item % self.classes)


class GeneratedReader(Reader):
    suffixes = ()
    by_clip = True

    function: SerializeAsAny[SampleFunction]
    sample_seed: int = 0

    def sample(self, item: int, first: int, length: int) -> np.ndarray:
        seed = derive(self.sample_seed, "sample", item, first, length)
        random = np.random.RandomState(divmod(seed, 2**32))  # the one NumPy generator whose stream never changes
        rows = np.asarray(self.function.rows(item, length, random))
        if rows.shape[:1] != (length,) or rows.dtype.kind not in "biuf":
            raise UserError(
                f"data.function gave {rows.dtype} {list(rows.shape)}, and must give {length} rows of numbers."
            )
        return rows

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        return True

    def index(self, path: AnyPath) -> FileIndex:
        raise BadFile(path, "a run on generated samples reads no files")

    def layout(self, index: FileIndex) -> np.dtype:
        return np.dtype((index.details["dtype"], tuple(index.details["shape"])))

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        first = int(frames[0])
        rows = self.sample(int(path.name), first, int(frames[-1]) - first + 1)
        layout = self.layout(index)
        if (rows.dtype, rows.shape[1:]) != (layout.base, layout.shape):
            raise UserError(
                f"data.function gave rows of {rows.dtype} {list(rows.shape[1:])} for item {path.name}, and of "
                f"{describe_layout(layout)} for item 0. All must be alike."
            )
        return Frames(rows[frames - first], frames)


class Generated(Source):
    """Samples with no files behind them. A worker makes each clip by calling your function, and none is cached."""

    function: SampleFunction = Waves()  # the `_target_` of a `SampleFunction`, and any fields of that class
    items: PositiveInt = 400  # how many items there are, of which `val_fraction` go to validation
    # The rows that an item has room for. By default that is the longest clip, so an item gives the same sample whenever
    # it has the same length. With more, clips begin at other rows too, and each pass brings new samples. With
    # `clip.stride`, raise it to the clip's span: the function makes the whole span, and the clip takes its rows from
    # that.
    length: PositiveInt = 8
    # Seeds each sample, along with its item, first row and length. The run's `seed` only orders the samples.
    sample_seed: int = 0

    def reader(self) -> GeneratedReader:
        return GeneratedReader(function=self.function, sample_seed=self.sample_seed)

    def folder(self) -> Path:
        if self.root or self.annotations:
            raise UserError("data=generated reads no files. Leave out data.root and data.annotations.")
        refuse_table_keys(self, "Leave the key out.")
        return Path("generated")  # only ever shown in messages

    def listing(self, root: AnyPath) -> Listing:
        labels = map(self.function.label, range(self.items))
        return [Entry(str(item), None if label is None else str(label)) for item, label in enumerate(labels)], None

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def index_files(self, root: AnyPath, reader: Reader, paths: Sequence[str]) -> dict[str, Verdict]:
        """Gives all items one index. Each fingerprint covers one sample, so a resumed run sees a changed function."""
        if not isinstance(reader, GeneratedReader):
            return super().index_files(root, reader, paths)
        rows, again = (reader.sample(0, 0, self.length) for _ in range(2))
        if rows.tobytes() != again.tobytes():
            raise UserError("data.function gave two results for one sample. Take all randomness from its `random`.")
        index = FileIndex(self.length, {"dtype": rows.dtype.name, "shape": rows.shape[1:]})
        digest = xxhash.xxh3_64_hexdigest(rows.tobytes())
        return {path: StoredIndex("", f"{derive(digest, path):016x}", index) for path in paths}
