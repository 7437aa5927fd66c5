"""Indexing on one core. docs/figures.md has the results."""

import time
from argparse import Namespace

from benchmarks.datasets import Table, copy_videos
from pipeline.catalog.sources.folder import Videos

FILES = 300


def run(options: Namespace) -> Table:
    copy_videos(sorted(options.root.iterdir()), new := options.scratch / "new", FILES)
    began = time.perf_counter()
    Videos(root=new, index_workers=0).load()
    seconds = time.perf_counter() - began
    return [{"files": FILES, "seconds": seconds, "files/s": round(FILES / seconds)}]
