"""What a folder's layout says about its files, and finding the files that annotations name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from pipeline.catalog.splitting import SPLITS
from pipeline.files import find_files
from pipeline.records import Entry


def read_folders(root: Path, suffixes: Collection[str]) -> list[Entry]:
    """`[split/][class/]file`. Folders below the class folder mean nothing."""
    paths = find_files(root, suffixes)
    has_splits = any(SPLITS.get(path.partition("/")[0].lower()) == "train" for path in paths)
    entries = []
    for path in paths:
        folders, split = path.split("/")[:-1], None
        if has_splits:
            split = SPLITS.get(folders[0].lower()) if folders else None
            folders = folders[1:] if split else []
        entries.append(Entry(path, unicodedata.normalize("NFC", folders[0]) if folders else None, split))
    return entries


class FileFinder:
    """Finds a listed file whose name on disk has another letter case, Unicode form or suffix."""

    def __init__(self, root: Path, suffixes: Collection[str]) -> None:
        self.root, self.suffixes = root, suffixes

    def find(self, *names: str) -> str:
        """The first of these that names exactly one file. One without a folder may be in any folder.

        If none does, the first is returned, to be reported as missing.
        """
        for name in names:
            if os.path.isfile(f"{self.root}/{name}"):
                return name
            key = _fold(name)
            found = self._files.get(key) or self._files.get(self._without_suffix(key), [])
            if len(found) == 1:
                return found[0]
        return names[0]

    def _without_suffix(self, name: str) -> str:
        stem, suffix = os.path.splitext(name)
        return stem if suffix in self.suffixes else name

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in find_files(self.root, self.suffixes):
            whole = _fold(path)
            stem = self._without_suffix(whole)
            for key in {whole, stem, stem.rpartition("/")[2]}:
                files[key].append(path)
        return files


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
