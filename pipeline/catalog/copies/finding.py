"""Searches a loaded dataset for near copies."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.catalog.copies import search, signatures
from pipeline.common.access import private_folder
from pipeline.common.processes import parallel_map
from pipeline.records import Catalog


class DataFile(NamedTuple):
    """A file of a dataset, with the first item that is in it."""

    path: str
    fingerprint: str
    splits: str  # those of its items, joined by "+"
    catalog: Catalog
    item: int


class Copies(NamedTuple):
    """Two files that show the same footage, each with a time at which it shows the same moment."""

    one: DataFile
    other: DataFile
    seconds: float = 0
    other_seconds: float = 0


def video_files(catalogs: Mapping[str, Catalog]) -> list[DataFile]:
    """Returns the video files of these splits, sorted by their paths."""
    files: dict[str, DataFile] = {}
    for split, catalog in catalogs.items():
        firsts = {catalog.path(item): item for item in reversed(range(len(catalog)))}
        for path, item in firsts.items():
            if path in files:
                files[path] = files[path]._replace(splits=f"{files[path].splits}+{split}")
            elif signatures.has_signature(catalog, item):
                files[path] = DataFile(path, catalog.stored(item).fingerprint, split, catalog, item)
    return [files[path] for path in sorted(files)]


def find_copies(files: list[DataFile], index_folder: Path, workers: int | None) -> list[Copies]:
    """Returns the pairs of files that have the same bytes, or are near copies."""
    by_content = defaultdict(list)
    for file in files:
        by_content[file.fingerprint].append(file)
    pairs = [Copies(*pair) for same in by_content.values() for pair in pairwise(same)]
    distinct = [same[0] for same in by_content.values()]
    if len(distinct) < 2:
        return pairs
    folder = index_folder / signatures.FOLDER
    mode = private_folder(index_folder, folder) & distinct[0].catalog.mode_of_copies(folder)
    keys = list(parallel_map(partial(_keys, distinct, folder, mode), range(len(distinct)), "Finding copies", workers))
    signature = lru_cache(64)(partial(_signature, distinct, folder, mode))
    for one, other, moment, other_moment in search.candidates(keys):
        if search.is_copy(signature(one), signature(other), moment, other_moment):
            pairs.append(
                Copies(distinct[one], distinct[other], moment / signatures.RATE, other_moment / signatures.RATE)
            )
    return sorted(pairs, key=lambda pair: (pair.one.splits == pair.other.splits, pair.one.path, pair.other.path))


def _signature(files: list[DataFile], folder: Path, mode: int, number: int) -> np.ndarray:
    return signatures.signature(files[number].catalog, files[number].item, folder, mode)


def _keys(files: list[DataFile], folder: Path, mode: int, number: int) -> np.ndarray:
    return search.keys_of(_signature(files, folder, mode, number))
