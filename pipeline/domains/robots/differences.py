"""The ways in which a dataset's files differ from its own meta/ folder, without changing what they hold."""

import math
from collections.abc import Iterator, Mapping, Sequence

from pipeline.catalog.items import Item
from pipeline.domains.robots.dataset import Dataset
from pipeline.domains.robots.meta import Episode, Feature
from pipeline.records import FileIndex

CODECS = {"libdav1d": "av1", "libaom-av1": "av1", "libsvtav1": "av1", "h265": "hevc", "libx264": "h264", "avc1": "h264"}
Difference = Iterator[tuple[str, str]]  # the kind of each difference, and its description


def differences(dataset: Dataset, items: Sequence[Item], main: str, numbers: Mapping[str, str]) -> list[str]:
    """Describes one difference of each kind, for each stream. `numbers` maps each stream of numbers to its feature."""
    examples: dict[str, str] = {}
    for group in (_of_whole(dataset), _of_episodes(dataset, items), _of_files(dataset, items, main, numbers)):
        for kind, words in group:
            examples.setdefault(kind, words)
    return list(examples.values())


def _of_whole(dataset: Dataset) -> Difference:
    info = dataset.info
    counts = {
        "episodes": (len(dataset.episodes), info.total_episodes),
        "frames": (sum(episode.length for episode in dataset.episodes.values()), info.total_frames),
        "tasks": (len(dataset.tasks), info.total_tasks),
    }
    for what, (real, stated) in counts.items():
        if stated is not None and real != stated:
            yield what, f"meta/ lists {real:,} {what}, not {stated:,}"
    if info.joins_episodes and list(dataset.tasks) != list(range(len(dataset.tasks))):
        yield "order of tasks", "the tasks are not listed in the order of their task_index"
    if dataset.sorts:
        yield "order of rows", f"the rows of {dataset.files.unsorted[0]} are not in the order of their frame_index"
    if dataset.videos_moved:
        spans = (span for episode in dataset.episodes.values() for span in episode.videos.values())
        yield "folder", f"its videos lie in {next(spans).path.partition('/')[0]}/"
    for path in dataset.picks:
        yield "picks", f"the rows skip frames of {path}"


def _of_episodes(dataset: Dataset, items: Sequence[Item]) -> Difference:
    for item in items:
        episode = dataset.episodes[item.entry.values["episode_index"]]
        for kind, words in _of_episode(dataset, episode):
            yield kind, f"episode {episode.number} {words}"


def _of_episode(dataset: Dataset, episode: Episode) -> Difference:
    info = dataset.info
    if not (rows := dataset.rows.get(episode.number)):
        return
    if rows.path != episode.data:
        yield "file", f"lies in {rows.path}, not {episode.data}"
    with_number = dataset.files.by_episode.get(episode.number, [])
    if rows not in with_number:
        yield "number", f"has another episode_index in {rows.path}"
    elif len(with_number) > 1:
        yield "stale", f"has spare rows in {next(other.path for other in with_number if other != rows)}"
    if rows.odd_frames:
        yield "frame_index", "has a frame_index that does not count 0, 1, 2, ..."
    if rows.odd_times:
        yield "timestamp", "has a timestamp that is not frame_index / fps"
    first = rows.first_index
    if first is not None and episode.indexes not in (None, (first, first + rows.length)):
        yield "index", "has another index than its dataset_from_index and dataset_to_index say"
    if episode.tasks and {dataset.tasks.get(number) for number in rows.tasks} != set(episode.tasks):
        yield "task", "has other tasks in its rows than in meta/"
    if len(info.splits) > 1 and len(splits := info.splits_of(episode.number)) > 1:
        yield "split", f"is in the splits {' and '.join(splits)}, and stays in the first"
    if rows.odd_frames or rows.odd_times:
        return
    for name, span in episode.videos.items():
        verdict = dataset.videos[span.path]
        if span.end is not None and not -1.5 < (span.end - span.start) * info.fps - rows.length < 0.5:
            yield "end", f"has {rows.length:,} rows, which do not end at the to_timestamp of {name}"
        elif not info.joins_episodes and not isinstance(verdict, str) and verdict.index.length > rows.length:
            yield "runs on", f"has {rows.length:,} rows, and {span.path} has {verdict.index.length:,} frames"


def _of_files(dataset: Dataset, items: Sequence[Item], main: str, numbers: Mapping[str, str]) -> Difference:
    info = dataset.info
    for name in {main: None} | dict.fromkeys(items[0].streams) if items else ():
        parts = items if name == main else [item.streams[name].part for item in items]
        for path, stored in {
            part.entry.path: dataset.videos.get(part.entry.path, part.stored) for part in parts
        }.items():
            if isinstance(stored, str):
                continue
            if name in numbers:
                facts = _of_numbers(info.features[numbers[name]], stored.index)
            elif name in info.cameras:
                facts = _of_camera(info.features[name], info.fps, stored.index)
            else:
                break
            for what, (real, stated) in facts.items():
                if real != stated:
                    yield f"{what} of {name}", f"the {what} of {name} is {real}, not {stated}, as in {path}"


def _of_numbers(feature: Feature, index: FileIndex) -> dict[str, tuple[object, object]]:
    """Returns each property of a column as a pair: what the file has, and what info.json states."""
    shape, dtype = list(index.details["shape"]), index.details["dtype"]
    facts: dict[str, tuple[object, object]] = {"number of values": (math.prod(shape), math.prod(feature.shape))}
    if len(shape) > 1:
        facts["shape"] = shape, feature.shape
    if dtype[:3] not in feature.dtype:  # compares float, int or bool, ignoring the width
        facts["type"] = dtype, feature.dtype
    return facts


def _of_camera(feature: Feature, fps: float, index: FileIndex) -> dict[str, tuple[object, object]]:
    """Returns each property of a camera as a pair: what the file has, and what info.json states."""
    details, stated = index.details, feature.stated
    height, width = details["height"], details["width"]
    facts: dict[str, tuple[object, object]] = {}
    if not {height, width} <= set(feature.shape):  # the stated shape may have its axes in either order
        facts["size"] = f"{width}x{height}", feature.shape
    else:
        facts["size"] = f"{width}x{height}", f"{stated.get('video.width', width)}x{stated.get('video.height', height)}"
    for rate in (stated.get("video.fps"), fps):
        if isinstance(rate, int | float) and abs(index.rate - rate) > 0.01 * rate:
            facts["rate"] = f"{index.rate:.4g}", f"{rate:g}"
    if codec := stated.get("video.codec"):
        facts["codec"] = CODECS.get(details["codec"], details["codec"]), CODECS.get(str(codec), codec)
    return facts
