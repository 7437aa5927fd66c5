"""Names the files that `clipline extract` writes, and finds them from the videos' own annotations."""

import re

from pipeline.catalog.folders import FileFinder
from pipeline.records import Entry
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import find_files, suffix_of

FORMAT = 1
SUFFIX = ".npy"
RECORD = ".features.json"  # marks a folder of features. It is hidden, so listings do not warn of it.
ENDING = re.compile(r"(@[-\d.]+f?)?\.npy$")  # what `feature_name` adds to a path


def were_extracted(root: AnyPath) -> bool:
    return (root / RECORD).is_file()


def video_finder(root: AnyPath) -> FileFinder:
    """Returns a finder that treats each file of features as the video that it was made from."""
    videos = sorted({ENDING.sub("", path) for path in find_files(root, [SUFFIX])})
    return FileFinder(root, {suffix_of(path) for path in videos} or [SUFFIX], lambda root: videos)


def feature_name(entry: Entry) -> str:
    """Returns `a/b.mp4.npy` for a whole file, and `a/b.mp4@1.5-4.npy` for its segment from 1.5 to 4."""
    if entry.start is None and entry.end is None:
        return entry.path + SUFFIX
    start, end = ("" if time is None else f"{time:.6f}".rstrip("0").rstrip(".") for time in (entry.start, entry.end))
    return f"{entry.path}@{start}-{end}{'f' if entry.in_frames else ''}{SUFFIX}"


def as_video(entry: Entry) -> Entry:
    """Gives the features of a whole video the path of that video."""
    return entry if "@" in entry.path else entry._replace(path=ENDING.sub("", entry.path))


def as_features(root: AnyPath, entry: Entry) -> Entry:
    """Points an entry at its features. Its `recording` is the video, so the automatic split matches the videos'."""
    if not entry.path.endswith(SUFFIX) or not (root / entry.path).is_file():  # features may be made from arrays
        segment_path = feature_name(entry)
        whole = entry.path + SUFFIX
        # If only the whole file's features exist, the entry's times cut the segment out of them.
        if segment_path != whole and not (root / segment_path).is_file() and (root / whole).is_file():
            entry = entry._replace(path=whole)
        else:
            entry = entry._replace(path=segment_path, start=None, end=None)
    return entry._replace(recording=entry.recording or ENDING.sub("", entry.path))
