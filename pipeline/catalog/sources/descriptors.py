"""`data=descriptors`: a file of features for each item."""

import shlex
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from pydantic import PositiveFloat

from pipeline.arrays.descriptors import DescriptorReader
from pipeline.arrays.synthetic import write_descriptors
from pipeline.catalog.diagnostics import doubt
from pipeline.catalog.features import ENDING, FORMAT, RECORD, as_features, as_video, video_finder, were_extracted
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Listing
from pipeline.catalog.metadata import is_metadata
from pipeline.catalog.sources.base import Provenance, Source, usable_indexes
from pipeline.catalog.sources.listing import list_entries
from pipeline.common.files import read_json
from pipeline.errors import Diagnostic
from pipeline.records import Reader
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

    def provenance(self, root: AnyPath, paths: Collection[str]) -> Provenance:
        record = orjson.loads((root / RECORD).read_bytes()) if were_extracted(root) else {}
        sources = record.get("fingerprints", {})
        endings = {path: ENDING.search(path) for path in paths if path in sources}
        origins = {path: f"features of {sources[path]}{ending[0]}" for path, ending in endings.items() if ending}
        return Provenance(origins, set(record.get("trained", ())))

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        """Returns an error if the videos' groups or splits came from config keys that this run leaves out."""
        keys = orjson.loads((root / RECORD).read_bytes()).get("split_by") if were_extracted(root) else None
        is_stated = self.annotations or self.group_pattern or self.copies
        if not keys or is_stated or not self.use_metadata or self.known_items.only_scores:
            return []
        text = f"The groups or splits of these items were given by {shlex.join(keys)}. Add that here too."
        return [doubt(f"{text} To go by the folders alone, add data.use_metadata=false.")]

    def listing(self, root: AnyPath) -> Listing:
        """Lists extracted features as if they were their videos, so that the videos' own tables work."""
        if not were_extracted(root):
            return super().listing(root)
        indexes = partial(usable_indexes, self, root)
        entries, classes = list_entries(self, self.reader(), video_finder(root), indexes, as_video)
        return [as_features(root, entry) for entry in entries], classes

    def passed_over(self, root: AnyPath) -> list[str]:
        paths = [] if self.annotations else [path for path in all_files(root) if not is_metadata(path)]
        if any(suffix_of(path) == ".npz" for path in paths):  # the reader may skip some of those
            return sorted(set(paths) - set(self.reader().find(root)))
        return sorted(path for path in paths if suffix_of(path) not in DescriptorReader.suffixes)

    def generate(self, folder: Path) -> None:
        write_descriptors(folder)
