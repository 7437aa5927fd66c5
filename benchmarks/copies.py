"""How many planted near copies the audit finds, and what the search costs.

python -m benchmarks.copies planted FOLDER    # 40 copies among a folder's videos
python -m benchmarks.copies cost FOLDER       # the folder with nine edited versions of each video
python -m benchmarks.copies search            # the k-d tree alone, on made-up keys
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline import Video
from pipeline.catalog.copies import search
from pipeline.catalog.copies.finding import find_copies, video_files
from pipeline.catalog.sources.folder import Videos
from pipeline.video.encode import write_video

KINDS = ("encoded", "resized", "trimmed", "brightened", "retimed", "all")


def write_copy(source: Path, target: Path, kind: str, random: np.random.RandomState) -> None:
    """Every kind is encoded again, and "all" has all the changes at once."""
    video = Video(source)
    frames, rate, size = video.read(range(len(video))), video.fps, (video.height, video.width)
    if kind in ("trimmed", "all"):  # 10% to 40% of it, divided between the two ends
        front, back = (len(frames) * random.uniform(0.1, 0.4) * random.dirichlet([1, 1])).astype(int)
        frames = frames[front : len(frames) - back]
    if kind in ("brightened", "all"):
        frames = (frames * random.uniform(1.1, 1.3) + random.uniform(0, 25)).clip(0, 255).astype(np.uint8)
    if kind in ("retimed", "all"):
        new_rate = random.choice([other for other in (10, 12, 15, 24, 50) if abs(other - rate) > 3])
        frames, rate = frames[np.arange(0, len(frames) - 0.001, rate / new_rate).astype(int)], new_rate
    if kind in ("resized", "all"):
        size = np.multiply(size, random.choice([0.5, 0.75, 1.5]))
    even = tuple(int(side) // 2 * 2 for side in size)
    write_video(target, frames, np.arange(len(frames)) / rate, size=even, crf=32 if kind == "encoded" else 26)


def timed_search(root: Path, indexes: Path) -> set[tuple[str, str]]:
    catalogs = Videos(root=root, index_dir=indexes, use_metadata=False).load(["all"]).catalogs
    for state in ("cold", "with stored signatures"):
        began = time.perf_counter()
        pairs = find_copies(video_files(catalogs), indexes, None)
        print(f"{len(catalogs['all']):,} files, {state}: {time.perf_counter() - began:.1f} s, {peak()}")
    return {(pair.one.path, pair.other.path) for pair in pairs}


def peak() -> str:
    return f"a peak of {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"


def planted(root: Path, indexes: Path, random: np.random.RandomState) -> None:
    sources = sorted(root.rglob("*.mp4"))
    kinds = {}
    for number, chosen in enumerate(random.choice(len(sources), 40, replace=False)):
        source, kind = sources[chosen], KINDS[number % len(KINDS)]
        target = source.with_suffix(f".{kind}.mp4")
        write_copy(source, target, kind, random)
        kinds[tuple(sorted(str(path.relative_to(root)) for path in (source, target)))] = kind
    found = timed_search(root, indexes)
    print(f"Found {len(found & kinds.keys())} of 40. Missed: {Counter(kinds[pair] for pair in kinds.keys() - found)}")
    print("Other pairs:", *sorted(found - kinds.keys()), sep="\n")


def cost(root: Path, indexes: Path, random: np.random.RandomState) -> None:
    """Mirrored, turned and reversed versions are as real as their originals, and are no copies of them."""
    timed_search(root, indexes)
    for source in sorted(root.rglob("*.mp4")):
        video = Video(source)
        frames = video.read(range(len(video)))
        versions = [np.rot90(frames[:, :, ::way], turns, (1, 2)) for way in (1, -1) for turns in range(4)][1:]
        for number, version in enumerate([*versions, frames[::-1], frames[::-1, ::-1]]):
            write_video(source.with_suffix(f".{number}.mp4"), map(np.ascontiguousarray, version), video.times)
    print(len(timed_search(root, indexes)), "pairs")


def search_alone(random: np.random.RandomState) -> None:
    """Each signature has one key, and all look alike. Every 100th is a copy of the one before, 0.25 away."""
    for count in (10_000, 100_000, 1_000_000):
        keys = random.randn(count, 1, search.KEY_SIZE).astype(np.float32)
        keys[1::100] = keys[::100] + 0.25 * keys[1::100]
        keys /= np.linalg.norm(keys, axis=2, keepdims=True)
        keys = np.stack([keys, np.broadcast_to(keys[0], keys.shape)], axis=2, dtype=np.float16)
        began = time.perf_counter()
        pairs = search.candidates(keys)
        found = sum(pair.one % 100 == 0 and pair.other == pair.one + 1 for pair in pairs) / (count / 100)
        print(
            f"{count:,}: {time.perf_counter() - began:.1f} s, {peak()}, {len(pairs):,} pairs, {found:.1%} of the copies"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.copies")
    parser.add_argument("what", choices=["planted", "cost", "search"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.what == "search":
        search_alone(np.random.RandomState(options.seed))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            root = shutil.copytree(options.folder, Path(scratch, "videos"), copy_function=shutil.copyfile)
            {"planted": planted, "cost": cost}[options.what](
                root, Path(scratch, "indexes"), np.random.RandomState(options.seed)
            )
