"""What a folder's layout says about its files, and finding the files that annotations name."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from pathlib import Path

from pipeline.catalog.splitting import SPLITS
from pipeline.files import find_files, printable
from pipeline.records import Entry

log = logging.getLogger(__name__)


def read_folders(root: Path, suffixes: Collection[str]) -> list[Entry]:
    """`[split/][class/]file`. Folders below the class folder mean nothing."""
    paths = find_files(root, suffixes)
    tops = {path: SPLITS.get(path.partition("/")[0].lower()) for path in paths}
    in_train = [path for path in paths if tops[path] == "train"]
    # In bus/, car/ and train/, that last one is a class.
    nested, kinds = any(path.count("/") > 1 for path in in_train), set(tops.values())
    has_splits = nested or ("train" in kinds and kinds != {"train", None})
    entries = []
    for path in paths:
        if (split := tops[path] if has_splits else None) or not has_splits:
            folders = path.split("/")[1 if split else 0 : -1]
            entries.append(Entry(path, _class_name(folders[0]) if folders else None, split))
    if has_splits and (outside := [path for path in paths if not tops[path]]):
        log.warning(
            f"{len(outside):,} files outside train/, val/ and test/ are not used, such as {printable(outside[0])}."
        )
    return entries


@cache
def _class_name(folder: str) -> str:
    return unicodedata.normalize("NFC", printable(folder))


class FileFinder:
    """Finds a listed file whose name on disk has another letter case, Unicode form or suffix."""

    def __init__(self, root: Path, suffixes: Collection[str]) -> None:
        self.root, self.suffixes = root, suffixes

    def find(self, *names: str, prefer: Sequence[str] = ()) -> str:
        """The first of these that names exactly one file. One without a folder may be in any folder.

        Of several copies, one in a folder named in `prefer` is taken. If no name fits, the first is returned, to be
        reported as missing.
        """
        for name in names:
            if os.path.isfile(f"{self.root}/{name}"):
                return name
            key = _fold(name)
            found = self._files.get(key) or self._files.get(self._without_suffix(key), [])
            if len(found) > 1:
                found = self._narrowed(found, prefer)
            if len(found) == 1:
                return found[0]
        return names[0]

    def _narrowed(self, paths: list[str], prefer: Sequence[str]) -> list[str]:
        """A link is not a second copy, and a broken one is none at all."""
        by_target: dict[str, str] = {}
        for path in sorted(paths, key=lambda path: os.path.islink(f"{self.root}/{path}")):
            if os.path.exists(f"{self.root}/{path}"):
                by_target.setdefault(os.path.realpath(f"{self.root}/{path}"), path)
        copies = list(by_target.values())
        for folder in prefer:
            copies = [path for path in copies if f"/{folder}" in "/" + os.path.dirname(path).lower()] or copies
        return copies

    def _without_suffix(self, name: str) -> str:
        stem, suffix = os.path.splitext(name)
        return stem if suffix in self.suffixes else name

    @cached_property
    def paths(self) -> list[str]:
        """Every file under the root that has one of the suffixes."""
        return find_files(self.root, self.suffixes)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in self.paths:
            whole = _fold(path)
            stem = self._without_suffix(whole)
            for key in {whole, stem, stem.rpartition("/")[2]}:
                files[key].append(path)
        return files


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
