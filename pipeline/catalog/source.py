"""What `data=` selects. A source lists entries and names a reader; `load` does the rest for all of them."""

import logging
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from pipeline.catalog.archived import as_folder, find_archives, label_of
from pipeline.catalog.columns import NO_COLUMN, kept_column
from pipeline.catalog.folders import read_folders
from pipeline.catalog.indexes import Verdict, index_files
from pipeline.catalog.items import Item, make_catalog, usable_items
from pipeline.catalog.labels import Annotations, ListedRow
from pipeline.catalog.labels import Listing as Listing
from pipeline.catalog.listing import Lister
from pipeline.catalog.remarks import Remark, about_overruns, about_passed_over, announce
from pipeline.catalog.splitting import held_out
from pipeline.errors import UserError
from pipeline.files import home, printable
from pipeline.processes import garbage_collector
from pipeline.records import Catalog, Column, Entry, Reader
from pipeline.settings import Share, UserPath
from pipeline.storage import Location
from pipeline.storage.archives import Archives
from pipeline.storage.members import contents_of
from pipeline.stores import AnyPath, StoredPath

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    """A loaded dataset: a catalog for each split that has items, and what was left out."""

    catalogs: dict[str, Catalog]
    classes: list[str]
    excluded: list[tuple[Entry, str]]
    has_own_val: bool  # or else any "val" is made up
    passed_over: int = 0  # files that a listing of folders left alone, for their suffix
    overruns: int = 0  # entries that end far past the end of their file
    remarks: Sequence[Remark] = ()  # a run logs them, and stops at an error
    listed: Sequence[str] = ()  # the splits that the data has, loaded or not

    def __getitem__(self, split: str) -> Catalog:
        if split not in self.catalogs:
            found = ", ".join(name for name in self.listed or self.catalogs if name != split) or "none"
            raise UserError(f'The data has no usable "{split}" items (splits: {found}). `clipline check` shows why.')
        return self.catalogs[split]


class Source(Lister):
    root: Location | None = None
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split_seed: int = 0
    fold: NonNegativeInt | None = None
    max_bad_fraction: Share = 0.1
    index_dir: UserPath | None = None
    index_workers: NonNegativeInt | None = None
    timeout: NonNegativeFloat = 600
    fetch_mb: PositiveFloat = 256

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        """What else a user should know about the usable items before a run."""
        return []

    def fixed(self) -> dict[str, Any]:
        """The keys that change the batches without showing in the items. A resumed run must have the same."""
        reader = self.reader()
        shown = {name for name, field in type(reader).model_fields.items() if field.repr}  # as in the cache's key
        return reader.model_dump(mode="json", include=shown)

    def readers(self) -> list[Reader]:
        """Those that could read a new file."""
        return [self.reader()]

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
        if not (folder := home() / "generated" / type(self).__name__.lower()).exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as partial:
                with garbage_collector(on=True):
                    self.generate(Path(partial, "data"))
                with suppress(OSError):  # another job was quicker
                    Path(partial, "data").rename(folder)
        return folder

    def _opened(self, root: AnyPath) -> AnyPath:
        """The root as it is now. Archives become the folder that they hold."""
        reader = self.reader()
        if isinstance(root, StoredPath):
            root = StoredPath(root.store.afresh(), root.key)
        if archives := find_archives(root, reader.suffixes):
            kept = self.index_folder() / "archives"
            contents = contents_of(list(archives.values()), kept, self._label_key(), self.index_workers, self.timeout)
            root = StoredPath(as_folder(root, list(archives), contents, reader.suffixes))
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
            raise UserError(f"data.root: {root} lists no files. Check the address, or name them in data.annotations.")
        root.store.keep_bytes = int(self.fetch_mb * 1e6)
        return root

    def index_folder(self) -> Path:
        return self.index_dir or home() / "indexes"

    def _label_key(self) -> str | None:
        return None if self.annotations else self.target or self.columns.label

    def listing(self, root: AnyPath) -> Listing:
        """In archives, a sample's own .cls or .json file gives its label, and not its folder."""
        labels = root.store.labels if isinstance(root, StoredPath) and isinstance(root.store, Archives) else {}
        if labels and not self.annotations:
            entries = read_folders(root, self.reader().suffixes, self.reader().find)
            rows = [
                ListedRow(each.path, each._replace(label=None), label_of(each.path, labels), {}) for each in entries
            ]
            column = self.labels.label_column(self.columns.label, self.target)
            if column != NO_COLUMN and any(row.label for row in rows):
                unnamed = self.model_copy(update={"columns": self.columns.model_copy(update={"label": None})})
                unnamed.refuse_table_keys("Of a sample's .json file, only the label is read. Leave the key out.")
                annotations = Annotations(rows, column or "label", None, self.finder(root), self._class_file())
                return self.labels.entries(annotations)
        return super().listing(root)

    def verdicts(self, root: AnyPath, paths: Sequence[str]) -> dict[str, Verdict]:
        """Each file's index, or why it is unusable."""
        kept = self.index_folder()
        return index_files(root, paths, self.reader(), kept, workers=self.index_workers, timeout=self.timeout)

    def load(
        self, splits: Collection[str] = ("train", "val"), *, classes: list[str] | None = None, strict: bool = True
    ) -> Splits:
        """Lists, indexes and splits the data. The split "all" is every item.

        `classes` fixes the numbering, for a trained model. Unless `strict`, too many bad files are no error.
        """
        with garbage_collector(on=False):  # a third of the time to reopen a large dataset
            root = self.folder()
            labels = self.labels.model_copy(update={"trained": bool(classes)})
            return self.model_copy(update={"labels": labels})._load(root, splits, classes, strict)

    def _load(self, root: AnyPath, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        reader = self.reader()
        entries, own_classes = self.labels.adopt(self.listing(root), self._class_file())
        passed_over = self.passed_over(root)
        remarks = about_passed_over(passed_over, entries)
        if not entries:
            what = f"{self.annotations} lists no files" if self.annotations else f"data.root: {root} has no files"
            raise UserError(" ".join([f"{what} ending in {' '.join(reader.suffixes)}.", *(r.text for r in remarks)]))
        classes = classes or own_classes
        own_splits = {entry.split or "train" for entry in entries}
        entries = self._needed(entries, splits, own_splits)

        verdicts = self.verdicts(root, [entry.path for entry in entries])
        items, excluded = usable_items(entries, verdicts, reader, self.labels.lacks)
        items = self.labels.cut(items)
        overruns, about_them = about_overruns(entries, verdicts, self.time_unit)
        remarks += about_them + self.remarks(root, items)
        if strict:
            announce(remarks)
            if excluded:
                log.warning(self.judge(excluded, len(entries)))

        has_val = "val" in own_splits
        sides = self._sides(items, has_val)
        catalogs = {}
        for split in splits:
            if members := [item for item, side in zip(items, sides) if split in (side, "all")]:
                catalogs[split] = make_catalog(root, reader, classes, members, self._columns(members, classes))
        made_up = {"val"} if self.val_fraction and "train" in own_splits else set()
        listed = [name for name in ("train", "val", "test") if name in own_splits | made_up]
        return Splits(catalogs, classes, excluded, has_val, len(passed_over), overruns, remarks, listed)

    def _needed(self, entries: list[Entry], splits: Collection[str], own_splits: set[str]) -> list[Entry]:
        """The entries to index for these splits. A made-up validation split needs all the training entries."""
        has_val = "val" in own_splits
        if self.fold is not None and (has_val or not self.val_fraction or self.fold * self.val_fraction > 1 - 1e-9):
            raise UserError("data.fold is 0 to 4 for a val_fraction of 0.2, on data with no validation split.")
        if "val" in splits and self.val_fraction and not has_val and "test" in own_splits:
            log.info("Validation is taken out of the training items. The test split is left to clipline evaluate.")
        if "all" in splits:
            return entries
        needed = {*splits, *(["train"] if "val" in splits and not has_val else [])}
        needed -= {"val"} if self.val_fraction == 0 else set()
        return [entry for entry in entries if (entry.split or "train") in needed]

    def judge(self, excluded: Sequence[tuple[Entry, str]], total: int) -> str:
        """Sums up the bad files, and raises if they are too many."""
        (entry, reason), share = excluded[0], len(excluded) / total
        example = f"{printable(entry.path)}: {reason}"
        summary = f"{len(excluded):,} of {total:,} items ({share:.0%}) are unusable, such as {example}."
        if share > self.max_bad_fraction or share == 1:
            fix = "Paths are relative to data.root. " if reason == "missing" else ""
            fix += "`clipline check` lists them."
            if share < 1:
                fix += f" To go on without them, raise data.max_bad_fraction (now {self.max_bad_fraction:g})."
            raise UserError(f"{summary}\n{fix}")
        return f"{summary} They are left out."

    def _columns(self, items: list[Item], classes: list[str]) -> dict[str, Column]:
        kept = {name: kept_column([item.entry.values[name] for item in items]) for name in self.keep}
        return kept | self.labels.columns(items, classes)

    def _sides(self, items: list[Item], has_val: bool) -> list[str]:
        sides = [item.entry.split or "train" for item in items]
        if self.val_fraction and not has_val:
            rows = [row for row, side in enumerate(sides) if side == "train"]
            entries = [items[row].entry for row in rows]
            chosen = held_out(entries, self.val_fraction, self.split_seed, self.fold, self.labels.strata(entries))
            for row, is_val in zip(rows, chosen):
                sides[row] = "val" if is_val else "train"
            if rows and not any(chosen):
                log.warning("There are too few items or groups to set any aside, so there is no validation.")
        return sides
