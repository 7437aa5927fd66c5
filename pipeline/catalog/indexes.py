"""Indexes each file once, and keeps the result outside the dataset.

Every job appends to a file of its own and reads everyone's. So nothing is locked, and an interruption loses
nothing. A line holds for as long as its file's stamp is unchanged.

After a header, a line is `[path, stamp, fingerprint, the index or why the file is unusable, checksum]`.
"""

import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

import orjson
import xxhash

from pipeline.common.access import private_folder
from pipeline.common.files import json_line
from pipeline.common.full_disk import writing
from pipeline.common.processes import Watchdog, garbage_collector, parallel_map
from pipeline.common.transient import transient_errors
from pipeline.errors import BadFile
from pipeline.records import FileIndex, IndexedFile, PackedIndex, Reader, StoredIndex
from pipeline.seeding import derive
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import LFS_POINTER, is_lfs_pointer

FORMAT = 2  # it is part of the folder's name, so files with an index of another format are indexed again
CHECKSUM_BYTES = len(b',"0123456789abcdef"]\n')
NOT_YET = "not indexed yet"
NUMPY = orjson.OPT_SERIALIZE_NUMPY
LARGEST_PACKED = 4096  # bytes. A larger index is slow to unpack, and its long recording is often cut into many items.
Verdict = IndexedFile | str  # the index, or why the file is unusable


def index_files(
    root: AnyPath, paths: Collection[str], reader: Reader, store: Path, *, workers: int | None, timeout: float
) -> dict[str, Verdict]:
    """Returns each file's index, or why it is unusable. `paths` names a file once for each of its segments."""
    if isinstance(root, StoredPath) and (verifying := root.store.verifying()):
        root = StoredPath(verifying, root.key)
    folder = store / f"{derive(FORMAT, str(root.resolve()), reader.index_key()):016x}"
    verdicts: dict[str, Verdict] = dict.fromkeys(paths, NOT_YET)  # so that the keys are the caller's own strings
    repeated = {path for path, count in Counter(paths).items() if count > 1}
    stamps: dict[str, str] = {}
    watchdog = Watchdog(timeout, "data.timeout")

    def stamp_all() -> None:
        for path in verdicts:
            location = root / path if isinstance(root, StoredPath) else f"{root}/{path}"  # a `Path` is slow to make
            watchdog.reading(location)
            try:
                path.encode()
                stamps[path] = reader.stamp(location)
            except BadFile as error:
                verdicts[path] = error.reason
            except ValueError:
                verdicts[path] = "its name is not UTF-8 text"

    def note(path: str, fingerprint: str, result: FileIndex | str) -> None:
        if isinstance(result, str):
            verdicts[path] = result
        else:
            stored = StoredIndex(stamps[path], fingerprint, result)
            verdicts[path] = stored if path in repeated else _packed_if_small(stored)

    watchdog.run(stamp_all)
    with transient_errors(folder):
        for path, fingerprint, result in _stored_results(folder, stamps):
            note(path, fingerprint, result)

    if unknown := [path for path in stamps if verdicts[path] is NOT_YET]:
        part = folder / f"{uuid.uuid4().hex}.jsonl"
        part.touch(private_folder(store, folder))
        with writing(part), open(part, "wb", buffering=0) as file, garbage_collector(on=True):
            file.write(json_line({"format": FORMAT, "root": ascii(str(root)), "reader": type(reader).__name__}))
            ahead = partial(_prefetch, root) if isinstance(root, StoredPath) and root.store.remote else None
            results = parallel_map(partial(_index_one, root, reader, timeout), unknown, "Indexing", workers, ahead)
            for (fingerprint, result), path in zip(results, unknown):
                note(path, fingerprint, result)
                if fingerprint:  # a file that could not even be read may do better next time
                    kept = result if isinstance(result, str) else tuple(result)
                    file.write(_with_checksum(orjson.dumps([path, stamps[path], fingerprint, kept], option=NUMPY)[:-1]))
    return verdicts


def _packed_if_small(stored: StoredIndex) -> IndexedFile:
    packed = stored.pack()
    return PackedIndex(stored.fingerprint, packed) if len(packed) <= LARGEST_PACKED else stored


def _with_checksum(start: bytes) -> bytes:
    """Ends an open JSON list with the checksum of all that comes before."""
    return b'%b,"%016x"]\n' % (start, xxhash.xxh3_64_intdigest(start))


def _stored_results(folder: Path, stamps: dict[str, str]) -> Iterator[tuple[str, str, FileIndex | str]]:
    """Yields the path, fingerprint and result of each line whose file is unchanged. A damaged line is skipped."""
    for line in _lines(folder):
        try:
            path, stamp, fingerprint, result, _ = orjson.loads(line)
            if stamps.get(path) == stamp and line == _with_checksum(line[:-CHECKSUM_BYTES]):
                yield path, fingerprint, result if isinstance(result, str) else FileIndex(*result)
        except (ValueError, TypeError):
            continue


def _lines(folder: Path) -> Iterator[bytes]:
    for part in sorted(folder.glob("*.jsonl")):
        with open(part, "rb") as file:
            file.readline()  # the header
            yield from file


def _prefetch(root: StoredPath, paths: Iterable[str]) -> None:
    root.store.expect((root / path, ()) for path in paths)


def _index_one(root: AnyPath, reader: Reader, timeout: float, path: str) -> tuple[str, FileIndex | str]:
    def index() -> tuple[str, FileIndex | str]:
        try:
            with transient_errors(root / path):
                fingerprint = reader.fingerprint(root / path)
        except OSError as error:
            return "", str(error.strerror)
        except BadFile as error:
            return "", error.reason
        try:
            with transient_errors(root / path):
                return fingerprint, reader.index(root / path)
        except BadFile as error:
            return fingerprint, LFS_POINTER if is_lfs_pointer(root / path) else error.reason

    return Watchdog(timeout, "data.timeout", path=root / path).run(index)
