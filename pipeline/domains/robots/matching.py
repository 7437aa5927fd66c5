"""Finds the video frame for each row, and checks it against the dataset's other timing information.

Like LeRobot, it takes the frame at the episode's `from_timestamp` plus the row's `timestamp`. But it refuses an episode
if the rest of the dataset suggests that those frames show another moment.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from pipeline.common.clock import end_time, frame_times
from pipeline.domains.robots.meta import Episode, Info, VideoSpan
from pipeline.domains.robots.rows import EpisodeRows
from pipeline.errors import BadFile
from pipeline.records import FileIndex
from pipeline.seeding import Ints
from pipeline.video.kinds import CUT_OFF

Believed = Literal["timestamp", "frame_index", "from_timestamp", "task_index"]
Match = range | Ints | str  # an episode's frames in a video, or why it has none
DAY = 86_400  # seconds. A larger timestamp is a wall-clock time, and not a time in a video.
NEAR = 0.4  # in frames. Stored times are rounded, but a time half a frame away could mean either frame.


class Wanted(NamedTuple):
    """What one episode takes from a video."""

    number: int
    span: VideoSpan
    frames: Ints  # its rows' frame_index
    times: np.ndarray  # its rows' timestamp


@dataclass(frozen=True)
class FrameMatcher:
    info: Info
    believed: Sequence[Believed]

    def advice(self, column: Believed) -> str:
        """Returns the override that adds this column to `data.believe`, and removes the one that conflicts with it."""
        rival = {"timestamp": "frame_index", "frame_index": "timestamp"}.get(column)
        return (
            f"'data.believe=[{','.join([*(name for name in self.believed if name not in (rival, column)), column])}]'"
        )

    def check_clock(self, episode: Episode, rows: EpisodeRows) -> None:
        """Raises unless frame_index and timestamp give the rows one order and, for videos, the same moments."""
        if rows.odd_frames is None and rows.odd_times is None:
            return
        frames, times = rows.frames, rows.times(self.info.fps)
        usable: dict[Believed, bool] = {
            "timestamp": bool(np.isfinite(times).all() and (np.diff(times) > 0).all()),
            "frame_index": bool((np.diff(frames) > 0).all()),
        }
        agree = np.abs(times * self.info.fps - frames) < NEAR
        if any(usable.get(name) for name in self.believed) or (
            all(usable.values()) and (agree.all() or not episode.videos)
        ):
            return
        if agree.all():
            twice = frames[np.diff(frames).argmin()]
            raise BadFile(rows.path, f"it has the episode's frame_index {twice} twice. Remove one of those rows")
        row = agree.argmin()
        fault = f"frame_index {frames[row]} has the timestamp {times[row]:.6g}, at {self.info.fps:g} frames a second"
        ends = [span.end - span.start for span in episode.videos.values() if span.end is not None]
        usable["timestamp"] &= bool(times[0] >= 0 and times[-1] < min(ends, default=DAY) + 0.5 / self.info.fps)
        usable["frame_index"] &= bool(frames[-1] / self.info.fps < min(ends, default=DAY) - 0.5 / self.info.fps)
        ways_on = " or ".join(self.advice(name) for name in usable if usable[name])
        raise BadFile(
            rows.path, f"{fault}. " + (f"Say which column is right: {ways_on}" if ways_on else "Mend those columns")
        )

    def task_faults(
        self, episodes: Sequence[tuple[Episode, EpisodeRows]], tasks: Mapping[int, str]
    ) -> dict[int, BadFile]:
        """Finds the episodes with an unknown task, and those whose rows and meta/ name entirely different tasks."""
        # If the rows were relabelled frame by frame, the episodes' lists of tasks in meta/ are out of date.
        relabelled = any(len(rows.tasks) > max(len(episode.tasks), 1) for episode, rows in episodes)
        texts = set() if relabelled or "task_index" in self.believed else set(tasks.values())
        faults = {}
        for episode, rows in episodes:
            row_tasks = [tasks.get(number) for number in rows.tasks]
            stated = [text for text in episode.tasks if text in texts]
            if None in row_tasks:
                fault = (
                    f"it has the task_index {rows.tasks[row_tasks.index(None)]}. Add that to the list of tasks in meta/"
                )
            elif row_tasks and stated and set(row_tasks).isdisjoint(stated):
                fault = f'its task_index means "{row_tasks[0]:.80}", and meta/ says "{stated[0]:.80}". '
                fault += f"If the rows are right, add {self.advice('task_index')}"
            else:
                continue
            faults[episode.number] = BadFile(rows.path, fault)
        return faults

    def match(self, index: FileIndex, episodes: Sequence[Wanted], may_run_on: bool) -> dict[int, Match]:
        """Finds the frames of all the episodes in one video.

        `may_run_on` allows spare frames at the video's end, for a dataset with episodes that meta/ does not list.
        """
        video = _Video(index, self.info.fps)
        if "frame_index" in self.believed:
            episodes = [episode._replace(times=video.counted(episode)) for episode in episodes]
        episodes = sorted(episodes, key=lambda episode: (episode.span.start, episode.times[0]))
        stops = [episode.span.start for episode in episodes[1:]] + [video.end]
        matches = {episode.number: self._frames(video, episode, stop) for episode, stop in zip(episodes, stops)}
        doubts = self._overlaps(video, episodes)
        if len(episodes) > 1 and (doubt := self._wrong_length(video, episodes, may_run_on)):
            doubts = dict.fromkeys(matches, doubt)
        for number, doubt in doubts.items():
            match = matches[number]
            if not (isinstance(match, str) and match.endswith(self.advice("frame_index"))):  # that advice fixes both
                matches[number] = doubt
        return matches

    def _frames(self, video: "_Video", episode: Wanted, stop: float) -> Match:
        if episode.times[0] < -video.step / 2:
            return "its first row lies before the episode's from_timestamp. Count timestamp and frame_index from 0"
        times = episode.span.start + episode.times
        frames = video.nearest(times)
        is_near = np.abs(video.times[frames] - times) < NEAR * video.step
        if is_near.all() and not video.has_other_rate:
            return _as_range(frames)
        count = int(np.diff(video.times.searchsorted(np.array([episode.span.start, stop]) - video.step / 2))[0])
        is_one_for_one = count == episode.frames[-1] + 1
        if is_near.all() and (is_one_for_one or "timestamp" in self.believed):
            return _as_range(frames)
        has_frames = f"it has {count:,} frames at {video.rate:.4g} a second of the episode"
        fault = f"{has_frames}, for {len(times):,} rows at {self.info.fps:g}"
        if is_near.all():
            return f"{fault}. To take the frames at the rows' times, add {self.advice('timestamp')}"
        fault += f", and none at {times[is_near.argmin()]:.3f} s"
        if is_one_for_one and "frame_index" not in self.believed:
            return f"{fault}. If each row has one frame, add {self.advice('frame_index')}"
        return f"{fault}. Restore the video, or mend the rows' timestamp and frame_index"

    def _overlaps(self, video: "_Video", episodes: Sequence[Wanted]) -> dict[int, str]:
        """Returns a fault for each episode that overlaps another. Either one lacks frames, or the next begins too
        early.
        """
        faults: dict[int, str] = {}
        half = video.step / 2
        for one, other in pairwise(episodes):
            begin = other.span.start + (other.times[0] if other.span.start == one.span.start else 0)
            last = one.span.start + one.times[-1]
            if last < begin - half:
                continue
            fault = f"episode {one.number} has a row at {last:.3f} s, and episode {other.number} begins at {begin:.3f}"
            if one.span.end is not None and one.span.end < begin + half:
                faults[one.number] = f"{fault}. Restore the frames that it lacks"
            elif "from_timestamp" not in self.believed:
                fix = f"Mend their from_timestamp or, if they do share frames, add {self.advice('from_timestamp')}"
                faults |= dict.fromkeys([one.number, other.number], f"{fault}. {fix}")
        return faults

    def _wrong_length(self, video: "_Video", episodes: Sequence[Wanted], may_run_on: bool) -> str | None:
        """Returns a fault if the video has more or fewer frames than its episodes need.

        A lost or added frame shifts all later ones, and nothing shows where the shift begins.
        """
        if "from_timestamp" in self.believed:
            return None
        before, last = episodes[-2:]
        half = video.step / 2
        needed = last.span.start + last.times[-1]
        if needed > video.times[-1] + half:
            # LeRobot's writer measures each episode's own video, so its times show whether only the last episode is
            # short.
            ends = [(before.span.end, last.span.start), (last.span.end, video.end)]
            if CUT_OFF in video.corrections or all(end is not None and abs(end - at) < half for end, at in ends):
                return None
            fault, cause = f"{round((needed - video.times[-1]) * video.rate) or 1:,} fewer", "only its end is missing"
        else:
            spare = video.end - max(needed + 1 / min(video.rate, self.info.fps), last.span.end or 0)
            # More spare time may be a whole unlisted episode.
            if may_run_on or not half < spare < min(np.ptp(episode.times) for episode in episodes):
                return None
            fault, cause = f"{round(spare * video.rate):,} more", "it only runs on at its end"
        return (
            f"it has {len(video.times):,} frames, {fault} than its {len(episodes):,} episodes need, so any of them may "
            f"show other moments than its rows. Restore the video or, if {cause}, add {self.advice('from_timestamp')}"
        )


class _Video:
    """A video's clock."""

    def __init__(self, index: FileIndex, fps: float) -> None:
        self.times = frame_times(index)
        self.middles = (self.times[1:] + self.times[:-1]) / 2
        self.end = end_time(index)
        steps = np.diff(self.times)
        # The steps between frames, without gaps.
        usual = steps[steps < 1.5 * np.median(steps)] if index.times and len(steps) else steps[:0]
        self.rate = float(1 / usual.mean()) if usual.any() else index.rate
        self.step = 1 / max(self.rate, fps)
        self.has_other_rate = abs(self.rate / fps - 1) > 0.01
        self.corrections = index.corrections

    def nearest(self, times: np.ndarray) -> Ints:
        return self.middles.searchsorted(times)

    def counted(self, episode: Wanted) -> np.ndarray:
        """Returns the times of the episode's frames from its start, taking frame_index as a count of video frames."""
        frames = self.nearest(np.array(episode.span.start)) + episode.frames
        inside = frames.clip(0, len(self.times) - 1)
        return self.times[inside] + (frames - inside) / self.rate - episode.span.start


def _as_range(frames: Ints) -> Match:
    steps = frames[1:] - frames[:-1]
    if (steps == 1).all():
        return range(int(frames[0]), int(frames[-1]) + 1)
    return frames if steps.min() > 0 else "two rows of the episode have the same frame of it. Mend their timestamp"
