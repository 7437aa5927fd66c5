"""`data=features`: what `clipline extract` wrote, under the annotations of the videos that it came from."""

import re
from pathlib import Path

from pipeline.catalog.descriptors import Descriptors
from pipeline.catalog.folders import FileFinder
from pipeline.catalog.labels import Listing
from pipeline.catalog.lists import ListReader
from pipeline.files import find_files, suffix_of
from pipeline.records import Entry

SUFFIX = ".npy"
ENDING = re.compile(r"(@[-\d.]+f?)?\.npy$")  # what `feature_name` adds to a path


class Features(Descriptors):
    """An item's group is its video, unless it has another, so a made-up split is the same as that of the videos."""

    def listing(self, root: Path) -> Listing:
        entries, classes = super().listing(root)
        return [_in_the_group_of_its_video(entry) for entry in entries], classes

    def read_annotations(self, annotations: Path, root: Path) -> Listing:
        """Reads them as if the videos lay in the folder, and then puts each item's features in its place."""
        videos = sorted({ENDING.sub("", path) for path in find_files(root, [SUFFIX])})
        finder = FileFinder(root, {suffix_of(path) for path in videos} or [SUFFIX])
        finder.paths = videos
        label = self.labels.label_column(self.columns.label, self.target)
        columns = self.columns.model_copy(update={"label": label})
        lists = ListReader(finder, self.encoding, self.labels, columns, self.keep, self.time_unit, self._class_file())
        entries, classes = lists.read(annotations)
        return [entry._replace(path=feature_name(entry), start=None, end=None) for entry in entries], classes


def feature_name(entry: Entry) -> str:
    """`a/b.mp4.npy` for a whole file, and `a/b.mp4@1.5-4.npy` for its segment from 1.5 to 4."""
    if entry.start is None and entry.end is None:
        return entry.path + SUFFIX
    start, end = ("" if time is None else f"{time:.6f}".rstrip("0").rstrip(".") for time in (entry.start, entry.end))
    return f"{entry.path}@{start}-{end}{'f' if entry.in_frames else ''}{SUFFIX}"


def _in_the_group_of_its_video(entry: Entry) -> Entry:
    return entry if entry.group is not None else entry._replace(group=ENDING.sub("", entry.path))
