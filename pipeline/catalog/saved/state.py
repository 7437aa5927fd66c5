"""The state of everything that a listing may have read, as one digest."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import orjson
import xxhash

from pipeline.common.files import PACKAGE
from pipeline.common.processes import Watchdog
from pipeline.video.reader import VideoReader

Stamp = tuple[str, int, int, int]  # a name, a size, and when the file's content and its inode last changed
AT_ONCE = 1000


class State(NamedTuple):
    digest: str
    newest: int  # when a file last changed, or was added to or removed from a folder, in nanoseconds


def state_of(paths: Sequence[Path], timeout: float, most: float = float("inf")) -> State | None:
    """Returns the state of these files and of all in these folders, even hidden ones. None if they exceed `most`."""
    watchdog = Watchdog(timeout, "data.timeout")

    def look() -> State | None:
        digest = xxhash.xxh3_128(_code())
        count = newest = 0
        for path in paths:
            for place, stamps in _stamps(str(path), ()) if path.is_dir() else [(str(path), [_stamp(path)])]:
                watchdog.reading(place)
                names, sizes, mtimes, ctimes = zip(*stamps) if stamps else [()] * 4
                digest.update(os.fsencode("\0".join([place, *names])) + orjson.dumps([sizes, mtimes, ctimes]))
                count += len(stamps)
                newest = max([newest, _stamp(Path(place))[3], *ctimes])
                if count > most:
                    return None
        return State(digest.hexdigest(), newest)

    return watchdog.run(look)


def _stamps(folder: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, list[Stamp]]]:
    """Yields each folder at least once, with some of its files."""
    real = os.path.realpath(folder)
    # A link back up the tree, or a closed folder such as lost+found.
    if real in ancestors or not os.access(folder, os.X_OK):
        return
    yield folder, []
    folders: list[os.DirEntry[str]] = []
    with os.scandir(folder) as entries:
        while some := list(islice(entries, AT_ONCE)):
            files: list[os.DirEntry[str]] = []
            for entry in some:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                (folders if is_folder else files).append(entry)
            yield folder, list(map(_stamp, files))
    for entry in folders:
        yield from _stamps(entry.path, (*ancestors, real))


def _stamp(file: os.DirEntry[str] | Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:  # such as a broken link
        return file.name, -1, 0, 0
    return file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _code() -> bytes:
    """Returns a digest of the code, since another release, FFmpeg or fork may read the same files differently."""
    code = b"".join(map(Path.read_bytes, sorted(PACKAGE.rglob("*.py"))))
    return xxhash.xxh3_128_digest(code + VideoReader().index_key().encode())
