"""Finds the Parquet file and the rows of each episode."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeline.catalog.indexes import Verdict
from pipeline.domains.robots.columns import key_columns, row_order
from pipeline.domains.robots.meta import Episode, Info
from pipeline.errors import BadFile
from pipeline.records import FileIndex, Reader
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath

ROUNDING = 0.05  # in frames: a timestamp this close to frame_index / fps is not stored


class EpisodeRows(NamedTuple):
    """An episode's rows in one file, in the order of their frame_index."""

    path: str
    first: int
    length: int
    tasks: list[int]  # the values of task_index
    first_index: int | None  # the first value of `index`, or -1 if that does not count up by one
    odd_frames: list[int] | None  # frame_index, unless it is 0, 1, 2, ...
    odd_times: list[float] | None  # timestamp, unless it is frame_index / fps

    @property
    def frames(self) -> Ints:
        return np.arange(self.length) if self.odd_frames is None else np.array(self.odd_frames)

    def times(self, fps: float) -> np.ndarray:
        return self.frames / fps if self.odd_times is None else np.array(self.odd_times, float)


class RowsReader(Reader):
    """Indexes a file, with the `EpisodeRows` of each episode in it. An ordinary episode takes only a few numbers."""

    suffixes = (".parquet",)
    reads_stores = True

    fps: float

    def index(self, path: AnyPath) -> FileIndex:
        columns = key_columns(path, ["episode_index", "frame_index", "timestamp", "task_index", "index"])
        order = row_order(columns)
        if order is not None:
            columns = {name: values[order] for name, values in columns.items()}
        numbers = columns["episode_index"]
        firsts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
        episodes = {}
        for first, stop in zip(firsts, [*firsts[1:], len(numbers)]):
            episode_columns = {name: values[first:stop] for name, values in columns.items()}
            episodes[str(numbers[first])] = [
                first,
                stop - first,
                *self._summary(episode_columns, np.arange(stop - first)),
            ]
        return FileIndex(len(numbers), {"episodes": episodes, "is_sorted": order is None})

    def _summary(self, columns: dict[str, np.ndarray], steps: Ints) -> list[Any]:
        frames, times, index = columns.get("frame_index", steps), columns.get("timestamp"), columns.get("index")
        return [
            sorted(set(columns.get("task_index", steps[:0]).tolist())),
            None if index is None else int(index[0]) if (index == index[0] + steps).all() else -1,
            None if (frames == steps).all() else frames.tolist(),
            None if times is None or np.abs(times * self.fps - frames).max() < ROUNDING else times.tolist(),
        ]


class DataFiles:
    """All the files under data/. LeRobot reads every one, regardless of which file meta/ names for an episode."""

    def __init__(self, verdicts: Mapping[str, Verdict]) -> None:
        self.broken = {path: verdict for path, verdict in verdicts.items() if isinstance(verdict, str)}
        self.by_episode: dict[int, list[EpisodeRows]] = defaultdict(list)
        self.only_episode: dict[str, EpisodeRows] = {}  # for each file with just one episode: its rows
        self.unsorted: list[str] = []
        for path, verdict in verdicts.items():
            if isinstance(verdict, str):
                continue
            episodes = verdict.index.details["episodes"]
            for number, summary in episodes.items():
                rows = EpisodeRows(path, *summary)
                self.by_episode[int(number)].append(rows)
                if len(episodes) == 1:
                    self.only_episode[path] = rows
            if not verdict.index.details["is_sorted"]:
                self.unsorted.append(path)

    def rows_of(self, episode: Episode, info: Info) -> EpisodeRows:
        candidates = self.by_episode.get(episode.number, [])
        # In version 2, a file may have been renamed, and still hold its old number.
        named = None if info.joins_episodes else self.only_episode.get(episode.data)
        candidates = [named, *candidates] if named and named not in candidates else candidates
        whole = [rows for rows in candidates if rows.length == episode.length]
        if len(whole) > 1:
            fix = "Remove the stale file, or mend its episode_index"
            raise BadFile(whole[0].path, f"both it and {whole[1].path} have the episode's rows. {fix}")
        if whole:
            return whole[0]
        if not candidates:
            raise BadFile(episode.data, self.broken.get(episode.data, "neither it nor any other file has its rows"))
        if sum(rows.length for rows in candidates) == episode.length:
            raise BadFile(
                candidates[0].path, f"the episode goes on in {candidates[1].path}. Put its rows into one file"
            )
        counts = f"it has {candidates[0].length:,} rows of the episode, and meta/ says {episode.length:,}"
        raise BadFile(candidates[0].path, f"{counts}. Restore the rows, or mend the length")
