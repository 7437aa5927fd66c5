"""What `data=` selects. A source lists entries and names a reader; `load` does the rest for all of them."""

import logging
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from pipeline.catalog.archived import as_folder, find_archives, label_of
from pipeline.catalog.folders import read_folders
from pipeline.catalog.indexes import Verdict
from pipeline.catalog.items import Item, make_catalog, usable_items
from pipeline.catalog.kept import needs_float64
from pipeline.catalog.known.footage import ORIGIN, group_number
from pipeline.catalog.labels import Listing
from pipeline.catalog.leaks.groups import grouped_by_pattern
from pipeline.catalog.listed import Annotations, ListedRow
from pipeline.catalog.reading import knowing, new_reading, reading
from pipeline.catalog.remarks import Remark, about_overruns, about_passed_over, about_store, announce, doubt
from pipeline.catalog.saved.starts import load_once
from pipeline.catalog.sources.stages.splitting import Splitter
from pipeline.catalog.splits import TRAINED_ON, BadLimit, Splits
from pipeline.catalog.streams.placing import Excluded, about_streams
from pipeline.catalog.tables.base import OWN_ROWS
from pipeline.catalog.tables.columns import NO_COLUMN
from pipeline.catalog.tables.headerless import NO_HEADER
from pipeline.common.files import home, printable
from pipeline.common.full_disk import writing
from pipeline.common.processes import garbage_collector
from pipeline.errors import UserError
from pipeline.records import Entry, Reader, with_index
from pipeline.settings import Share
from pipeline.storage.archives import Archives
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import find_files
from pipeline.storage.locations import Location
from pipeline.storage.members import contents_of
from pipeline.video.prepare import notes_on_copies

log = logging.getLogger(__name__)
BESIDE = (".txt", ".pbtxt", ".csv", ".json")
KEYS_OUTSIDE_CATALOG = ("timeout", "fetch_mb", "index_workers", "save_catalog_from")
NAMESAKES = "several files or folders have that name"


class Source(Splitter):
    """What `data=` selects. A subclass has a `reader`, and folders, tables and splits come with it."""

    flips_keep_labels: ClassVar[bool] = False  # whether a mirrored clip is known to keep its class, or to swap it
    generates_flippable: ClassVar[bool] = False  # whether that holds for the data that it generates
    reads_beside: ClassVar[str | None] = None  # a pattern for the names of other files that it reads beside its table

    # The folder, archive or URL that holds the files. The choices that can generate their data do so if it is null.
    root: Location | None = None
    # The share of any one split that may be lost, as unusable items or as damaged clips. Past it, a command stops.
    max_bad_fraction: Share = 0.1
    # Whether a long run of zeros at the end of a tar is the padding of `tar -b`, and not a download that broke off.
    padded_tars: bool = False
    # A dataset of at least this many items is listed once, and its catalog is saved beside the indexes. Null never
    # saves one.
    save_catalog_from: NonNegativeInt | None = 20_000
    # The megabytes of a bucket's or web server's most recent files that each worker keeps. At most half of that is
    # fetched ahead.
    fetch_mb: PositiveFloat = 256

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        """What else a user should know about the usable items before a run."""
        return []

    def fixed(self) -> dict[str, Any]:
        """The keys that change the batches without showing in the items. A resumed run must have the same."""
        reader = self.reader()
        shown = {name for name, key in type(reader).model_fields.items() if key.repr}  # as in the cache's key
        return reader.model_dump(mode="json", include=shown) | ({"clocks": self.clocks} if self.streams else {})

    def readers(self) -> list[Reader]:
        """Lists the readers that could read a new file."""
        return [self.reader()]

    def typical_member(self) -> "Source":
        """The source whose streams a new file should have."""
        return self

    def feature_recipe(self) -> dict[str, Any] | None:
        """For features that `clipline extract` wrote: what it takes to make those of a new video."""
        return None

    def shares(self) -> list[float] | None:
        """How much of training each of the catalog's `parts` should be, if that is not to go by their sizes."""
        return None

    def generate(self, folder: Path) -> None:
        """Writes the data to use when there is no `root`."""
        raise UserError("data.root is not set. Add data.root=/path/to/the/files.")

    def folder(self) -> AnyPath:
        """The folder that paths are relative to."""
        if self.root is not None:
            return self._opened(self.root)
        log.info("data.root is not set, so the data is generated.")
        folder = home() / "generated" / type(self).__name__.lower()
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as partial:
                with garbage_collector(on=True), writing(folder):
                    self.generate(Path(partial, "data"))
                with suppress(OSError):  # another job was quicker
                    Path(partial, "data").rename(folder)
        return folder

    def _opened(self, root: AnyPath) -> AnyPath:
        """Opens the root as it is now. Archives become the folder that they hold."""
        reader = self.reader()
        if isinstance(root, StoredPath):
            root = StoredPath(root.store.afresh(), root.key)
        for place in (root, self.annotations, self.classes):
            if isinstance(place, StoredPath):
                place.store.timeout = self.timeout
        if archives := find_archives(root, self.dataset_suffixes()):
            kept = self.index_folder() / "archives"
            label_key = None if self.annotations else self.target or self.columns.label
            contents = contents_of(list(archives.values()), kept, label_key, self.index_workers, self.timeout)
            root = StoredPath(as_folder(root, list(archives), contents, self.dataset_suffixes()))
        if isinstance(root, Path):
            if not root.is_dir():
                raise UserError(f"data.root: {root} is not a folder, a .tar or a .zip.")
            return root
        if not reader.reads_stores:
            raise UserError(
                f"{type(reader).__name__} reads only plain files on a disk, so unpack or download {root}. "
                'A reader that opens its files with path.open("rb") can set reads_stores = True.'
            )
        if not (archives or self.annotations or root.store.keys(root.key)):
            text = f"data.root: {root} lists no files. Check the address, or name them in data.annotations."
            raise UserError(" ".join([text, *(remark.text for remark in about_store(root))]))
        root.store.keep_bytes = int(self.fetch_mb * 1e6)
        return root

    def dataset_suffixes(self) -> tuple[str, ...]:
        """Those of the files that make up the dataset, which tell where its root is within an archive."""
        return self.reader().suffixes

    def listing(self, root: AnyPath) -> Listing:
        """In archives, a sample's own .cls or .json file gives its label, and not its folder."""
        labels = root.store.labels if isinstance(root, StoredPath) and isinstance(root.store, Archives) else {}
        if isinstance(root, StoredPath) and labels and not self.annotations:
            entries = read_folders(root, self.reader().suffixes, self.reader().find)
            rows = [
                ListedRow(each.path, each._replace(label=None), label_of(each.path, labels), {}) for each in entries
            ]
            column = self.labels.label_column(self.columns.label, self.target)
            if column != NO_COLUMN and any(row.label for row in rows):
                unnamed = self.model_copy(update={"columns": self.columns.model_copy(update={"label": None})})
                filled = unnamed._without_table(root, [row.entry for row in rows], "Leave the key out.")
                rows = [row._replace(entry=entry) for row, entry in zip(rows, filled)]
                annotations = Annotations(rows, column or "label", None, self.finder(root), self._class_file())
                return self.labels.entries(annotations)
        return super().listing(root)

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
        home = self.index_folder() / "catalogs"
        on_disk = cast(list[Path], paths)
        return load_once(load, settings, on_disk, home, least=self.save_catalog_from, timeout=self.timeout)

    def read_paths(self) -> list[AnyPath] | None:
        """The files and folders that hold all that loading reads, or None if no catalog may be saved."""
        if self.root is None or self.rows or self.save_catalog_from is None:
            return None
        paths = [path for path in (self.annotations, self.classes, self.root) if path]
        if self.reads_beside and isinstance(self.annotations, Path) and self.annotations.is_file():
            beside = [self.annotations.parent / name for name in find_files(self.annotations.parent, BESIDE)]
            paths += [path for path in beside if re.search(self.reads_beside, path.name, re.IGNORECASE)]
        return paths

    def load_afresh(self, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        has_classes = bool(classes) or self.labels.trained
        # The garbage collector would take a third of the time to reopen a large dataset.
        with (
            garbage_collector(on=False),
            new_reading(self.time_unit, has_classes=has_classes),
            knowing(self.known_items),
        ):
            return self._load(self.folder(), splits, classes, strict)

    def _load(self, root: AnyPath, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        reader = self.reader_of(root)
        entries, own_classes = self.labels.adopt(self.listing(root), self._class_file())
        passed_over = self.passed_over(root)
        remarks = about_passed_over(passed_over, entries)
        if not entries:
            what = f"{self.annotations} lists no files" if self.annotations else f"data.root: {root} has no files"
            ways_on = [NO_HEADER, OWN_ROWS] if self.annotations and not self.rows else [each.text for each in remarks]
            raise UserError(" ".join([f"{what} ending in {' '.join(reader.suffixes)}.", *ways_on]))
        classes = classes or own_classes
        if self.group_pattern:
            entries = grouped_by_pattern(entries, self.group_pattern)
        wide = frozenset(name for name in self.keep if needs_float64([entry.values[name] for entry in entries]))
        own_splits = {entry.split or "train" for entry in entries}
        row_count = len(entries)
        leaks = self._about_given_splits(entries, splits)
        if strict:
            announce(leaks)  # before the files are indexed, which may take long
        entries = self._needed(entries, splits, own_splits)

        verdicts = self.with_origins(root, self.verdicts(root, [entry.path for entry in entries]))
        for name, paths in reading().namesakes.items():
            if isinstance(verdicts.get(name), str):
                verdicts[name] = f"{NAMESAKES}: {' and '.join(paths[:2])}"
        items, excluded = usable_items(entries, verdicts, reader, self.labels.lacks)
        items, without_streams = self.with_streams(root, self.cut_items(self.labels.cut(items)))
        excluded += without_streams
        overruns, about_them = about_overruns(entries, verdicts, self.time_unit)
        remarks += about_them + self.remarks(root, items) + about_streams(items)
        remarks += about_store(root, padded_tars=self.padded_tars) if isinstance(root, StoredPath) else []
        has_val = "val" in own_splits
        sides, about_sides = self._sides(root, items, classes, splits, has_val)
        asked = self._asked(splits, has_val)
        excluded = [(entry, reason) for entry, reason in excluded if (entry.split or "train") in asked]
        unscored = {id(item.entry) for item, side in zip(items, sides) if side == TRAINED_ON}
        judged = [entry for entry in entries if id(entry) not in unscored]
        unusable, about_unusable = self._judge_splits(judged, excluded, splits)
        remarks += about_unusable + about_sides
        if strict:
            if account := reading().describe():
                log.info(account)
            announce(remarks)

        catalogs = {}
        for split in splits:
            members = [item for item, side in zip(items, sides) if split in (side, "all") and side != TRAINED_ON]
            if members:
                catalog = make_catalog(root, reader, classes, members, self._columns(members, classes))
                catalogs[split] = replace(catalog, wide_columns=wide)
        trained_groups = {item.entry.group for item, side in zip(items, sides) if side == "train"}
        made_up = {"val"} if self.val_fraction and "train" in own_splits else set()
        return Splits(
            catalogs,
            classes,
            excluded,
            has_own_val=has_val,
            passed_over=len(passed_over),
            overruns=overruns,
            remarks=leaks + remarks,
            listed=[name for name in ("train", "val", "test") if name in own_splits | made_up],
            reading=reading(),
            row_count=row_count,
            bad_limit=BadLimit(self.max_bad_fraction, unusable),
            held_groups={
                item.entry.group: side
                for item, side in zip(items, sides)
                if item.entry.group is not None and side in ("val", "test")
            },
            trained_groups=np.array(sorted(map(group_number, filter(None, trained_groups))), np.uint64),
        )

    def with_origins(self, root: AnyPath, verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
        for path, origin in self.origins(root, verdicts.keys()).items():
            if not isinstance(stored := verdicts[path], str):
                index = stored.index
                verdicts[path] = with_index(stored, index._replace(details=index.details | {ORIGIN: origin}))
        return verdicts

    def origins(self, root: AnyPath, paths: Collection[str]) -> dict[str, str]:
        """For those of the files that Clipline made, what each was made from. A model knows them by that too."""
        notes = notes_on_copies(root, paths) if isinstance(root, Path) else {}
        return {path: note["fingerprint"] for path, note in notes.items() if "fingerprint" in note}

    def cut_items(self, items: list[Item]) -> list[Item]:
        """May cut items at places that no clip must cross."""
        return items

    def _asked(self, splits: Collection[str], has_val: bool) -> set[str]:
        """Names the data's own splits whose items make up these."""
        if "all" in splits:
            return {"train", "val", "test"}
        return {*splits, *(["train"] if "val" in splits and not has_val else [])}

    def _judge_splits(
        self, entries: Sequence[Entry], excluded: Excluded, splits: Collection[str]
    ) -> tuple[dict[str, float], list[Remark]]:
        """Returns the share of each split that is unusable, and a remark on each that has any such items."""
        sizes = Counter(entry.split or "train" for entry in entries)
        shares = {"all": len(excluded) / max(len(entries), 1)}
        remarks = []
        for split, size in sizes.items():
            if own := [(entry, reason) for entry, reason in excluded if (entry.split or "train") == split]:
                shares[split] = len(own) / size
                remark = self.judge(own, size, f"{split} items" if len(sizes) > 1 else "items")
                can_wait = split == "test" and "train" in splits and "train" in sizes  # training does not need it
                remarks.append(remark._replace(level=logging.WARNING) if can_wait else remark)
        return shares, remarks

    def judge(self, excluded: Excluded, total: int, what: str = "items") -> Remark:
        """Sums up the bad files. If they are too many, the remark stops the command."""
        entry, reason = excluded[0]
        share = len(excluded) / total
        example = f"{printable(entry.path)}: {reason}"
        summary = f"{len(excluded):,} of {total:,} {what} ({share:.0%}) are unusable, such as {example}."
        fix = f"{self._way_on(reason)}`clipline check` lists them."
        if share >= 1:
            return Remark(logging.ERROR, f"{summary}\n{fix}")
        if share > self.max_bad_fraction:
            limit = f"To go on without them, raise data.max_bad_fraction (now {self.max_bad_fraction:g})."
            return doubt(f"{summary}\n{fix} {limit}")
        return Remark(logging.WARNING, f"{summary} They are left out.")

    def _way_on(self, reason: str) -> str:
        if reason.startswith(NAMESAKES):
            return "Set data.root to the folder that holds the right ones, or give their folders in the table. "
        if reason != "missing":
            return ""
        table = f"If another column names the files, set data.columns.path. {OWN_ROWS} " if self.annotations else ""
        return f"Paths are relative to data.root. {table}"
