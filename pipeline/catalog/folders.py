"""Reads classes and splits from a folder's layout, and finds the files that annotations name."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from pathlib import Path

from pipeline.catalog.reading import reading
from pipeline.catalog.splitting import SPLITS, split_in_name
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import find_files, suffix_of
from pipeline.video.kinds import SUFFIXES as VIDEO_SUFFIXES

log = logging.getLogger(__name__)
Candidates = Callable[[AnyPath], list[str]]  # a reader's `find`


def read_folders(root: AnyPath, suffixes: Collection[str], candidates: Candidates | None = None) -> list[Entry]:
    """Lists the items of a `[split/][class/]item` layout. Folders below the class folder mean nothing."""
    paths = FileFinder(root, suffixes, candidates).paths
    split_of = _splits_of({path.partition("/")[0] for path in paths}, all(path.count("/") > 1 for path in paths))
    tops = {path: split_of[path.partition("/")[0]] for path in paths}
    in_train = [path for path in paths if tops[path] == "train"]
    # In bus/, car/ and train/, that last one is a class.
    nested = any(path.count("/") > 1 for path in in_train)
    kinds = set(tops.values())
    has_splits = nested or ("train" in kinds and kinds != {"train", None})
    entries, outside = [], []
    for path in paths:
        split = tops[path] if has_splits else None
        if split or not has_splits:
            folders = path.split("/")[1 if split else 0 : -1]
            entries.append(Entry(path, _class_name(folders[0]) if folders else None, split))
        else:
            outside.append(path)
    if outside:
        reason = "outside train/, val/ and test/"
        log.warning(f"{len(outside):,} files {reason} are not used, such as {printable(outside[0])}.")
        for path in outside:
            reading().leave_out(path, reason)
    return entries


def _splits_of(tops: set[str], all_hold_folders: bool) -> dict[str, str | None]:
    """Maps top folders to splits. Names such as train_set count only where they would otherwise be classes."""
    exact = {top: SPLITS.get(top.lower()) for top in tops}
    within = {top: split_in_name(top) for top in tops}
    all_are_splits = all_hold_folders and all(within.values()) and {"train"} < set(within.values())
    return within if all_are_splits and "train" not in exact.values() else exact


@cache
def _class_name(folder: str) -> str:
    return unicodedata.normalize("NFC", printable(folder))


class FileFinder:
    """Finds a listed item whose real name has another letter case, Unicode form or suffix, and never leaves the root.

    `candidates` lists the items under a root, where they are not simply the files with these suffixes.
    """

    def __init__(self, root: AnyPath, suffixes: Collection[str], candidates: Candidates | None = None) -> None:
        self.root = root
        self.suffixes = suffixes
        self.candidates = candidates
        # A table of videos also works for their features and frames. ELAN lists its .eaf, named after the video.
        self.listed_suffixes = {*suffixes, *VIDEO_SUFFIXES, ".eaf"}

    def relative(self, text: str, where: str, folder: str = "") -> str:
        """Makes a cell's path relative to the root. The cell is absolute, or relative to `folder` of the root."""
        if not text:
            raise UserError(f"{where}: the path is empty. Fill it in, or delete the row.")
        path = text.replace("\\", "/")
        if not isinstance(self.root, Path) and path.startswith(f"{self.root}/"):
            path, folder = path.removeprefix(f"{self.root}/"), ""
        is_elsewhere = re.match(r"[A-Za-z]:/|\w+://", path)
        path = posixpath.normpath(posixpath.join(folder, os.path.expanduser(path)))
        if posixpath.isabs(path) and isinstance(self.root, Path):
            ways = [os.path.relpath(path, self.root), os.path.relpath(os.path.realpath(path), self.root.resolve())]
            path = next((way for way in ways if not _is_outside_root(way)), ways[0])
        if is_elsewhere or _is_outside_root(path):
            raise UserError(f'{where}: "{text}" is not under {self.root}. Paths are relative to data.root.')
        return path

    def find(self, *names: str, prefer: Sequence[str] = ()) -> str:
        """Finds the file for the first name that fits exactly one. A name without a folder may be in any folder.

        Of several copies, one in a folder named in `prefer` is taken. If no name fits, the first is returned, to be
        reported as missing.
        """
        for name in names:
            if _is_outside_root(name):
                raise UserError(f'The annotations name "{name}", which is not under {self.root}.')
            matches = self._matching_paths(name)
            if len(matches) > 1:
                matches = self._narrowed(matches, prefer)
            if len(matches) == 1:
                return matches[0]
            if matches:
                reading().namesakes[names[0]] = matches
        return names[0]

    def has(self, text: str, folder: str = "") -> bool:
        """Whether a cell of any kind names a file under the root."""
        try:
            return bool(self._matching_paths(self.relative(text, "", folder)))
        except (UserError, ValueError):  # the second for a null character
            return False

    def _matching_paths(self, name: str) -> list[str]:
        if self._exists(name):
            return [name]
        key = _fold(name)
        return self._files.get(key) or self._files.get(self._without_suffix(key), [])

    def _exists(self, name: str) -> bool:
        """Whether an item has exactly this path.

        On a disk, checking one file avoids listing the root. In a store, one listing avoids many requests.
        """
        if isinstance(self.root, Path) and suffix_of(name) in self.suffixes:
            return os.path.isfile(f"{self.root}/{name}")
        return name in self._files.get(_fold(name), ())

    def _narrowed(self, paths: list[str], prefer: Sequence[str]) -> list[str]:
        """Narrows down files with the same name. Links to one file count once, and broken links are dropped."""
        copies = paths
        if isinstance(self.root, Path):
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
        return stem if suffix in self.listed_suffixes else name

    @cached_property
    def paths(self) -> list[str]:
        """Every item under the root."""
        return self.candidates(self.root) if self.candidates else find_files(self.root, self.suffixes)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in self.paths:
            whole = _fold(path)
            stem = self._without_suffix(whole)
            for key in {whole, stem, stem.rpartition("/")[2]}:
                files[key].append(path)
        return files


def _is_outside_root(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
