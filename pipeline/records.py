"""What passes between the stages: Entry -> Catalog -> BatchPlan -> Frames -> Receipt."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache, reduce
from operator import and_
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
import orjson

from pipeline.common.access import ANYONE, mode_of_copy
from pipeline.errors import Diagnostic
from pipeline.seeding import Ints
from pipeline.settings import Settings
from pipeline.storage.base import AnyPath, StoredPath, Want, file_on_disk
from pipeline.storage.folders import file_fingerprint, file_stamp, find_files

if TYPE_CHECKING:  # readers import this module, and `pipeline.Video` should not have to load Arrow
    from pipeline.common import arrow

MAIN = "inputs"  # the stream on which clips are picked
Holds = Literal["pictures", "depth", "numbers"] | None  # None is a stream that only a field of its own can deliver


class Track(NamedTuple):
    """Where one of an entry's further streams lies."""

    path: str  # relative to data.root
    offset: float = 0.0  # its clock minus the main stream's, in seconds
    first: int | None = None  # if given, the stream's frames match the item's one for one, starting at this frame


class Entry(NamedTuple):
    """One item as a folder or an annotation file describes it. Nothing has been opened yet."""

    path: str  # relative to data.root
    label: str | None = None
    split: str | None = None  # "train", "val" or "test"; None leaves it to data.val_fraction
    group: str | None = None  # items of one group must not be in both training and another split
    start: float | None = None  # seconds
    end: float | None = None
    values: Mapping[str, Any] = {}  # what else a table says of it, by the name of the field that will carry it
    in_frames: bool = False  # whether `start` and `end` are frame numbers, and not seconds
    tracks: Mapping[str, Track] = {}  # by the name of the stream
    fault: str | None = None  # why it is unusable, if the listing knows that already
    # What it was taken from, if that is not its file. The automatic split keeps a recording together.
    recording: str | None = None


class FileIndex(NamedTuple):
    """What a reader learnt of one file. It is stored as JSON, and handed back with every read."""

    length: int  # the number of frames, or of rows
    details: dict[str, Any] = {}  # whatever else the reader wants to remember
    rate: float = 0.0  # frames a second; 0 where there is no clock
    times: list[float] | None = None  # seconds from the first frame, where `rate` does not give them
    start: float = 0.0  # when a player shows the first frame, in seconds
    corrections: Sequence[str] = ()  # the ways in which an earlier release misread this file


class LazyFrames(Sequence[np.ndarray]):
    """Frames that are converted on demand, because cropping and resizing them is quicker than making them whole."""

    frame_shape: tuple[int, ...]

    def frame(self, number: int) -> np.ndarray:
        raise NotImplementedError

    def pick(self, numbers: Sequence[int]) -> "LazyFrames":
        raise NotImplementedError

    def resize(self, box: tuple[int, int, int, int], out: np.ndarray) -> None:
        """Fills `out`, which is `[T, 3, height, width]`, with the box of each frame."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        chosen = range(len(self))[key]
        return self.pick(chosen) if isinstance(chosen, range) else self.frame(chosen)


class Frames(NamedTuple):
    """What a reader returns."""

    data: np.ndarray | Sequence[np.ndarray]  # data[i] is one frame
    numbers: Ints  # the numbers of the frames that the reader really returned
    counts: Mapping[str, int] = {}  # added up in the run's summary


class Reader(Settings):
    """Reads one kind of file. Its fields are the decode settings, which are part of every cache key.

    A method that meets a file it cannot use raises `BadFile`. No file may stay open across a fork.

    A `path` is a `Path`. With `reads_stores`, it may also be a `StoredPath`, in an archive or a bucket.
    """

    suffixes: ClassVar[tuple[str, ...]]  # the endings of its files, in lower case and with the dot
    version: ClassVar[int] = 1  # raise it whenever a change makes `index` or `read` return something different
    same_layout: ClassVar[bool] = True  # whether all files must agree on `layout`
    reads_stores: ClassVar[bool] = False  # whether it needs only `path.open("rb")` and `path.read_bytes()`
    by_clip: ClassVar[bool] = False  # whether a frame depends on its clip, which is then read alone and never cached
    thread_safe: ClassVar[bool] = False  # whether several threads may read at once. If not, they take turns.

    def find(self, root: AnyPath) -> list[str]:
        """Returns the sorted, relative paths of everything below `root` that could be an item."""
        return find_files(root, self.suffixes)

    def stamp(self, path: AnyPath | str) -> str:
        """Returns a text that changes whenever the item does. A stored index is used only while it is the same."""
        return file_stamp(path)

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        """Whether the item still has this stamp. It is called before every read, so it must be quick."""
        return self.stamp(path) == stamp

    def fingerprint(self, path: AnyPath) -> str:
        """Returns a digest that identifies the item by its content, wherever it is stored."""
        return file_fingerprint(path)

    def wants(self, path: StoredPath, index: FileIndex, frames: Ints) -> Iterable[Want]:
        """Returns what `read` will need for these frames, so that a remote store can fetch it ahead."""
        return [(path, (frames / index.length).tolist())]

    def index(self, path: Any) -> FileIndex:
        """Inspects a file, and returns its length and whatever `read` needs. This is stored until the file changes."""
        raise NotImplementedError

    def layout(self, index: FileIndex) -> np.dtype:
        """Returns the dtype and shape of one frame, such as `np.dtype((np.uint8, (240, 320, 3)))`."""
        raise NotImplementedError

    def full_size(self, index: FileIndex) -> tuple[int, ...]:
        """Returns the height and width of a picture before the reader shrinks it. Annotations count those pixels."""
        return self.layout(index).shape[:2]

    def aspect(self, index: FileIndex) -> float:
        """Returns a frame's width over its height, or 0 to have it taken from `layout`.

        Buckets ask this of every item, so override it if you can answer more quickly than `layout`.
        """
        return 0.0

    def keyframe_numbers(self, index: FileIndex) -> Ints:
        """Returns the sorted frames that can be read without decoding others. It is empty if all frames can."""
        return np.zeros(0, np.int64)

    def read(self, path: Any, index: FileIndex, frames: Ints) -> Frames:
        """Reads `frames`, which are sorted and distinct."""
        raise NotImplementedError

    def one_pass(self, path: Any, index: FileIndex, frames: Ints) -> Iterator[tuple[int, np.ndarray]] | None:
        """Returns an iterator of (number, frame) for the undamaged ones among `frames`, or None to use `read`.

        Override it if one pass through the file is much quicker than many reads.
        """
        return None

    def finish(self, path: Any, frames: Frames) -> Frames:
        """Returns the frames after any last processing. It runs after every read, from the file or from the cache."""
        return frames

    def cache_codec(self, index: FileIndex) -> "CacheCodec":
        """Returns the form in which the cache keeps this file's frames. By default they are kept as they are."""
        return CacheCodec(self.layout(index))

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        """Returns facts about one file, which `clipline check` sums up over all files."""
        return {"rows": index.length, "row": describe_layout(self.layout(index))}

    def stream_rules(self) -> "StreamRules":
        """Returns the rules for its files where they are a further stream of an item."""
        return StreamRules()

    def index_key(self) -> str:
        """Returns the key of the stored indexes. Readers with the same key share them."""
        return f"{self!r} {self.version}"

    def cache_key(self) -> str:
        """Returns the key of the cached frames. Readers with the same key share them."""
        return f"{self!r} {self.version}"


class CacheCodec(NamedTuple):
    """Converts frames to and from the form that the cache stores, which may be smaller than the reader's."""

    layout: np.dtype  # of one frame in that form
    encode: Callable[[Any], Any] = lambda data: data  # takes a read's frames, and returns them in that form
    decode: Callable[[Any], Any] = lambda rows: rows  # takes frames in that form, and returns them as the reader does


class StreamRules:
    """The rules for matching a reader's files to an item's main video. By default, any file is accepted."""

    needs_every_frame = False  # whether a file must have exactly one frame for each of the video's

    def default_path(self, root: AnyPath, path: str) -> str:
        """Returns the file that goes with the item at this path, where no column of a table names it."""
        return path

    def column_names(self, index: FileIndex) -> list[str]:
        """Returns the names of the numbers in a row, if the file has any. All files of a stream must agree."""
        return []

    def time_extent(self, index: FileIndex) -> tuple[float, float] | None:
        """Returns the seconds at which a file begins and ends, if its frames reach further than that."""
        return None

    def fault(self, index: FileIndex, seconds: float) -> str | None:
        """Says why a file cannot go with a video of so many seconds. Its item is then left out."""
        return None

    def has_row_for_each_frame(self, file: "StreamFile") -> bool:
        """Whether row i of a file belongs to frame i of its video, though the file has a clock."""
        return False

    def number_of_first_frame(self, files: Sequence["StreamFile"]) -> int:
        """Returns the number that these files give to a video's first frame."""
        return 0

    def diagnose(self, name: str, files: Sequence["StreamFile"]) -> list[Diagnostic]:
        """Returns what a user should know about the stream's files. An ambiguous file should give an error."""
        return []


class StreamFile(NamedTuple):
    """A file of a stream, with the video that it goes with."""

    path: str
    index: FileIndex  # type: ignore[assignment]
    main: FileIndex
    offset: float  # its clock minus the video's, in seconds


class StreamKind(NamedTuple):
    """A stream's reader, and whether the stream holds pictures or numbers."""

    reader: Reader
    holds: Holds = None


def describe_layout(layout: np.dtype) -> str:
    parts = [describe_layout(layout[name]) for name in layout.names or ()]
    return " and ".join(parts) or f"{layout.base} {list(layout.shape)}"


class Column(Protocol):
    """One value for each item of a catalog. A NumPy array is one."""

    def __getitem__(self, items: Ints, /) -> np.ndarray | list[Any]: ...


class StoredIndex(NamedTuple):
    """A file's index, and the state of the file that it describes."""

    stamp: str
    fingerprint: str
    index: FileIndex  # type: ignore[assignment]  # hides tuple.index

    def pack(self) -> bytes:
        packed = orjson.dumps([self.stamp, self.fingerprint, *self.index], option=orjson.OPT_SERIALIZE_NUMPY)
        return bytes(memoryview(packed))  # orjson's own result holds 4 kB of memory, however short it is

    @staticmethod
    def unpack(packed: bytes) -> "StoredIndex":
        stamp, fingerprint, *index = orjson.loads(packed)
        return StoredIndex(stamp, fingerprint, FileIndex(*index))


class PackedIndex(NamedTuple):
    """Stands in for a `StoredIndex` while a dataset is loaded, in much less memory. Each use unpacks it anew."""

    fingerprint: str
    packed: bytes

    @property
    def index(self) -> FileIndex:  # type: ignore[override]  # hides tuple.index
        return FileIndex(*orjson.loads(self.packed)[2:])

    def pack(self) -> bytes:
        return self.packed


IndexedFile = StoredIndex | PackedIndex


def with_index(file: IndexedFile, index: FileIndex) -> IndexedFile:
    """Returns the same file with another index, and packed if it was."""
    if isinstance(file, StoredIndex):
        return file._replace(index=index)
    return file._replace(packed=StoredIndex.unpack(file.packed)._replace(index=index).pack())


class Stream(NamedTuple):
    """A further stream of a catalog's items, such as another camera."""

    files: "Catalog"  # each item's file and its part of that file, under the same item number
    holds: Holds
    in_step: np.ndarray  # whether an item's frames go with the stream's one for one, and not by the clock
    offsets: np.ndarray  # the stream's clock minus the main one's, in seconds, or in frames if they are in step

    @property
    def names(self) -> list[str]:
        return self.files.owner(0)[0].reader.stream_rules().column_names(self.files.stored(0).index)


# Cached, because joining takes a tenth of the time of a read from the cache.
_below = lru_cache(maxsize=4096)(Path.joinpath)


# The numbers in a catalog's table, which also has the column "paths". Each is an attribute of the catalog too.
ITEM_NUMBERS: dict[str, type] = {
    "file_numbers": np.int64,
    "labels": np.int64,
    "firsts": np.int64,
    "lengths": np.int64,
    "rates": np.float64,
    "irregular": np.uint8,
    "aspects": np.float64,
    "groups": np.int64,
}


@dataclass(frozen=True, eq=False)
class Catalog:
    """The usable items of one split, in columns."""

    # Arrow keeps each column in one buffer. Forked workers would end up copying a list, by counting references.
    root: AnyPath
    reader: Reader
    classes: list[str]  # their names, by class number
    table: "arrow.Table"  # has a row for each item
    indexes: "arrow.Table"  # has a row for each file, whose column "packed" holds its `StoredIndex`
    # The table's kept columns, each of which becomes a field of the batch. Index one with an array of items.
    columns: Mapping[str, Column] = field(default_factory=dict)
    # The columns of numbers that the batch has as float64, and not as float32.
    wide_columns: frozenset[str] = frozenset()
    streams: Mapping[str, Stream] = field(default_factory=dict)
    main_name: str | None = None  # a second name for the inputs, where the dataset names its cameras

    # These are views of the tables.
    file_numbers: Ints = field(init=False)  # each item's row in `indexes`, which the segments of a file share
    labels: Ints = field(init=False)  # each item's class number, or -1
    firsts: Ints = field(init=False)  # each item's first frame in its file
    lengths: Ints = field(init=False)  # each item's number of frames
    rates: np.ndarray = field(init=False)  # each item's frames a second, or 0
    irregular: np.ndarray = field(init=False)  # whether the item's frames are unevenly spaced in time
    aspects: np.ndarray = field(init=False)  # each item's width over its height, or 0 if its reader does not say
    groups: Ints = field(init=False)  # equal for items from one source. It is 0 in the training split of a run.
    _paths: "arrow.Array" = field(init=False, repr=False)
    _packed_indexes: "arrow.Array" = field(init=False, repr=False)
    _recent: dict[int, tuple[StoredIndex, np.ndarray, int]] = field(init=False, repr=False)

    RECENT_BYTES: ClassVar[int] = 2**23  # of packed indexes; two hours of unevenly spaced frames take about 2**22
    RECENT_FILES: ClassVar[int] = 32

    def __post_init__(self) -> None:
        from pipeline.common import arrow

        views = {name: arrow.to_numpy(self.table[name], dtype) for name, dtype in ITEM_NUMBERS.items()}
        views["irregular"] = views["irregular"].view(bool)  # Arrow's own booleans are bits, which NumPy cannot view
        vars(self).update(views, _paths=self.table["paths"], _packed_indexes=self.indexes["packed"], _recent={})

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the views out, which a pickle would turn into copies."""
        return {part.name: getattr(self, part.name) for part in fields(self) if part.init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.lengths)

    def with_values(self, **numbers: np.ndarray) -> Self:
        """Returns a catalog whose table has other values in these columns, such as `lengths`."""
        from pipeline.common import arrow

        changed = {name: arrow.from_numpy(np.asarray(values, ITEM_NUMBERS[name])) for name, values in numbers.items()}
        columns = dict(zip(self.table.column_names, self.table.columns))
        return replace(self, table=arrow.table_of(columns | changed))

    def path(self, item: int) -> str:
        """Returns an item's path under `data.root`."""
        return os.fsdecode(self._paths[item].as_py())

    def location_of(self, item: int) -> AnyPath:
        """Returns the full path of an item's file."""
        return _below(self.root, self.path(item)) if isinstance(self.root, Path) else self.root / self.path(item)

    def stream(self, name: str) -> "Catalog":
        """Returns the catalog of one stream's files."""
        return self if name == MAIN else self.streams[name].files

    def owner(self, item: int) -> tuple["Catalog", int]:
        """Returns the catalog whose root and reader serve an item, and its number there. In a mix, that is a member."""
        return self, item

    def parts(self) -> Mapping[str, range]:
        """Returns the range of items of each dataset in a mix. For any other catalog it is empty."""
        return {}

    def stored(self, item: int) -> StoredIndex:
        return self._unpacked(item)[0]

    def layout(self, item: int) -> np.dtype:
        return self.reader.layout(self.stored(item).index)

    def times(self, item: int) -> np.ndarray:
        """Returns the time of each of an irregular item's frames."""
        return self._unpacked(item)[1][self.firsts[item] :][: self.lengths[item]]

    def _unpacked(self, item: int) -> tuple[StoredIndex, np.ndarray, int]:
        """Returns the file's index, times and packed size. Each read asks several times, so a few are cached."""
        file_number = int(self.file_numbers[item])
        if unpacked := self._recent.get(file_number):
            return unpacked
        packed = self._packed_indexes[file_number].as_py()
        stored = StoredIndex.unpack(packed)
        times = np.array(stored.index.times or (), np.float64)
        times.flags.writeable = False
        unpacked = stored, times, len(packed)
        held = [size for *_, size in list(self._recent.values())]
        if sum(held) > self.RECENT_BYTES or len(held) >= self.RECENT_FILES:
            self._recent.clear()
        self._recent[file_number] = unpacked
        return unpacked

    def mode_of_copies(self, folder: Path) -> int:
        """Returns the most open permissions that a file in `folder` may have if it shows these items' frames.

        It checks a sample of the items.
        """
        sample = map(self.owner, range(0, len(self), len(self) // 100 + 1))
        sources = (file_on_disk(catalog.location_of(item)) for catalog, item in sample)
        return reduce(and_, (mode_of_copy(source, folder) for source in sources), ANYONE)
