"""Indexing on one core, and opening a large dataset that is indexed already.

Result: 151 files a second. Reopening 100,000 unchanged files takes 4.8 s.
"""

import shutil
import time
from argparse import Namespace
from functools import cache
from pathlib import Path

from benchmarks.datasets import Table, copy_videos
from pipeline.catalog.sources.folder import Videos
from pipeline.records import FileIndex, Reader
from pipeline.video import VideoReader

NEW_FILES, KNOWN_FILES, CLASSES = 300, 100_000, 400
index_once = cache(VideoReader().index)


class LinkReader(VideoReader):
    """Stores real index lines for many links to one video, without the minutes of indexing each."""

    def index(self, path: Path) -> FileIndex:
        return index_once(path.parents[2] / f"original{path.suffix}")


class Links(Videos):
    def reader(self) -> Reader:
        return LinkReader()


def run(options: Namespace) -> Table:
    videos = sorted(options.root.iterdir())
    copy_videos(videos, new := options.scratch / "new", NEW_FILES)
    known, suffix = options.scratch / "known", videos[0].suffix
    shutil.copyfile(videos[0], options.scratch / f"original{suffix}")
    for number in range(KNOWN_FILES):
        folder = known / f"class {number % CLASSES}"
        if number < CLASSES:
            folder.mkdir(parents=True)
            shutil.copyfile(videos[0], folder / f"first{suffix}")
        else:
            (folder / f"video{number:011}_000010_000020{suffix}").hardlink_to(folder / f"first{suffix}")
    Links(root=known).load()
    table = []
    for name, source in {"index, one core": Videos(root=new, index_workers=0), "reopen": Videos(root=known)}.items():
        began = time.perf_counter()
        files = sum(map(len, source.load().catalogs.values()))
        seconds = time.perf_counter() - began
        table.append({"what": name, "files": files, "seconds": seconds, "files/s": round(files / seconds)})
    return table
