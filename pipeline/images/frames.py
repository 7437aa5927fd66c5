"""A folder of numbered images as one video."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

import xxhash
from pydantic import PositiveFloat

from pipeline.common.transient import raise_if_transient, transient_errors
from pipeline.errors import BadFile
from pipeline.images.pictures import ImageReader, decode
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath, Stat, StoredPath, Want, changed
from pipeline.storage.folders import (
    each_file,
    file_fingerprint,
    file_stat,
    joined_fingerprint,
    short_fingerprint,
    suffix_of,
)

LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
FLOW = re.compile(r"(.*flow.*|[xyuv]_?)#.*")
PLACEHOLDER = re.compile(r"\{[^}]*\}|%\d*d")  # MMAction2 writes img_{:05}.jpg, and FFmpeg img_%05d.jpg


class FrameReader(ImageReader):
    """Reads a folder of numbered pictures as the frames of a video."""

    pattern: str | None = None  # a pattern for the frames' names. None takes the folder's only numbered series.
    fps: PositiveFloat = 30

    def find(self, root: AnyPath) -> list[str]:
        parts = (path.rpartition("/") for path in each_file(root))
        return sorted({folder for folder, _, name in parts if folder and self._may_be_frame(name)})

    def stamp(self, path: AnyPath | str) -> str:
        path = Path(path) if isinstance(path, str) else path
        return f"{_folder_stamp(path)}|{xxhash.xxh3_64_hexdigest(ascii(self._frames(path)).encode())}"

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        """Checks only the folder's own stamp. `read` then checks each frame that it reads."""
        return stamp.startswith(f"{_folder_stamp(path)}|")

    def fingerprint(self, path: AnyPath) -> str:
        frames = self._frames(path)
        if isinstance(path, StoredPath):
            path.store.expect((path / name, ()) for name in frames)
        fingerprints = [file_fingerprint(path / name) for name in frames]
        ends = [short_fingerprint(fingerprints[0]), short_fingerprint(fingerprints[-1])]
        return joined_fingerprint(ascii([ends, [stat.size for stat in frames.values()]]), fingerprints)

    def index(self, path: AnyPath) -> FileIndex:
        frames = self._frames(path)
        names = list(frames)
        try:
            details = super().index(path / names[0]).details
        except BadFile as error:
            raise BadFile(path, f"{names[0]}: {error.reason}") from None
        details |= _packed(names) | {"sizes": [stat.size for stat in frames.values()]}
        return FileIndex(len(names), details | {"written": max(_modified_ns(path / name) for name in names)}, self.fps)

    def wants(self, path: StoredPath, index: FileIndex, frames: Ints) -> Iterable[Want]:
        return [(path / _name(index, frame), ()) for frame in frames.tolist()]

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        """Reads these frames. A frame whose size differs from the first frame's is resized to match, as in a video."""
        shape = self.layout(index).shape
        data = []
        for frame in frames.tolist():
            file = path / _name(index, frame)
            try:
                with transient_errors(file):
                    content = file.read_bytes()
                    written = _modified_ns(file)
            except OSError:
                raise changed(file) from None
            if len(content) != index.details["sizes"][frame] or written > index.details["written"]:
                raise changed(file)
            data.append(decode(file, content, shape, self.bit_depth))
        return Frames(data, frames)

    def picture_file(self, path: AnyPath, index: FileIndex, frame: int) -> AnyPath:
        return path / _name(index, frame)

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return {"seconds": index.length / index.rate, "frames": index.length, **super().facts(index)}

    def _may_be_frame(self, name: str) -> bool:
        if suffix_of(name) not in self.suffixes:
            return False
        if self.pattern:
            return fnmatchcase(name.lower(), PLACEHOLDER.sub("[0-9]*", self.pattern).lower())
        return bool(re.search(r"\d", name))

    def _frames(self, path: AnyPath) -> dict[str, Stat]:
        """Lists the folder's frames in the order of their numbers: 9.jpg comes before 10.jpg."""
        try:
            names = [name for name in each_file(path) if "/" not in name and self._may_be_frame(name)]
            if not names:
                wanted = f"images called like {self.pattern}" if self.pattern else "numbered images"
                raise BadFile(path, f"no {wanted} in it" if path.exists() else "missing")
            names = names if self.pattern else _one_series(path, names)
            return {name: file_stat(path / name) for name in sorted(names, key=_numeric_order)}
        except OSError as error:
            raise_if_transient(path, error)
            raise BadFile(path, "missing" if isinstance(error, FileNotFoundError) else str(error.strerror)) from None


def _modified_ns(file: AnyPath) -> int:
    """Returns a frame's modification time, or 0 in a store, which notices changes by itself as it reads."""
    return file.stat().st_mtime_ns if isinstance(file, Path) else 0


def _folder_stamp(path: AnyPath) -> str:
    """Returns a text that changes when a frame is added or removed.

    It is "" in a store, which notices changes by itself as it reads.
    """
    if isinstance(path, StoredPath):
        return ""
    try:
        return str(os.stat(path).st_ctime_ns)
    except OSError as error:
        raise_if_transient(path, error)
        raise BadFile(path, "missing") from None


def _one_series(path: AnyPath, names: list[str]) -> list[str]:
    """Returns the names in the folder's one series of frames, ignoring any optical flow beside it.

    If there are several other series, it raises, because only the user can choose between them.
    """
    series = defaultdict(list)
    for name in names:
        series[LAST_NUMBER.sub("#", name.lower())].append(name)  # IMG_0012.jpg is of the series img_#.jpg
    kinds = [kind for kind in series if not FLOW.fullmatch(kind)] or list(series)
    if len(kinds) > 1:
        one, other = sorted(min(series[kind]) for kind in kinds)[:2]
        raise BadFile(path, f"{one} and {other} are of two series. Choose with data.pattern, such as 'img_*' or '*'")
    return series[kinds[0]]


def _numeric_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _packed(names: list[str]) -> dict[str, object]:
    """Returns the frames' names for the index.

    A large dataset has millions of frames, so names that simply count up are stored as a rule.
    """
    if number := LAST_NUMBER.search(names[0]):
        before, after = names[0][: number.start()], names[0][number.end() :]
        digits = len(number[0])
        first = int(number[0])
        if first < 2**53 and all(name == f"{before}{first + at:0{digits}}{after}" for at, name in enumerate(names)):
            return {"rule": [before, first, digits, after]}
    return {"names": names}


def _name(index: FileIndex, frame: int) -> str:
    if "names" in index.details:
        return index.details["names"][frame]
    before, first, digits, after = index.details["rule"]
    return f"{before}{first + frame:0{digits}}{after}"
