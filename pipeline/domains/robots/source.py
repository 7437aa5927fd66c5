"""From episodes to entries. The first camera is the main stream, and every other stream is in step with it."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import xxhash
from pydantic import Field, NonNegativeInt, field_validator

from pipeline.catalog.indexes import Verdict
from pipeline.catalog.items import Item
from pipeline.catalog.labels import Labels, Listing
from pipeline.catalog.reading import GOES_ON, reading
from pipeline.catalog.sources.base import load_splits, loading
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.listing import open_root
from pipeline.catalog.splits import Splits
from pipeline.catalog.streams.columns import Locate
from pipeline.common.files import printable
from pipeline.domains.robots.columns import ColumnReader, PictureReader, TaskReader
from pipeline.domains.robots.dataset import Dataset
from pipeline.domains.robots.depth import DepthPictureReader, DepthVideoReader, GreyDepthReader
from pipeline.domains.robots.differences import differences
from pipeline.domains.robots.generated import write_episodes
from pipeline.domains.robots.matching import Believed, FrameMatcher
from pipeline.domains.robots.meta import Episode, Info, read_info, read_tasks
from pipeline.domains.robots.picked import PickedReader, picked_index
from pipeline.errors import BadFile, Diagnostic, UserError
from pipeline.records import Column, Entry, Reader, StreamKind, with_index
from pipeline.seeding import derive
from pipeline.storage.base import AnyPath

log = logging.getLogger(__name__)
STATE, ACTION = "observation.state", "action"
SHOWN_FILES = 5
OTHER_NAMES = {STATE: ("state", "observation.states"), ACTION: ("actions",)}


class LeRobotKeys(Videos):
    """The keys that one dataset and a mix of several share."""

    # The episodes to use, by their `episode_index`, or null for all.
    episodes: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    # The cameras to deliver, or null for all. The first one that is not a depth camera is also `inputs`.
    cameras: list[str] | None = None
    # How depth cameras arrive: `mm` is one channel of float32 millimetres, and `rgb` reads them as ordinary pictures.
    depth: Literal["mm", "rgb"] = "mm"
    # The feature to deliver as `observation.state`. Null takes the feature of that name, or else `state`.
    state: str | None = None
    # The feature to deliver as `action`. Null takes the feature of that name, or else `actions`.
    action: str | None = None
    # The columns to trust where the dataset contradicts itself: `timestamp` or `frame_index`, `from_timestamp`, and
    # `task_index`. Otherwise such episodes are unusable, and the message says which column to name.
    believe: list[Believed] = []

    @field_validator("believe")
    @classmethod
    def _check_believed(cls, believed: list[Believed]) -> list[Believed]:
        if "timestamp" in believed and "frame_index" in believed:
            raise ValueError("name timestamp or frame_index, but not both")
        return believed


class LeRobot(LeRobotKeys):
    """A LeRobot dataset of version 2 or 3, whose episodes are the items. Without `root`, they are generated.
    `data.streams` names further features to deliver, such as `next.reward`.
    """

    groups_are_local = True  # every dataset numbers its episodes from 0

    _dataset: Dataset | None = None  # while it is being loaded

    def generate(self, folder: Path) -> None:
        write_episodes(folder)

    def read_as(self, labels: Labels, keep: Sequence[str] = (), readers: Mapping[str, Reader] = {}) -> Self:
        """Reads the requested columns as streams. There is no table, so each must be one of the dataset's features."""
        features = [name for name in dict.fromkeys([*self.streams, *self.keep, *keep]) if name != "episode_index"]
        as_streams = self.model_copy(update={"streams": tuple(features), "keep": ()})
        return Videos.read_as(as_streams, labels, (), readers)

    def readers(self) -> list[Reader]:
        raise UserError(
            "This command takes single files, and a robot's sample is more than that. "
            "Score other episodes with clipline evaluate RUN data.root=DIR, or use clipline export."
        )

    def folder(self) -> AnyPath:
        if self.root is None:
            return super().folder()
        reader = self.reader()
        return open_root(self, self.root, reader, (*reader.suffixes, ".parquet", ".jsonl"))

    def passed_over(self, root: AnyPath) -> list[str]:
        return []

    def fixed(self) -> dict[str, Any]:
        keys: dict[str, Any] = {
            "state": self.state,
            "action": self.action,
            "cameras": self.cameras,
            "depth": self.depth,
        }
        root = self.folder()
        scales = {
            name: feature.depth_scale.model_dump()
            for name, feature in read_info(root).features.items()
            if feature.is_depth
        }
        keys |= {"believe": sorted(self.believe), "depth (its scales in info.json)": scales}
        texts = derive(json.dumps(read_tasks(root), sort_keys=True))
        return super().fixed() | keys | {"tasks (the digest of their texts)": f"{texts:016x}"}

    def _cameras(self, info: Info) -> list[str]:
        cameras = self.cameras or info.cameras
        if not cameras or not set(cameras) <= set(info.cameras):
            raise UserError(f"data.cameras: this dataset's cameras are: {', '.join(info.cameras) or 'none'}.")
        return list(dict.fromkeys(cameras))

    def _numbers(self, info: Info) -> dict[str, str]:
        """Maps the name of each stream of numbers to the feature that it reads."""
        known = [name for name in info.features if name not in info.cameras]
        chosen = {}
        for name, key, given in [(STATE, "state", self.state), (ACTION, "action", self.action)]:
            feature = next(
                (candidate for candidate in ([given] if given else [name, *OTHER_NAMES[name]]) if candidate in known),
                None,
            )
            if feature:
                chosen[name] = feature
            elif given or name == ACTION or name in self.streams:
                raise UserError(f'The dataset has no "{given or name}". Set data.{key} to one of: {", ".join(known)}.')
        for name in self.streams:
            if name not in (*known, *chosen, *self._cameras(info)):
                raise UserError(f'The dataset has no feature "{name}", only {", ".join(info.features)}.')
        return {name: name for name in self.streams if name in known} | chosen

    def _opened_dataset(self, root: AnyPath) -> Dataset:
        if self._dataset:
            return self._dataset
        if self.annotations or self.offsets:
            raise UserError("data=lerobot reads its own meta/ folder. Leave data.annotations and data.offsets out.")
        info = read_info(root)
        self._numbers(info)  # so that a mistake in a name shows before any file is indexed
        videos = {
            name: self._video_reader(info, name, self.depth == "mm" and info.features[name].is_depth)
            for name in self._cameras(info)
            if info.features[name].dtype == "video"
        }
        index = partial(Videos.index_files, self, root)
        dataset = Dataset(root, FrameMatcher(info, self.believe), videos, self.episodes, index)
        if self.known_items.as_begun and self.known_items.places and dataset.read_as_begun(index):
            log.warning(f"The rows or frames of {root} do not follow the order of their files. {GOES_ON}")
        return dataset

    def _video_reader(self, info: Info, name: str, as_depth: bool, picks_digest: int = 0) -> Reader:
        if as_depth:
            scale = info.features[name].depth_scale
            return DepthVideoReader(scale=scale, short_side=self.short_side, picks_digest=picks_digest)
        return PickedReader(short_side=self.short_side, picks_digest=picks_digest) if picks_digest else self.reader()

    def _camera_reader(self, dataset: Dataset, name: str, holds_depth: bool, as_inputs: bool = False) -> Reader:
        info = dataset.info
        if info.features[name].dtype == "video":
            digest = derive(*(xxhash.xxh3_64_intdigest(picks.tobytes()) for picks in dataset.picks.values()))
            skips = any(episode.videos[name].path in dataset.picks for episode in dataset.chosen)
            return self._video_reader(info, name, holds_depth and not as_inputs, digest if skips else 0)
        keys: dict[str, Any] = {"column": name, "fps": info.fps, "short_side": self.short_side, "sorts": dataset.sorts}
        if not holds_depth:
            return PictureReader(**keys)
        kind = GreyDepthReader if as_inputs else DepthPictureReader
        return kind(in_metres=info.features[name].depth_scale.depth_unit == "m", **keys)

    def _holds_depth(self, root: AnyPath, dataset: Dataset) -> dict[str, bool]:
        """Says for each camera whether it holds depth. As in LeRobot, pictures of 16 or 32 bits count even if
        unflagged.
        """
        holds = {}
        for name in self._cameras(dataset.info):
            feature = dataset.info.features[name]
            holds[name] = self.depth == "mm" and feature.is_depth
            if self.depth == "mm" and not feature.is_depth and feature.dtype == "image" and dataset.rows:
                path = next(iter(dataset.rows.values())).path
                verdicts = super().index_files(root, DepthPictureReader(column=name, fps=dataset.info.fps), [path])
                holds[name] = not isinstance(verdicts[path], str)
        return holds

    def _main_camera(self, root: AnyPath, dataset: Dataset) -> tuple[str, bool]:
        """Returns the camera of `inputs`, and whether it is a depth camera, which is used only if there is no other."""
        return min(self._holds_depth(root, dataset).items(), key=lambda pair: pair[1])

    def index_files(self, root: AnyPath, reader: Reader, paths: Sequence[str]) -> dict[str, Verdict]:
        dataset = self._opened_dataset(root)
        known = dataset.indexed.get(reader.index_key(), {})
        is_known = all(path in known for path in paths)
        verdicts = {path: known[path] for path in paths} if is_known else super().index_files(root, reader, paths)
        if isinstance(reader, PickedReader) and reader.picks_digest:
            for path, picks in dataset.picks.items():
                if not isinstance(stored := verdicts.get(path, ""), str):
                    verdicts[path] = with_index(stored, picked_index(stored.index, picks, dataset.info.fps))
        return verdicts

    def listing(self, root: AnyPath) -> Listing:
        dataset = self._opened_dataset(root)
        main, is_depth = self._main_camera(root, dataset)
        cameras = [name for name in self._cameras(dataset.info) if name != main or is_depth]
        names = [*cameras, *self._numbers(dataset.info), "task"]
        for path, reason in dataset.broken.items():
            reading().leave_out(path, reason)
        return [_entry(dataset, episode, main, names) for episode in dataset.chosen], None

    def with_tracks(
        self, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate
    ) -> tuple[list[Item], dict[str, StreamKind]]:
        dataset = self._opened_dataset(root)
        kinds = {
            name: StreamKind(self._camera_reader(dataset, name, is_depth), "depth" if is_depth else "pictures")
            for name, is_depth in self._holds_depth(root, dataset).items()
            if name in items[0].entry.tracks
        }
        for name, key in self._numbers(dataset.info).items():
            reader = ColumnReader(column=key, sorts=dataset.sorts, parts=dataset.info.features[key].parts)
            kinds[name] = StreamKind(reader, "numbers")
        kinds["task"] = StreamKind(TaskReader(texts=dataset.tasks, sorts=dataset.sorts, skips=dataset.skips))
        items, of_fields = super().with_tracks(root, items, self.stream_readers, locate)
        return items, kinds | of_fields

    def diagnose(self, root: AnyPath, items: Sequence[Item]) -> list[Diagnostic]:
        dataset = self._opened_dataset(root)
        texts = []
        if dataset.broken:
            files = "; ".join(f"{path} is {why}" for path, why in list(dataset.broken.items())[:SHOWN_FILES])
            texts.append(
                f"{root} has {len(dataset.broken):,} broken files, as a recording that was killed leaves them: "
                f"{files}. Their episodes are left out."
            )
        used = {rows.path for rows in dataset.rows.values()} if not dataset.info.joins_episodes else set()
        if unlisted := [number for number in dataset.unlisted if dataset.files.by_episode[number][0].path not in used]:
            example = f"episode {unlisted[0]} in {dataset.files.by_episode[unlisted[0]][0].path}"
            texts.append(f"{len(unlisted):,} episodes of {root} are left out, as meta/ lacks them, such as {example}.")
        if mismatches := differences(dataset, items, self._main_camera(root, dataset)[0], self._numbers(dataset.info)):
            texts.append(f"{root} differs from its own meta/, and the files are believed: {'; '.join(mismatches)}.")
        self._dataset = None  # this is its last use, and the catalogs need the memory
        return [Diagnostic(printable(text)) for text in texts]

    def item_columns(self, items: list[Item], classes: list[str]) -> dict[str, Column]:
        numbers = np.array([item.entry.values["episode_index"] for item in items], np.int64)
        return super().item_columns(items, classes) | {"episode_index": numbers}

    def load_afresh(self, splits: Collection[str], classes: list[str] | None, strict: bool) -> Splits:
        with loading(self, classes):
            root = self.folder()
            opened = self.model_copy()
            opened._dataset = self._opened_dataset(root)
            name, is_depth = self._main_camera(root, opened._dataset)
            reader = self._camera_reader(opened._dataset, name, is_depth, as_inputs=True)
            loaded = load_splits(opened, root, reader, splits, classes, strict)
        named = {
            split: replace(catalog, main_name=None if is_depth else name) for split, catalog in loaded.catalogs.items()
        }
        return replace(loaded, catalogs=named)


def _entry(dataset: Dataset, episode: Episode, main: str, names: list[str]) -> Entry:
    """Returns an episode's entry. `main` is the camera of `inputs`, and `names` are the further streams."""
    entry = Entry(
        episode.videos[main].path if main in episode.videos else episode.data,
        label=episode.tasks[0] if episode.tasks else None,
        split=dataset.info.split_of(episode.number),
        group=f"episode {episode.number}",
        values={"episode_index": episode.number},
    )
    episode_tracks = dataset.tracks[episode.number]
    if isinstance(episode_tracks, BadFile):
        return entry._replace(
            fault=printable(f"episode {episode.number}, {episode_tracks.path}: {episode_tracks.reason}")
        )
    rows, videos = episode_tracks
    path, _, first = videos.get(main, rows)
    tracks = {name: videos.get(name, rows) for name in names}
    return entry._replace(path=path, start=first, end=(first or 0) + episode.length, in_frames=True, tracks=tracks)
