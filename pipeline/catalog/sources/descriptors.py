"""`data=descriptors`: a file of features for each item."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import orjson
from pydantic import PositiveFloat

from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.synthetic import write_descriptors
from pipeline.catalog.features import ENDING, FORMAT, RECORD, as_features, video_finder, were_extracted
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Listing
from pipeline.catalog.metadata import is_metadata
from pipeline.catalog.remarks import Remark, doubt
from pipeline.catalog.sources.base import Source
from pipeline.common.files import read_json
from pipeline.records import Entry, Reader
from pipeline.settings import Share
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import all_files, suffix_of


class Descriptors(Source):
    """An array of features for each item, as `.npy`, `.npz`, `.pt` or `.pth`. Without `root`, some are generated."""

    sequence: bool | None = None  # whether one axis is time; null means yes, if there are several axes
    time_axis: int = 0  # which axis is time; -1 is the last
    variable: str | None = None  # the array to read from each `.npz`; null means its only one
    fps: PositiveFloat | None = None  # the rows in a second, which a table with times needs; null means no clock
    # The share of any one split that may be lost. An odd array is a mistake, so none is allowed.
    max_bad_fraction: Share = 0

    def reader(self) -> Reader:
        return DescriptorReader(sequence=self.sequence, time_axis=self.time_axis, variable=self.variable, fps=self.fps)

    def feature_recipe(self) -> dict[str, Any] | None:
        if not isinstance(self.root, Path) or not were_extracted(self.root):
            return None
        return read_json(self.root / RECORD, FORMAT).get("extractor", {})

    def trained_paths(self, root: AnyPath) -> Collection[str]:
        return set(orjson.loads((root / RECORD).read_bytes()).get("trained", ())) if were_extracted(root) else ()

    def origins(self, root: AnyPath, paths: Collection[str]) -> dict[str, str]:
        sources = orjson.loads((root / RECORD).read_bytes()).get("fingerprints", {}) if were_extracted(root) else {}
        endings = {path: ENDING.search(path) for path in paths if path in sources}
        return {path: f"features of {sources[path]}{ending[0]}" for path, ending in endings.items() if ending}

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        """A table's groups and splits must not get lost on the way through the features."""
        keys = orjson.loads((root / RECORD).read_bytes()).get("split_by") if were_extracted(root) else None
        if not keys or self.annotations or self.group_pattern or not self.use_metadata or self.known_items.only_scores:
            return []
        text = f"The groups or splits of these items were given by {shlex.join(keys)}. Add that here too."
        return [doubt(f"{text} To go by the folders alone, add data.use_metadata=false.")]

    def finder(self, root: AnyPath) -> FileFinder:
        return video_finder(root) if were_extracted(root) else super().finder(root)

    def as_in_tables(self, root: AnyPath, entries: list[Entry]) -> list[Entry]:
        if not were_extracted(root):
            return entries
        return [entry if "@" in entry.path else entry._replace(path=ENDING.sub("", entry.path)) for entry in entries]

    def listing(self, root: AnyPath) -> Listing:
        entries, classes = super().listing(root)
        return [as_features(root, entry) for entry in entries] if were_extracted(root) else entries, classes

    def passed_over(self, root: AnyPath) -> list[str]:
        paths = [] if self.annotations else [path for path in all_files(root) if not is_metadata(path)]
        if any(suffix_of(path) == ".npz" for path in paths):  # of which the reader may leave some alone
            return sorted(set(paths) - set(self.reader().find(root)))
        return sorted(path for path in paths if suffix_of(path) not in DescriptorReader.suffixes)

    def generate(self, folder: Path) -> None:
        write_descriptors(folder)
