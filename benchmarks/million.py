"""Short runs on a table of a million rows, beside the same on a thousand: the first start, the second, and a resume.

    python -m benchmarks.million FOLDER [overrides]

The rows are segments of a thousand videos, or whole files. Those are hard links, which are indexed beforehand. A run
has 20 steps, 5 of validation and its report, and its memory is the peak of all its processes, with shared pages once.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.synthetic import Synthetic
from pipeline.records import FileIndex
from pipeline.video import VideoReader

FEW, MANY, ORIGINALS, ROUNDS = 1000, 1_000_000, 100, 3
SHORT_RUN = ["data=list", "steps_per_epoch=20", "val_steps_per_epoch=5", "resume=auto"]
index_once = cache(VideoReader().index)


class LinkReader(VideoReader):
    """Stores real index lines for many links to a few videos, without the half hour of indexing each."""

    def index(self, path: Path) -> FileIndex:
        return index_once(path.parents[2] / "originals" / f"{int(path.stem) % ORIGINALS}.mp4")


def make(folder: Path) -> None:
    (folder / "originals").mkdir(parents=True)
    for number, video in enumerate(sorted(Synthetic().folder().glob("*/*.mp4"))[:ORIGINALS]):
        shutil.copyfile(video, folder / f"originals/{number}.mp4")
    for count in (FEW, MANY):
        paths = [f"{row // FEW}/{row % FEW}.mp4" for row in range(count)]
        for row, path in enumerate(paths):
            if row % FEW == 0:
                (folder / f"videos{count}" / path).parent.mkdir(parents=True)
            os.link(f"{folder}/originals/{row % ORIGINALS}.mp4", f"{folder}/videos{count}/{path}")
        files = [f"{path},class {row % 10}" for row, path in enumerate(paths)]
        segments = [f"0/{row % FEW}.mp4,class {row % 10},{row / 2e6:.7f},{0.6 + row / 2e6:.7f}" for row in range(count)]
        (folder / f"files{count}.csv").write_text("\n".join(["path,label", *files]))
        (folder / f"segments{count}.csv").write_text("\n".join(["path,label,start,end", *segments]))
    for count in (FEW, MANY):  # only now, because a new link changes its file's stamp
        root = folder / f"videos{count}"
        Videos(root=root).index_files(root, LinkReader(), LinkReader().find(root))


def measured(*overrides: str) -> tuple[float, float]:
    """The seconds and the megabytes of a run."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "pipeline", "train", *overrides], stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in [job, *job.children(recursive=True)]))
            time.sleep(0.25)
    if job.returncode:
        sys.exit(job.returncode)
    return time.perf_counter() - began, peak / 1e6


def main(folder: Path, overrides: list[str]) -> None:
    os.environ |= {"CLIPLINE_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}  # which leaves a core for measuring
    if not folder.exists():
        make(folder)
    shutil.rmtree(folder / "home/indexes/catalogs", ignore_errors=True)
    table = []
    for kind in ("segments", "files"):
        found: dict[tuple[str, int], list[tuple[float, float]]] = {}
        for start in ["first", *["second", "resume"] * ROUNDS]:
            for count in (FEW, MANY):
                run = folder / f"run{count}"
                if start != "resume":
                    shutil.rmtree(run, ignore_errors=True)
                root = folder / f"videos{count if kind == 'files' else FEW}"
                data = [f"data.root={root}", f"data.annotations={folder}/{kind}{count}.csv", f"hydra.run.dir={run}"]
                epochs = f"epochs={2 if start == 'resume' else 1}"
                found.setdefault((start, count), []).append(measured(*SHORT_RUN, *data, epochs, *overrides))
        for start in ("first", "second", "resume"):
            few, many = (np.median(found[start, count], axis=0) for count in (FEW, MANY))
            table.append([kind, start, *few, *(many - few)])
    headers = ["rows", "start", "seconds for 1,000", "MB for 1,000", "more seconds", "more MB"]
    print(tabulate(table, headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
