"""Indexes each file once, and keeps the result outside the dataset.

Every job appends to a file of its own and reads everyone's. So nothing is locked, and an interruption loses
nothing. A line holds for as long as its file's stamp is unchanged.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from pipeline.digests import file_fingerprint
from pipeline.errors import BadFile
from pipeline.files import file_stamp, json_line
from pipeline.processes import Watchdog, parallel_map
from pipeline.records import FileIndex, Reader, StoredIndex
from pipeline.seeding import derive

FORMAT = 1
Verdict = StoredIndex | str  # the index, or why the file is unusable


def index_files(
    root: Path, paths: Iterable[str], reader: Reader, store: Path, *, workers: int | None, timeout: float
) -> dict[str, Verdict]:
    folder = store / f"{derive(FORMAT, str(root.resolve()), reader.index_key()):016x}"
    verdicts: dict[str, Verdict] = {}
    stamps: dict[str, str] = {}
    watchdog = Watchdog(timeout, "data.timeout")

    def stamp_all() -> None:
        for path in dict.fromkeys(paths):
            watchdog.reading(location := f"{root}/{path}")
            try:
                path.encode()
                stamps[path] = file_stamp(location)
            except BadFile as error:
                verdicts[path] = error.reason
            except ValueError:
                verdicts[path] = "its name is not UTF-8 text"

    watchdog.run(stamp_all)
    for path, stamp, fingerprint, found in _stored_lines(folder):
        if stamps.get(path) == stamp:
            verdicts[path] = found if isinstance(found, str) else StoredIndex(stamp, fingerprint, FileIndex(*found))

    if unknown := [path for path in stamps if path not in verdicts]:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"{uuid.uuid4().hex}.jsonl", "wb", buffering=0) as file:
            file.write(json_line({"format": FORMAT, "root": ascii(str(root)), "reader": reader.index_key()}))
            results = parallel_map(partial(_index_one, root, reader, timeout), unknown, "Indexing", workers)
            for (fingerprint, found), path in zip(results, unknown):
                verdicts[path] = found if isinstance(found, str) else StoredIndex(stamps[path], fingerprint, found)
                if fingerprint:  # a file that could not even be read may do better next time
                    kept = found if isinstance(found, str) else tuple(found)
                    file.write(json_line([path, stamps[path], fingerprint, kept]))
    return verdicts


def _stored_lines(folder: Path) -> Iterator[list]:
    for part in sorted(folder.glob("*.jsonl")):
        with open(part, "rb") as file:
            for line in file:
                with suppress(orjson.JSONDecodeError):  # a torn line only means indexing that file again
                    if isinstance(record := orjson.loads(line), list) and len(record) == 4:
                        yield record


def _index_one(root: Path, reader: Reader, timeout: float, path: str) -> tuple[str, FileIndex | str]:
    def index() -> tuple[str, FileIndex | str]:
        try:
            fingerprint = file_fingerprint(root / path)
        except OSError as error:
            return "", str(error.strerror)
        try:
            return fingerprint, reader.index(root / path)
        except BadFile as error:
            return fingerprint, error.reason

    watchdog = Watchdog(timeout, "data.timeout")
    watchdog.reading(str(root / path))
    return watchdog.run(index)
