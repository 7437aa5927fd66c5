"""Lets a run of release 0.3 resume with the same rows and frames. That release took both in file order."""

from collections.abc import Mapping

import numpy as np

from pipeline.catalog.indexes import Verdict
from pipeline.common.clock import frames_shown
from pipeline.domains.robots.columns import ColumnReader, key_columns
from pipeline.domains.robots.meta import Episode, Info
from pipeline.errors import BadFile
from pipeline.records import FileIndex, Track
from pipeline.storage.base import AnyPath


class RunsReader(ColumnReader):
    """Indexes a file with the last unbroken run of each episode's rows."""

    column: str = "episode_index"

    def index(self, path: AnyPath) -> FileIndex:
        episodes = key_columns(path, [self.column])[self.column]
        firsts = np.flatnonzero(np.diff(episodes, prepend=-1))
        runs = zip(episodes[firsts].tolist(), firsts.tolist(), np.diff(firsts, append=len(episodes)).tolist())
        return FileIndex(len(episodes), {str(episode): [first, count] for episode, first, count in runs})


def earlier_tracks(episode: Episode, info: Info, verdicts: Mapping[str, Verdict]) -> tuple[Track, dict[str, Track]]:
    """Returns the track of the episode's rows, and that of each of its videos."""

    def index_of(path: str) -> FileIndex:
        if isinstance(verdict := verdicts[path], str):
            raise BadFile(path, verdict)
        return verdict.index

    index = index_of(episode.data)
    first_row, count = index.details.get(str(episode.number), (0, 0)) if info.joins_episodes else (0, index.length)
    if count != episode.length:
        raise BadFile(episode.data, f"it has {count:,} rows of the episode, and meta/ says {episode.length:,}")
    videos = {}
    for name, (path, start, end) in episode.videos.items():
        index = index_of(path)
        times = index.start + np.array([start, end or 0]) + 0.5 / info.fps
        first, stop = frames_shown(index, times).tolist() if info.joins_episodes else (0, index.length)
        count = (index.length if end is None else stop) - first
        if count < episode.length or (count > episode.length and abs(index.rate / info.fps - 1) > 0.01):
            raise BadFile(path, f"it has {count:,} frames of the episode, and meta/ says {episode.length:,}")
        videos[name] = Track(path, first=first)
    return Track(episode.data, first=first_row), videos
