import argparse
import os
import platform
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from benchmarks import (
    augmentation,
    datasets,
    edge,
    indexing,
    levers,
    long_files,
    planning,
    rows,
    segments,
    sparse,
    storage,
    throughput,
    timeline,
    validation,
    workers,
)
from pipeline.common.files import write_json
from pipeline.common.processes import core_count
from pipeline.storage.folders import find_files
from pipeline.video import VideoReader

BENCHMARKS = {
    "throughput": throughput.run,
    "levers": levers.run,
    "sparse": sparse.run,
    "augment": augmentation.run,
    "edge": edge.run,
    "storage": storage.run,
    "frames": storage.frames,
    "members": storage.members,
    "timeline": timeline.run,
    "stall": workers.stall,
    "cache": workers.cache,
    "leaks": workers.leaks,
    "index": indexing.run,
    "planning": planning.run,
    "orders": planning.orders,
    "rows": rows.run,
    "long_files": long_files.run,
    "segments": segments.run,
    "validation": validation.run,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--videos", nargs="+", type=Path, help="a folder, or files (default: generated ones)")
    parser.add_argument("--count", type=int, default=24, help="videos to use, made up with copies (default: 24)")
    parser.add_argument("--stride", type=int, default=4)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the median counts (default: 3)")
    parser.add_argument("--seconds", type=float, default=8, help="throughput and levers: a row's least in a round")
    parser.add_argument("--only", default="", metavar="REGEX", help="throughput and levers: only the rows that match")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the tables here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    given = [
        file
        for path in options.videos or []
        for file in ([path / name for name in find_files(path, VideoReader.suffixes)] if path.is_dir() else [path])
    ]
    if options.videos and not (given and all(path.is_file() for path in given)):
        parser.error("--videos must name video files, or a folder that has some")

    print(f"{platform.machine()}, {core_count()} cores, torch {version('torch')}, av {version('av')}")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLIPLINE_HOME"] = scratch
        options.scratch, options.root = Path(scratch), Path(scratch, "videos")
        datasets.copy_videos(given or datasets.generate_videos(options.scratch), options.root, options.count)
        for name in options.names or BENCHMARKS:
            results[name] = BENCHMARKS[name](options)
            print(f"\n## {name}\n\n{tabulate(results[name], 'keys', 'github', floatfmt='.4g')}", flush=True)
    if options.json:
        write_json(options.json, results)


if __name__ == "__main__":
    main()
