"""From episodes to entries. The first camera is the main stream, and every other stream is in step with it."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline.catalog.indexes import Verdict
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.remarks import Remark
from pipeline.catalog.sources.base import Splits
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.lerobot.columns import ColumnReader, EpisodeReader, PictureReader, TaskReader
from pipeline.catalog.sources.lerobot.differences import differences
from pipeline.catalog.sources.lerobot.generated import write_episodes
from pipeline.catalog.sources.lerobot.meta import Episode, Info, read_episodes, read_info, read_tasks
from pipeline.catalog.streams.columns import Locate
from pipeline.common.clock import frames_shown
from pipeline.errors import BadFile, UserError
from pipeline.records import Column, Entry, Reader, StreamKind, Track
from pipeline.seeding import derive
from pipeline.storage.base import AnyPath

STATE, ACTION = "observation.state", "action"
OTHER_NAMES = {STATE: ("state", "observation.states"), ACTION: ("actions",)}


class LeRobot(Videos):
    """A LeRobot dataset of version 2 or 3, whose episodes are the items. Without `root`, they are generated.
    `data.streams` names further features to deliver, such as `next.reward`.
    """

    cameras: list[str] | None = None  # the cameras to deliver, or null for all. The first one is also `inputs`.
    state: str | None = None  # the feature that is delivered as `observation.state`; null takes that, or else `state`
    action: str | None = None  # the feature that is delivered as `action`; null takes that, or else `actions`

    def generate(self, folder: Path) -> None:
        write_episodes(folder)

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """There is no table, so whatever is asked for must be one of the dataset's features."""
        features = [name for name in dict.fromkeys([*self.streams, *self.keep, *keep]) if name != "episode_index"]
        as_streams = self.model_copy(update={"streams": tuple(features), "keep": ()})
        return Videos.read_as(as_streams, labels, (), readers)

    def readers(self) -> list[Reader]:
        raise UserError(
            "This command takes single files, and a robot's sample is more than that. "
            "Score other episodes with clipline evaluate RUN data.root=DIR, or use clipline export."
        )

    def dataset_suffixes(self) -> tuple[str, ...]:
        return (*super().dataset_suffixes(), ".parquet", ".jsonl")

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def fixed(self) -> dict[str, Any]:
        keys = {"state": self.state, "action": self.action, "cameras": self.cameras}
        texts = derive(json.dumps(read_tasks(self.folder()), sort_keys=True))
        return super().fixed() | keys | {"tasks (the digest of their texts)": f"{texts:016x}"}

    def _cameras(self, info: Info) -> list[str]:
        cameras = self.cameras or info.cameras
        if not cameras or not set(cameras) <= set(info.cameras):
            raise UserError(f"data.cameras: this dataset's cameras are: {', '.join(info.cameras) or 'none'}.")
        return list(dict.fromkeys(cameras))

    def _numbers(self, info: Info) -> dict[str, str]:
        """The name of each stream of numbers, with the feature that it reads."""
        known = [name for name in info.features if name not in info.cameras]
        chosen = {}
        for name, key, given in [(STATE, "state", self.state), (ACTION, "action", self.action)]:
            found = next((each for each in ([given] if given else [name, *OTHER_NAMES[name]]) if each in known), None)
            if found:
                chosen[name] = found
            elif given or name == ACTION or name in self.streams:
                raise UserError(f'The dataset has no "{given or name}". Set data.{key} to one of: {", ".join(known)}.')
        for name in self.streams:
            if name not in (*known, *chosen, *self._cameras(info)):
                raise UserError(f'The dataset has no feature "{name}", only {", ".join(info.features)}.')
        return {name: name for name in self.streams if name in known} | chosen

    def _camera_reader(self, info: Info, name: str) -> Reader:
        if info.features[name].dtype == "video":
            return self.reader()
        return PictureReader(column=name, fps=info.fps, short_side=self.short_side)

    def reader_of(self, root: AnyPath) -> Reader:
        info = read_info(root)
        return self._camera_reader(info, self._cameras(info)[0])

    def listing(self, root: AnyPath) -> Listing:
        if self.annotations or self.offsets:
            raise UserError("data=lerobot reads its own meta/ folder. Leave data.annotations and data.offsets out.")
        info = read_info(root)
        episodes = [_as_found(root, episode) for episode in read_episodes(root, info)]
        cameras = self._cameras(info)
        videos = [each.videos[name][0] for each in episodes for name in cameras if name in each.videos]
        verdicts = self.index_with(root, self.reader(), videos)
        verdicts |= self.index_with(root, EpisodeReader(), [each.data for each in episodes])
        names = [*cameras, *self._numbers(info), "task"]
        return [_entry(episode, info, names, verdicts) for episode in episodes], None

    def with_tracks(
        self, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate
    ) -> tuple[list[Item], dict[str, StreamKind]]:
        info = read_info(root)
        kinds = {name: StreamKind(self._camera_reader(info, name), "pictures") for name in self._cameras(info)[1:]}
        for name, key in self._numbers(info).items():
            kinds[name] = StreamKind(ColumnReader(column=key, parts=info.features[key].parts), "numbers")
        kinds["task"] = StreamKind(TaskReader(texts=read_tasks(root)))
        items, of_fields = super().with_tracks(root, items, self.stream_readers, locate)
        return items, kinds | of_fields

    def remarks(self, root: AnyPath, items: Sequence[Item]) -> list[Remark]:
        info = read_info(root)
        found = differences(info, read_episodes(root, info), items, self._cameras(info)[0], self._numbers(info))
        text = f"{root} differs from its own meta/info.json, and the files are believed: {'; '.join(found)}."
        return [Remark(logging.WARNING, text)] if found else []

    def _columns(self, items: list[Item], classes: list[str]) -> dict[str, Column]:
        numbers = np.array([item.entry.values["episode_index"] for item in items], np.int64)
        return super()._columns(items, classes) | {"episode_index": numbers}

    def _load(self, root: AnyPath, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        loaded = super()._load(root, splits, classes, strict)
        name = self._cameras(read_info(root))[0]
        return replace(
            loaded, catalogs={split: replace(each, main_name=name) for split, each in loaded.catalogs.items()}
        )


def _as_found(root: AnyPath, episode: Episode) -> Episode:
    """Some datasets have a folder video/ where their info.json says videos/, or the reverse."""
    videos = {}
    for name, (path, start, end) in episode.videos.items():
        folder, _, rest = path.partition("/")
        other = {"videos": f"video/{rest}", "video": f"videos/{rest}"}.get(folder, path)
        videos[name] = (other if not (root / path).is_file() and (root / other).is_file() else path, start, end)
    paths = [episode.data, *(path for path, _, _ in videos.values())]
    if outside := next((path for path in paths if path.startswith("/") or ".." in path.split("/")), None):
        raise UserError(f"meta/info.json names {outside}, which is not under {root}.")
    return episode._replace(videos=videos)


def _entry(episode: Episode, info: Info, names: list[str], verdicts: Mapping[str, Verdict]) -> Entry:
    """The first of `names` is the main stream."""
    main = episode.videos[names[0]][0] if names[0] in episode.videos else episode.data
    entry = Entry(
        main,
        label=episode.tasks[0] if episode.tasks else None,
        split=info.split_of(episode.number),
        group=f"episode {episode.number}",
        values={"episode_index": episode.number},
    )
    try:
        rows = Track(episode.data, first=_first_row(episode, info, verdicts[episode.data]))
        tracks = dict.fromkeys(names, rows)
        for name in episode.videos.keys() & tracks.keys():
            path = episode.videos[name][0]
            tracks[name] = Track(path, first=_first_frame(episode, info, name, verdicts[path]))
    except BadFile as error:
        return entry._replace(fault=f"episode {episode.number}, {error.path}: {error.reason}")
    first = tracks.pop(names[0]).first or 0
    return entry._replace(start=first, end=first + episode.length, in_frames=True, tracks=tracks)


def _first_row(episode: Episode, info: Info, verdict: Verdict) -> int:
    if isinstance(verdict, str):
        raise BadFile(episode.data, verdict)
    runs = verdict.index.details["episodes"]
    # A file of one episode may have been renamed, and still hold its old number.
    first, count = runs.get(str(episode.number), (0, 0)) if info.joins_episodes else (0, verdict.index.length)
    if count != episode.length:
        raise BadFile(episode.data, f"it has {count:,} rows of the episode, and meta/ says {episode.length:,}")
    return first


def _first_frame(episode: Episode, info: Info, camera: str, verdict: Verdict) -> int:
    """The stored times are rounded, and a frame too early would be another episode's. So it takes the nearest."""
    path, start, end = episode.videos[camera]
    if isinstance(verdict, str):
        raise BadFile(path, verdict)
    index = verdict.index
    times = index.start + np.array([start, end or 0]) + 0.5 / info.fps
    first, stop = frames_shown(index, times).tolist() if info.joins_episodes else (0, index.length)
    count = (index.length if end is None else stop) - first
    # A video may run on. At another rate, though, its frames would not be the rows'.
    has_other_rate = abs(index.rate / info.fps - 1) > 0.01
    if count < episode.length or (count > episode.length and has_other_rate):
        found = f"{count:,} frames at {index.rate:.4g} a second"
        raise BadFile(path, f"it has {found} of the episode, and meta/ says {episode.length:,} at {info.fps:g}")
    return first
