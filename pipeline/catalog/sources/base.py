"""What `data=` selects. A source names a reader and lists entries, and `load_splits` does the rest for all of them:

1. List the entries, from tables or folders (`listing.py`).
2. Index their files, and leave out those that are unusable (`catalog/indexes.py`, `catalog/items.py`).
3. Give each item its split (`splitting.py`).
4. Make a catalog of each split. `Source.load` saves large ones for the next start (`catalog/saved/`).
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.diagnostics import about_overruns, about_passed_over, about_store, announce, doubt
from pipeline.catalog.indexes import Verdict, index_files
from pipeline.catalog.items import Item, make_catalog, usable_items
from pipeline.catalog.kept import kept_column, needs_float64
from pipeline.catalog.known import ORIGIN, Known, group_number
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.leaks import grouped_by_pattern
from pipeline.catalog.reading import knowing, new_reading, reading
from pipeline.catalog.saved.starts import load_once
from pipeline.catalog.sources.keys import SourceKeys, index_folder
from pipeline.catalog.sources.listing import (
    Tracked,
    file_finder,
    files_of_other_kinds,
    generated_folder,
    list_entries,
    open_root,
    read_class_file,
    table_reader,
    tracks_from_columns,
)
from pipeline.catalog.sources.splitting import about_given_splits, assign_splits, entries_to_index, related_groups
from pipeline.catalog.splits import TRAINED_ON, BadLimit, Splits, values_digest
from pipeline.catalog.streams.columns import Locate, UnderRoot
from pipeline.catalog.streams.placing import Excluded, about_streams, place_streams
from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.headerless import NO_HEADER
from pipeline.common.files import printable
from pipeline.common.processes import garbage_collector
from pipeline.errors import Diagnostic, UserError
from pipeline.records import Column, Entry, FileIndex, Reader, with_index
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import find_files
from pipeline.video.prepare import notes_on_copies
from pipeline.video.reader import VideoReader

log = logging.getLogger(__name__)
BESIDE = (".txt", ".pbtxt", ".csv", ".json")
KEYS_OUTSIDE_CATALOG = ("timeout", "fetch_mb", "index_workers", "save_catalog_from")
NAMESAKES = "several files or folders have that name"
AnySource = TypeVar("AnySource", bound="Source")


class Provenance(NamedTuple):
    """What is known of files that Clipline made from others, such as prepared copies and features."""

    origins: Mapping[str, str] = {}  # what each path was made from, so that a copy of a training item is recognised
    trained: Collection[str] = ()  # the paths that a model made from items that it was trained on


class Source(SourceKeys):
    """The base class of what `data=` selects. A subclass defines `reader`, and inherits folders, tables and splits."""

    flips_keep_labels: ClassVar[bool] = False  # whether a mirrored clip is known to keep its class, or to swap it
    generates_flippable: ClassVar[bool] = False  # whether that holds for the data that it generates
    groups_are_local: ClassVar[bool] = False  # whether another dataset means something else by a group's name
    reads_beside: ClassVar[str | None] = None  # a pattern for the names of other files that it reads beside its table

    def reader(self) -> Reader:
        """Returns the reader of the source's files."""
        raise NotImplementedError

    def load(
        self, splits: Collection[str] = ("train", "val"), *, classes: list[str] | None = None, strict: bool = True
    ) -> Splits:
        """Lists, indexes and splits the data. The split "all" is every item.

        `classes` fixes the numbering, for a trained model. Unless `strict`, too many bad files are no error.
        """
        load = partial(self.load_afresh, splits, classes, strict)
        paths = self.read_paths()
        if self.save_catalog_from is None or paths is None or not all(isinstance(path, Path) for path in paths):
            return load()
        keys = self.model_copy(update=dict.fromkeys(KEYS_OUTSIDE_CATALOG))
        settings = (keys, self.known_items.digest(), list(splits), classes, strict)
        home = index_folder(self) / "catalogs"
        on_disk = cast(list[Path], paths)
        return load_once(load, settings, on_disk, home, least=self.save_catalog_from, timeout=self.timeout)

    # The other methods are hooks, which have defaults. These are the steps of loading, in their order.

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """Returns the same data, with this kind of labels, and with these columns and streams as well."""
        served = (*self.streams, *labels.made_columns)
        kept = tuple(name for name in dict.fromkeys([*self.keep, *keep]) if name not in served)
        return self.model_copy(
            update={"labels": labels, "keep": kept, "stream_readers": self.stream_readers | dict(readers)}
        )

    def read_paths(self) -> list[AnyPath] | None:
        """Returns every file and folder that loading reads, or None if no catalog may be saved."""
        if self.root is None or self.rows or self.save_catalog_from is None:
            return None
        paths = [path for path in (self.annotations, self.classes, self.copies, self.root) if path]
        if self.reads_beside and isinstance(self.annotations, Path) and self.annotations.is_file():
            beside = [self.annotations.parent / name for name in find_files(self.annotations.parent, BESIDE)]
            paths += [path for path in beside if re.search(self.reads_beside, path.name, re.IGNORECASE)]
        return paths

    def load_afresh(self, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        """Loads the data without a saved catalog."""
        with loading(self, classes):
            return load_splits(self, self.folder(), self.reader(), splits, classes, strict)

    def folder(self) -> AnyPath:
        """Opens the folder that paths are relative to."""
        if self.root is None:
            return generated_folder(type(self).__name__.lower(), self.generate)
        reader = self.reader()
        return open_root(self, self.root, reader, reader.suffixes)

    def generate(self, folder: Path) -> None:
        """Writes the data to use when there is no `root`."""
        raise UserError("data.root is not set. Add data.root=/path/to/the/files.")

    def listing(self, root: AnyPath) -> Listing:
        """Lists the entries, and the classes if the dataset numbers them itself."""
        reader = self.reader()
        return list_entries(self, reader, file_finder(reader, root), partial(usable_indexes, self, root))

    def class_file(self) -> ClassFile | None:
        """Reads the file that names the classes, if there is one and `listing` has not applied it."""
        return read_class_file(self)

    def passed_over(self, root: AnyPath) -> list[str]:
        """Returns the files that `listing` skips because of their suffix, so that the user can be warned."""
        return files_of_other_kinds(self, root, self.reader())

    def index_files(self, root: AnyPath, reader: Reader, paths: Sequence[str]) -> dict[str, Verdict]:
        """Returns each file's index, or why it is unusable. `reader` is the source's own, or that of a stream."""
        return index_files(root, paths, reader, index_folder(self), workers=self.index_workers, timeout=self.timeout)

    def provenance(self, root: AnyPath, paths: Collection[str]) -> Provenance:
        """Says what these files were made from, if Clipline made them."""
        notes = notes_on_copies(root, paths) if isinstance(root, Path) else {}
        return Provenance({path: note["fingerprint"] for path, note in notes.items() if "fingerprint" in note})

    def cut_items(self, items: list[Item]) -> list[Item]:
        """Cuts items at places that no clip may cross."""
        return items

    def with_tracks(self, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate) -> Tracked:
        """Gives each entry a track for each of these streams, and says how each stream is read."""
        return tracks_from_columns(self, root, items, names, locate, VideoReader())

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        """Returns what else a user should know about the usable items before a run."""
        return []

    def fix_for(self, reason: str) -> str:
        """Returns advice on files that are unusable for this reason, if there is any. It ends in a space."""
        if reason.startswith(NAMESAKES):
            return "Set data.root to the folder that holds the right ones, or give their folders in the table. "
        if reason != "missing":
            return ""
        table = f"If another column names the files, set data.columns.path. {OWN_ROWS} " if self.annotations else ""
        return f"Paths are relative to data.root. {table}"

    def item_columns(self, items: list[Item], classes: list[str]) -> dict[str, Column]:
        """Makes the `columns` of a catalog of these items."""
        kept = {name: kept_column([item.entry.values[name] for item in items]) for name in self.keep}
        return kept | self.labels.columns(items, classes)

    # Runs and commands call the following hooks.

    def fixed(self) -> dict[str, Any]:
        """Returns the keys that change the batches but not the list of items. A resumed run must keep their values."""
        reader = self.reader()
        shown = {name for name, key in type(reader).model_fields.items() if key.repr}  # as in the cache's key
        return reader.model_dump(mode="json", include=shown) | ({"clocks": self.clocks} if self.streams else {})

    def readers(self) -> list[Reader]:
        """Lists the readers that could read a new file."""
        return [self.reader()]

    def typical_member(self) -> "Source":
        """Returns the source whose streams a new file should have. For a mix, that may be one of its members."""
        return self

    def feature_recipe(self) -> dict[str, Any] | None:
        """Returns how to make the features of a new video, if `clipline extract` wrote this data."""
        return None

    def shares(self) -> list[float] | None:
        """Returns the share of training for each of the catalog's `parts`, or None to go by their sizes."""
        return None


def with_known(source: AnySource, known: Known) -> AnySource:
    """Returns the same source, with what stored runs say about its items."""
    return source.model_copy(update={"known_items": known})


def read_annotations(source: Source, annotations: AnyPath, root: AnyPath) -> Listing:
    """Lists the entries of a table, or of a folder of tables."""
    finder = file_finder(source.reader(), root)
    return table_reader(source, finder, partial(usable_indexes, source, root)).read(annotations)


def usable_indexes(source: Source, root: AnyPath, paths: Collection[str]) -> dict[str, FileIndex]:
    """Indexes some files during the listing, and leaves out the unusable ones. Loading reuses these indexes."""
    verdicts = source.index_files(root, source.reader(), list(paths))
    return {path: verdict.index for path, verdict in verdicts.items() if not isinstance(verdict, str)}


def index_entries(
    source: Source, root: AnyPath, reader: Reader, entries: Sequence[Entry]
) -> tuple[dict[str, Verdict], Collection[str]]:
    """Returns each file's index or why it is unusable, and the paths that `Provenance.trained` names."""
    verdicts = source.index_files(root, reader, [entry.path for entry in entries])
    origins, trained = source.provenance(root, verdicts.keys())
    for path, origin in origins.items():
        if not isinstance(stored := verdicts[path], str):
            index = stored.index
            verdicts[path] = with_index(stored, index._replace(details=index.details | {ORIGIN: origin}))
    for name, paths in reading().namesakes.items():
        if isinstance(verdicts.get(name), str):
            verdicts[name] = f"{NAMESAKES}: {' and '.join(paths[:2])}"
    return verdicts, trained


def with_streams(
    source: Source, root: AnyPath, items: list[Item], only: Collection[str] | None = None, locate: Locate | None = None
) -> tuple[list[Item], Excluded]:
    """Opens the items' further streams: those that fields ask for, and all the others or `only` some."""
    if not items:
        return [], []
    names = [*(name for name in source.streams if only is None or name in only), *source.stream_readers]
    items, kinds = source.with_tracks(root, items, dict.fromkeys(names), locate or UnderRoot(root))
    return place_streams(items, kinds, partial(source.index_files, root))


@contextmanager
def loading(source: Source, classes: list[str] | None) -> Iterator[None]:
    """Starts the record of one listing, and makes the source's known items available through `known()`."""
    has_classes = bool(classes) or source.labels.trained
    # The garbage collector would take a third of the time to reopen a large dataset.
    with (
        garbage_collector(on=False),
        new_reading(source.time_unit, has_classes=has_classes),
        knowing(source.known_items),
    ):
        yield


def load_splits(
    source: Source, root: AnyPath, reader: Reader, splits: Collection[str], classes: list[str] | None, strict: bool
) -> Splits:
    """Lists, indexes and splits the data under the root. Call it within `loading`."""
    entries, own_classes = source.labels.adopt(source.listing(root), source.class_file())
    passed_over = source.passed_over(root)
    diagnostics = about_passed_over(passed_over, entries)
    if not entries:
        what = f"{source.annotations} lists no files" if source.annotations else f"data.root: {root} has no files"
        ways_on = (
            [NO_HEADER, OWN_ROWS]
            if source.annotations and not source.rows
            else [diagnostic.text for diagnostic in diagnostics]
        )
        raise UserError(" ".join([f"{what} ending in {' '.join(reader.suffixes)}.", *ways_on]))
    classes = classes or own_classes
    if source.group_pattern:
        entries = grouped_by_pattern(entries, source.group_pattern)
    wide = frozenset(name for name in source.keep if needs_float64([entry.values[name] for entry in entries]))
    own_splits = {entry.split or "train" for entry in entries}
    row_count = len(entries)
    leaks = about_given_splits(source, entries, splits)
    if strict:
        announce(leaks)  # before the files are indexed, which may take long
    entries = entries_to_index(source, entries, splits, own_splits)

    verdicts, trained_paths = index_entries(source, root, reader, entries)
    items, excluded = usable_items(entries, verdicts, reader, source.labels.lacks)
    items, without_streams = with_streams(source, root, source.cut_items(source.labels.cut(items)))
    excluded += without_streams
    overruns, about_them = about_overruns(entries, verdicts, source.time_unit)
    del verdicts  # the items have what is still needed
    diagnostics += about_them + source.diagnose(root, items) + about_streams(items)
    diagnostics += about_store(root, padded_tars=source.padded_tars) if isinstance(root, StoredPath) else []
    has_val = "val" in own_splits
    digest_of = partial(_values_digest, source, classes)
    sides, about_sides = assign_splits(
        source, items, splits, has_val=has_val, trained_paths=trained_paths, digest_of=digest_of
    )
    asked = _asked(splits, has_val)
    excluded = [(entry, reason) for entry, reason in excluded if (entry.split or "train") in asked]
    unscored = {id(item.entry) for item, side in zip(items, sides) if side == TRAINED_ON}
    judged = [entry for entry in entries if id(entry) not in unscored]
    unusable, about_excluded = _judge_splits(source, judged, excluded, splits)
    diagnostics += about_excluded + about_sides
    if strict:
        if account := reading().describe():
            log.info(account)
        announce(diagnostics)

    catalogs = {}
    for split in splits:
        members = [item for item, side in zip(items, sides) if split in (side, "all") and side != TRAINED_ON]
        if members:
            catalog = make_catalog(root, reader, classes, members, source.item_columns(members, classes))
            if split != "train" or len(splits) == 1:  # only a split that is scored needs them
                catalog = catalog.with_values(
                    groups=related_groups(source, members, str(root), source.groups_are_local)
                )
            catalogs[split] = replace(catalog, wide_columns=wide)
    named = (
        []
        if source.groups_are_local
        else [(item.entry.group, side) for item, side in zip(items, sides) if item.entry.group is not None]
    )
    trained_groups = {group for group, side in named if side == "train"}
    automatic = {"val"} if source.val_fraction and "train" in own_splits else set()
    return Splits(
        catalogs,
        classes,
        excluded,
        has_own_val=has_val,
        passed_over=len(passed_over),
        overruns=overruns,
        diagnostics=leaks + diagnostics,
        listed=[name for name in ("train", "val", "test") if name in own_splits | automatic],
        reading=reading(),
        row_count=row_count,
        bad_limit=BadLimit(source.max_bad_fraction, unusable),
        held_groups={group: side for group, side in named if side in ("val", "test")},
        trained_groups=np.array(sorted(map(group_number, filter(None, trained_groups))), np.uint64),
    )


def _values_digest(source: Source, classes: list[str], item: Item) -> str:
    return values_digest(source.item_columns([item], classes), 0)


def _asked(splits: Collection[str], has_val: bool) -> set[str]:
    """Returns the data's own splits from which the requested splits take their items."""
    if "all" in splits:
        return {"train", "val", "test"}
    return {*splits, *(["train"] if "val" in splits and not has_val else [])}


def _judge_splits(
    source: Source, entries: Sequence[Entry], excluded: Excluded, splits: Collection[str]
) -> tuple[dict[str, float], list[Diagnostic]]:
    """Returns the share of each split that is unusable, and a diagnostic on each that has any such items."""
    sizes = Counter(entry.split or "train" for entry in entries)
    shares = {"all": len(excluded) / max(len(entries), 1)}
    diagnostics = []
    for split, size in sizes.items():
        if unusable := [(entry, reason) for entry, reason in excluded if (entry.split or "train") == split]:
            shares[split] = len(unusable) / size
            diagnostic = about_unusable(source, unusable, size, f"{split} items" if len(sizes) > 1 else "items")
            can_wait = split == "test" and "train" in splits and "train" in sizes  # training does not need it
            diagnostics.append(diagnostic._replace(level=logging.WARNING) if can_wait else diagnostic)
    return shares, diagnostics


def about_unusable(source: Source, excluded: Excluded, total: int, what: str = "items") -> Diagnostic:
    """Sums up the bad files. If they are too many, the diagnostic stops the command."""
    entry, reason = excluded[0]
    share = len(excluded) / total
    example = f"{printable(entry.path)}: {reason}"
    summary = f"{len(excluded):,} of {total:,} {what} ({share:.0%}) are unusable, such as {example}."
    fix = f"{source.fix_for(reason)}`clipline check` lists them."
    if share >= 1:
        return Diagnostic(f"{summary}\n{fix}", logging.ERROR)
    if share > source.max_bad_fraction:
        limit = f"To go on without them, raise data.max_bad_fraction (now {source.max_bad_fraction:g})."
        return doubt(f"{summary}\n{fix} {limit}")
    return Diagnostic(f"{summary} They are left out.")
