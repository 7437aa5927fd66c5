"""Folders as Hugging Face lays them out: a table called metadata in the root, or in any folders below it."""

import logging
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.catalog.labels import Listing
from pipeline.catalog.listed import Annotations
from pipeline.catalog.lists import ListFile, ListReader
from pipeline.catalog.reading import new_reading, reading, stop_unless_begun
from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables.cells import clean_name
from pipeline.common.access import mode_of_copy
from pipeline.common.files import printable
from pipeline.common.outputs import named_output
from pipeline.errors import UserError
from pipeline.records import Entry
from pipeline.storage.base import AnyPath, file_on_disk
from pipeline.storage.folders import each_file

log = logging.getLogger(__name__)
NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
COLUMN = re.compile(b"file_name", re.IGNORECASE)  # a table without this column is somebody's notes, and gives no labels
PLACES = re.compile(rb"\b(split|group)\b", re.IGNORECASE)  # these columns are used even in such a table


def metadata_files(root: AnyPath) -> list[ListFile]:
    """Finds a metadata table for each folder that has one. An unusually deep one counts only if none is above it."""
    files: dict[str, ListFile] = {}
    for path in sorted(filter(is_metadata, each_file(root)), key=lambda path: (path.count("/"), path)):
        folder = path[: path.rfind("/") + 1]
        has_one_above = any(folder[: end + 1] in files for end, letter in enumerate(folder) if letter == "/")
        if folder in files or (not _is_usual(folder) and (has_one_above or "" in files)):
            continue
        if (root / path).is_file() and _may_count(root / path):
            splits = [SPLITS[name.lower()] for name in folder.split("/")[:2] if name.lower() in SPLITS]
            files[folder] = ListFile(root / path, splits[-1] if splits else None, folder)
    return [files[folder] for folder in sorted(files)]


def copy_metadata(root: AnyPath, destination: Path) -> None:
    """Copies a dataset's metadata tables, so that a copy of the dataset keeps its labels, splits and groups."""
    for file in metadata_files(root):
        target = destination / file.folder / file.path.name
        with named_output(target, mode_of_copy(file_on_disk(file.path), destination)) as partial:
            partial.write_bytes(file.path.read_bytes())


def _may_count(path: AnyPath) -> bool:
    content = path.read_bytes()
    return bool(COLUMN.search(content) or PLACES.search(content.partition(b"\n")[0]))


def _is_usual(folder: str) -> bool:
    """Tells whether a folder is the root, or is like train/ or data/train/."""
    return not folder or (folder.count("/") <= 2 and folder.split("/")[-2].lower() in SPLITS)


def read_metadata(lists: ListReader, files: Sequence[ListFile], in_folders: list[Entry], *, asked: bool) -> Listing:
    """Lists the entries from metadata tables and from `in_folders`, which is what the folders alone give.

    The folders' labels are kept, unless the table has different ones or a config key has `asked` for the table.
    """
    by_path = {entry.path: entry for entry in in_folders}
    has_classes = len({entry.label for entry in in_folders} - {None}) > 1
    are_deep = not all(_is_usual(file.folder) for file in files)
    are_notes = not any(COLUMN.search(file.path.read_bytes()) for file in files)
    optional = not asked and (lists.labels.kind in ("one class", "none") or (are_deep and has_classes) or are_notes)
    try:
        with new_reading() as of_metadata:  # this record is kept only if the tables turn out to be used
            annotations = lists.rows(files)
    except UserError as error:
        if not (optional and (has_classes or are_notes)):
            raise
        stop_unless_begun(f"{error}\nTo go by the folders alone, add data.use_metadata=false.")
        return in_folders, None
    if optional and (are_notes or not annotations.label_column or (has_classes and _agree(annotations, by_path))):
        return _with_places(in_folders, annotations, files[0].path), None
    reading().add(of_metadata)
    if are_deep and optional and has_classes:
        log.warning(
            f'The labels are the "{annotations.label_column}" of {files[0].path} and the like, and not the folders\' '
            "names. To use the folders, add data.columns.label=none."
        )
    if unlisted := sorted(by_path.keys() - {row.entry.path for row in annotations.rows}):
        log.warning(f"{len(unlisted):,} files are in no metadata, and are not used, such as {printable(unlisted[0])}.")
        for path in unlisted:
            reading().leave_out(path, "in no metadata")
    # Captions and the like are usual here, so one class for each item is not expected of the table.
    if lists.labels.kind == "one class":
        annotations = annotations._replace(unclaimed=None)
    from_folders = has_classes and not annotations.label_column and lists.labels.kind == "one class"
    rows = []
    for row in annotations.rows:
        by_folder = by_path.get(row.entry.path, Entry(""))
        row = row._replace(entry=row.entry._replace(split=row.entry.split or by_folder.split))
        rows.append(row._replace(label=by_folder.label or "") if from_folders else row)
    return lists.labels.entries(annotations._replace(rows=rows))


def _with_places(in_folders: list[Entry], annotations: Annotations, table: AnyPath) -> list[Entry]:
    """Returns the folders' entries, with the splits and groups that the table gives them."""
    places: dict[str, tuple[str | None, str | None]] = {}
    for row in annotations.rows:
        place = row.entry.split, row.entry.group
        if places.setdefault(row.entry.path, place) != place:
            stop_unless_begun(
                f"{row.where}: {row.entry.path} has another split or group above. To make an item of each row, add "
                f"data=list data.annotations={table}."
            )
    entries = []
    for entry in in_folders:
        split, group = places.get(entry.path, (None, None))
        if split and entry.split and split != entry.split:
            stop_unless_begun(
                f"{table} puts {printable(entry.path)} into {split}, and its folder into {entry.split}. "
                "Mend one of them. To go by the folders, add data.columns.split=none."
            )
        entries.append(entry._replace(split=entry.split or split, group=group))
    used = "gives only splits and groups" if entries != in_folders else "is not used"
    log.info(f"{table} {used}, and any classes are the folders' names. See data.columns.label and data.keep.")
    return entries


def _agree(annotations: Annotations, by_path: dict[str, Entry]) -> bool:
    """Whether the labels are the class folders, perhaps under other names."""
    rows = [row for row in annotations.rows if row.label and row.entry.path in by_path]
    pairs = {(by_path[row.entry.path].label, clean_name(row.label)) for row in rows}
    whole = all(row.entry.start is None and row.entry.end is None for row in rows)
    return whole and len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs})


def is_metadata(path: str) -> bool:
    return posixpath.basename(path).lower() in NAMES
