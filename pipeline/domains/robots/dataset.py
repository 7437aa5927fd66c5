"""Opens a dataset, and finds where each episode's rows and frames lie."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np

from pipeline.catalog.indexes import Verdict
from pipeline.domains.robots.earlier import RunsReader, earlier_tracks
from pipeline.domains.robots.matching import FrameMatcher, Match, Wanted
from pipeline.domains.robots.meta import Episode, read_episodes, read_tasks
from pipeline.domains.robots.rows import DataFiles, EpisodeRows, RowsReader
from pipeline.errors import BadFile, UserError
from pipeline.records import Reader, Track
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import find_files

Index = Callable[[Reader, Sequence[str]], dict[str, Verdict]]
Tracks = tuple[Track, dict[str, Track]]  # the track of an episode's rows, and one for each of its videos


class Dataset:
    """An opened dataset. `tracks` has the tracks of each chosen episode, or the error that makes it unusable.

    The argument `videos` has the reader of each video camera to deliver.
    """

    def __init__(
        self,
        root: AnyPath,
        matcher: FrameMatcher,
        videos: Mapping[str, Reader],
        chosen: Collection[int] | None,
        index: Index,
    ) -> None:
        self.info = info = matcher.info
        self.matcher = matcher
        self.tasks = read_tasks(root)
        listed, self.broken = read_episodes(root, info, videos)
        self.episodes = {episode.number: episode for episode in _with_real_paths(root, listed)}
        if unknown := set(chosen or ()) - self.episodes.keys():
            numbers = f"{len(listed):,} episodes, from {min(self.episodes)} to {max(self.episodes)}"
            raise UserError(f"data.episodes: {root} has no episode {min(unknown)}. It has {numbers}.")
        self.chosen = [self.episodes[number] for number in sorted(set(chosen or self.episodes))]
        self.videos_moved = listed != list(self.episodes.values())

        data_files = find_files(root / "data", [".parquet"]) if (root / "data").is_dir() else []
        paths = {*(f"data/{name}" for name in data_files), *(episode.data for episode in listed)}
        self.files = DataFiles(index(RowsReader(fps=info.fps), sorted(paths)))
        self.broken |= {path: why for path, why in self.files.broken.items() if why != "missing"}
        self.unlisted = sorted(self.files.by_episode.keys() - self.episodes.keys())
        self.videos: dict[str, Verdict] = {}
        self.indexed: dict[str, dict[str, Verdict]] = defaultdict(dict)  # the same, by the readers' `index_key`
        for name, reader in videos.items():
            verdicts = index(reader, [episode.videos[name].path for episode in self.chosen])
            self.videos |= verdicts
            self.indexed[reader.index_key()] |= verdicts

        self.faults: dict[int, BadFile] = {}
        self.rows: dict[int, EpisodeRows] = {}
        self.picks: dict[str, Ints] = {}  # for each video whose rows skip frames: the frames that the rows use
        self._find_rows()
        matches = {name: self._match(name) for name in videos}
        self.tracks = {episode.number: self._tracks(episode, matches) for episode in self.chosen}
        self.sorts = bool(self.files.unsorted)
        self.skips = any(rows.odd_frames for rows in self.rows.values())

    def read_as_begun(self, index: Index) -> bool:
        """Switches to the rows and frames that release 0.3 took. Returns whether any differ from the current ones."""
        verdicts = self.videos | index(RunsReader(), [episode.data for episode in self.chosen])
        differs = self.sorts or self.skips or bool(self.picks)
        self.sorts, self.skips, self.picks = False, False, {}
        for episode in self.chosen:
            now = self.tracks[episode.number]
            try:
                self.tracks[episode.number] = earlier_tracks(episode, self.info, verdicts)
                differs |= self.tracks[episode.number] != now
            except BadFile as error:
                self.tracks[episode.number] = error
                differs |= not isinstance(now, BadFile)
        return differs

    def _find_rows(self) -> None:
        for number, episode in self.episodes.items():
            try:
                if episode.fault:
                    raise BadFile("meta/", episode.fault)
                rows = self.files.rows_of(episode, self.info)
                self.matcher.check_clock(episode, rows)
                self.rows[number] = rows
            except BadFile as error:
                self.faults[number] = error.with_traceback(None)
        self.faults |= self.matcher.task_faults([(self.episodes[n], rows) for n, rows in self.rows.items()], self.tasks)

    def _match(self, camera: str) -> dict[int, Match]:
        by_video: dict[str, list[Episode]] = defaultdict(list)
        for episode in self.episodes.values():
            by_video[episode.videos[camera].path].append(episode)
        may_run_on = bool(self.broken or self.unlisted) or (self.info.total_episodes or 0) > len(self.episodes)
        matches: dict[int, Match] = {}
        for path, episodes in by_video.items():
            verdict = self.videos.get(path, "not chosen")
            if isinstance(verdict, str):
                matches |= {episode.number: verdict for episode in episodes}
                continue
            wanted = [self._wanted(episode, camera, verdict.index.length) for episode in episodes]
            in_video = self.matcher.match(verdict.index, wanted, may_run_on)
            matches |= self._among_picks(path, in_video) if np.ndarray in map(type, in_video.values()) else in_video
        return matches

    def _wanted(self, episode: Episode, camera: str, most: int) -> Wanted:
        """Returns what an episode needs from a video. One without usable rows still occupies its frames there."""
        rows = self.rows.get(episode.number)
        frames = rows.frames if rows else np.arange(min(max(episode.length, 1), 2 * most))
        times = rows.times(self.info.fps) if rows and rows.odd_times else frames / self.info.fps
        return Wanted(episode.number, episode.videos[camera], frames, times)

    def _among_picks(self, path: str, matches: dict[int, Match]) -> dict[int, Match]:
        usable = {number: frames for number, frames in matches.items() if not isinstance(frames, str)}
        picks = self.picks[path] = np.unique(np.concatenate(list(usable.values())))
        for number, frames in usable.items():
            first, last = picks.searchsorted([frames[0], frames[-1]]).tolist()
            is_unbroken = last - first + 1 == len(frames)
            matches[number] = range(first, last + 1) if is_unbroken else "another episode has the frames that it skips"
        return matches

    def _tracks(self, episode: Episode, matches: Mapping[str, Mapping[int, Match]]) -> Tracks | BadFile:
        if episode.number in self.faults:
            return self.faults[episode.number]
        videos = {}
        for name, span in episode.videos.items():
            frames = matches[name][episode.number]
            if isinstance(frames, str):
                return BadFile(span.path, frames)
            videos[name] = Track(span.path, first=int(frames[0]))
        rows = self.rows[episode.number]
        return Track(rows.path, first=rows.first), videos


def _with_real_paths(root: AnyPath, episodes: list[Episode]) -> list[Episode]:
    """Corrects the episodes' video paths. Some datasets have video/ where info.json says videos/, or the reverse."""

    @cache
    def inside(path: str) -> str:
        if path.startswith("/") or ".." in path.split("/"):
            raise UserError(f"meta/info.json names {path}, which is not under {root}.")
        return path

    @cache
    def real_path(path: str) -> str:
        folder, _, rest = inside(path).partition("/")
        other = {"videos": f"video/{rest}", "video": f"videos/{rest}"}.get(folder, path)
        return other if not (root / path).is_file() and (root / other).is_file() else path

    return [
        episode._replace(
            data=inside(episode.data),
            videos={name: span._replace(path=real_path(span.path)) for name, span in episode.videos.items()},
        )
        for episode in episodes
    ]
