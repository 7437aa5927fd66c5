"""Opens a source's root, and lists its entries and their further streams from tables or folders."""

import logging
import re
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from pipeline.catalog.archived import as_folder, find_archives, label_of
from pipeline.catalog.class_names import ClassFile
from pipeline.catalog.diagnostics import about_store
from pipeline.catalog.folders import FileFinder, read_folders
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Listing
from pipeline.catalog.listed import Annotations, ListedRow
from pipeline.catalog.lists import ListReader
from pipeline.catalog.metadata import is_metadata, metadata_files, read_metadata
from pipeline.catalog.reading import reading
from pipeline.catalog.sidecars import SUFFIXES as SIDECAR_SUFFIXES
from pipeline.catalog.sidecars import with_sidecars
from pipeline.catalog.sources.keys import SourceKeys, index_folder, refuse_table_keys, stream_columns, table_key
from pipeline.catalog.streams.columns import Locate, column_track, kind_of
from pipeline.catalog.streams.numbers import NumberReader
from pipeline.catalog.tables.columns import NO_COLUMN
from pipeline.catalog.tables.published import Indexes
from pipeline.common.files import home
from pipeline.common.full_disk import writing
from pipeline.common.processes import garbage_collector
from pipeline.errors import UserError
from pipeline.records import Entry, Reader, StreamKind
from pipeline.storage.archives import Archives
from pipeline.storage.base import AnyPath, StoredPath
from pipeline.storage.folders import all_files, suffix_of
from pipeline.storage.members import contents_of

log = logging.getLogger(__name__)
Tracked = tuple[list[Item], dict[str, StreamKind]]  # items whose entries have tracks, and how each stream is read


def generated_folder(name: str, generate: Callable[[Path], None]) -> Path:
    """Returns the folder of the generated data of this name. `generate` writes it if it is not there yet."""
    log.info("data.root is not set, so the data is generated.")
    folder = home() / "generated" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as unfinished:
            with garbage_collector(on=True), writing(folder):
                generate(Path(unfinished, "data"))
            with suppress(OSError):  # another job was quicker
                Path(unfinished, "data").rename(folder)
    return folder


def open_root(keys: SourceKeys, root: AnyPath, reader: Reader, suffixes: tuple[str, ...]) -> AnyPath:
    """Opens the root as it is now. Archives become the folder that they hold.

    `suffixes` are those of the files that make up the dataset. They show where its root is within an archive.
    """
    if isinstance(root, StoredPath):
        root = StoredPath(root.store.afresh(), root.key)
    for place in (root, keys.annotations, keys.classes):
        if isinstance(place, StoredPath):
            place.store.timeout = keys.timeout
    if archives := find_archives(root, suffixes):
        kept = index_folder(keys) / "archives"
        label_key = None if keys.annotations else keys.target or keys.columns.label
        contents = contents_of(list(archives.values()), kept, label_key, keys.index_workers, keys.timeout)
        root = StoredPath(as_folder(root, list(archives), contents, suffixes))
    if isinstance(root, Path):
        if not root.is_dir():
            raise UserError(f"data.root: {root} is not a folder, a .tar or a .zip.")
        return root
    if not reader.reads_stores:
        raise UserError(
            f"{type(reader).__name__} reads only plain files on a disk, so unpack or download {root}. "
            'A reader that opens its files with path.open("rb") can set reads_stores = True.'
        )
    if not (archives or keys.annotations or root.store.keys(root.key)):
        text = f"data.root: {root} lists no files. Check the address, or name them in data.annotations."
        raise UserError(" ".join([text, *(diagnostic.text for diagnostic in about_store(root))]))
    root.store.keep_bytes = int(keys.fetch_mb * 1e6)
    return root


def file_finder(reader: Reader, root: AnyPath) -> FileFinder:
    """Returns a `FileFinder` for the reader's files under the root, which finds them by their names in a table."""
    return FileFinder(root, reader.suffixes, reader.find)


def read_class_file(keys: SourceKeys) -> ClassFile | None:
    """Reads `data.classes`, if that is set."""
    return ClassFile.read(keys.classes, keys.encoding) if keys.classes else None


def table_reader(keys: SourceKeys, finder: FileFinder, indexes: Indexes) -> ListReader:
    """Returns the reader of the user's tables. It calls `indexes` only if a table needs its files' lengths."""
    label = keys.labels.label_column(keys.columns.label, keys.target)
    columns = keys.columns.model_copy(update={"label": label})
    keep = list(dict.fromkeys([*keys.keep, *stream_columns(keys, [*keys.streams, *keys.stream_readers])]))
    options = (keys.encoding, keys.labels, columns, keep, keys.time_unit, read_class_file(keys))
    return ListReader(finder, *options, indexes, keys.rows, keep_types=keys.keep_types)


def list_entries(
    keys: SourceKeys,
    reader: Reader,
    finder: FileFinder,
    indexes: Indexes,
    as_in_tables: Callable[[Entry], Entry] | None = None,
) -> Listing:
    """Lists entries from the annotations, or else from any metadata tables, or else from the class folders.

    `as_in_tables` gives a file's entry the path by which a metadata table names it, if that is not its own.
    """
    root = finder.root
    if keys.annotations:
        return table_reader(keys, finder, indexes).read(keys.annotations)
    entries = read_folders(root, reader.suffixes, reader.find)
    if from_archives := _with_labels_of_archives(keys, finder, entries):
        return from_archives
    if keys.rows:
        raise UserError("data.rows is given data.annotations, which is not set. Name the file or folder to read.")
    if keys.use_metadata and (files := metadata_files(root)):
        named = list(map(as_in_tables, entries)) if as_in_tables else entries
        asked = bool(table_key(keys) or keys.target)
        return read_metadata(table_reader(keys, finder, indexes), files, named, asked=asked)
    return _without_table(keys, root, entries, "Add data.annotations=FILE, or leave the key out."), None


def _with_labels_of_archives(keys: SourceKeys, finder: FileFinder, entries: list[Entry]) -> Listing | None:
    """Lists the entries with the labels from each sample's .cls or .json file in an archive. None if there are none."""
    root = finder.root
    if not (isinstance(root, StoredPath) and isinstance(root.store, Archives) and root.store.labels):
        return None
    labels = [label_of(entry.path, root.store.labels) for entry in entries]
    column = keys.labels.label_column(keys.columns.label, keys.target)
    if column == NO_COLUMN or not any(labels):
        return None
    unnamed = keys.model_copy(update={"columns": keys.columns.model_copy(update={"label": None})})
    filled = _without_table(unnamed, root, [entry._replace(label=None) for entry in entries], "Leave the key out.")
    rows = [ListedRow(entry.path, entry, label, {}) for entry, label in zip(filled, labels)]
    return keys.labels.entries(Annotations(rows, column or "label", None, finder, read_class_file(keys)))


def _without_table(keys: SourceKeys, root: AnyPath, entries: list[Entry], fix: str) -> list[Entry]:
    """Fills in the kept columns from the files beside each item, and refuses the keys that need a table."""
    refuse_table_keys(keys.model_copy(update={"keep": ()}), fix)
    if not _reads_sidecars(keys):
        return entries
    filled = with_sidecars(root, entries, keys.keep, keys.labels.optional_keys, keys.encoding, keys.keep_types)
    if filled is None:
        refuse_table_keys(keys, f"Nor is it in a NAME.txt or NAME.json beside each file. {fix}")
    return filled or []


def _reads_sidecars(keys: SourceKeys) -> bool:
    return bool(keys.keep or keys.labels.optional_keys)


def files_of_other_kinds(keys: SourceKeys, root: AnyPath, reader: Reader) -> list[str]:
    """Returns the files that `list_entries` skips because of their suffix. With annotations there are none."""
    suffixes = (*reader.suffixes, *(SIDECAR_SUFFIXES if _reads_sidecars(keys) else ()))
    paths = [] if keys.annotations else all_files(root)
    return sorted(path for path in paths if suffix_of(path) not in suffixes and not is_metadata(path))


def tracks_from_columns(
    keys: SourceKeys, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate, camera: Reader
) -> Tracked:
    """Gives each entry a track for each of these streams, and says how it is read. `camera` reads videos."""
    offsets = keys.offsets or {}
    clocks = keys.clocks or {}
    for key, named in {"offsets": offsets.keys(), "clocks": clocks.keys()}.items():
        if unknown := named - {*keys.streams, *keys.stream_readers}:
            raise UserError(f'data.{key}: there is no stream "{min(unknown)}". Name it in data.streams.')
    kinds = {}
    for name in names:
        tracks = [column_track(item.entry, name, offsets.get(name, 0.0), locate) for item in items]
        if name not in keys.streams:
            rules = keys.stream_readers[name].stream_rules()
            tracks = [track._replace(path=rules.default_path(root, track.path)) for track in tracks]
        entries = [item.entry._replace(tracks={**item.entry.tracks, name: track}) for item, track in zip(items, tracks)]
        items = [item._replace(entry=entry) for item, entry in zip(items, entries)]
        if name in keys.stream_readers:
            kinds[name] = StreamKind(keys.stream_readers[name])
        else:
            numbers = NumberReader(encoding=keys.encoding, clock=clocks.get(name), frames_from=keys.frames_from)
            kinds[name] = kind_of(name, tracks, camera, numbers)
        for track in tracks:
            if outside := re.match(r"(\.\./)+[^/]+", track.path):  # such as DAVIS's masks, which lie outside the root
                reading().opened.add(root / outside[0])
    return items, kinds
