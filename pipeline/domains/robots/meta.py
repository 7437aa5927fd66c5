"""What a dataset's meta/ folder says of it.

Version 2 has one Parquet file and one video for each episode. Version 3 joins many episodes in each, and says where
each begins in each camera's file.
"""

import math
import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator, model_validator

from pipeline.catalog.reading import stop_unless_begun
from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables.files import check_size, parse_json, read_text
from pipeline.catalog.tables.parquet import open_parquet
from pipeline.errors import BadFile, UserError
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import LFS_POINTER, find_files, is_lfs_pointer

MetaRow = dict[str, Any]
DEPTH_FLAGS = ("is_depth_map", "video.is_depth_map")


class DepthScale(BaseModel):
    """What a depth camera's values stand for. The defaults are LeRobot's, and distances are in metres."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    depth_min: float = 0.01  # the distance of a video's lowest code
    depth_max: float = 10.0  # the distance of its highest code
    shift: float = 3.5
    use_log: bool = True
    depth_unit: Literal["m", "mm"] | None = None  # the unit of depth that is stored as pictures

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.depth_max <= self.depth_min or (self.use_log and self.depth_min + self.shift <= 0):
            raise ValueError("depth_max must be above depth_min, and depth_min + shift above 0")
        return self


class Feature(BaseModel):
    dtype: str
    shape: list[int] = []
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # early datasets have this instead of `info`
    names: Any = None

    @property
    def stated(self) -> dict[str, Any]:
        return (self.video_info or {}) | (self.info or {})

    @property
    def is_depth(self) -> bool:
        return any(info.get(key) for info in (self.info, self.video_info) if info for key in DEPTH_FLAGS)

    @property
    def depth_scale(self) -> DepthScale:
        given = {key.removeprefix("video."): value for key, value in (self.info or {}).items() if value is not None}
        return DepthScale.model_validate(given)

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.dtype in ("video", "image"):
            _ = self.depth_scale
        return self

    @property
    def parts(self) -> list[str]:
        """Returns the names of the feature's values. info.json has a list, a list of lists, or {"motors": [...]}."""
        names = list(self.names.values()) if isinstance(self.names, dict) else self.names
        groups = [group if isinstance(group, list) else [group] for group in names] if isinstance(names, list) else []
        parts = [str(name) for group in groups for name in group]
        return parts if [len(parts)] == self.shape else []


class Info(BaseModel):
    """The content of meta/info.json."""

    codebase_version: str
    fps: float = Field(gt=0, le=1e6)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: int | None = None
    total_frames: int | None = None
    total_tasks: int | None = None
    splits: dict[str, str] = {}

    @field_validator("data_path", "video_path")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        """Allows only plain names in a path template. `format` could also read attributes, or pad to any width."""
        if template and not re.fullmatch(r"([^{}]|\{\w+(:0?\d?d)?\})+", template):
            raise ValueError("only plain names may stand in braces, as in {file_index:03d}")
        return template

    @property
    def joins_episodes(self) -> bool:
        return self.codebase_version.lstrip("v").startswith("3")

    @property
    def cameras(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.dtype in ("video", "image")]

    def splits_of(self, episode: int) -> list[str]:
        """Returns the splits whose range, such as "0:50", has this episode. Most datasets call all episodes "train"."""
        spans = {name: span.partition(":") for name, span in self.splits.items()}
        return [
            name
            for name, (first, _, stop) in spans.items()
            if first.isdecimal() and stop.isdecimal() and int(first) <= episode < int(stop)
        ]

    def split_of(self, episode: int) -> str | None:
        return next((SPLITS.get(name.lower()) for name in self.splits_of(episode)), None)


class VideoSpan(NamedTuple):
    """Where an episode lies in a camera's video."""

    path: str
    start: float  # from_timestamp
    end: float | None  # to_timestamp, which is the last frame's end in most datasets, and its beginning in some


class Episode(NamedTuple):
    number: int
    length: int
    tasks: list[str]
    data: str  # the path of its Parquet file, as stated
    videos: dict[str, VideoSpan]  # by camera
    indexes: tuple[Any, Any] | None = None  # dataset_from_index and dataset_to_index
    fault: str | None = None


def read_info(root: AnyPath) -> Info:
    path = root / "meta/info.json"
    if not path.is_file():
        raise UserError(f"{root} has no meta/info.json. Set data.root to the folder that holds meta/ and data/.")
    values = parse_json(read_text(path, "utf-8"), path)
    if not isinstance(values, dict):
        raise UserError(f"{path} is not LeRobot's JSON.")
    version = str(values.get("codebase_version"))
    if version.lstrip("v")[:2] not in ("2.", "3."):
        raise UserError(f"{path} is of version {version[:20]}, and only 2 and 3 are read. Convert it with LeRobot.")
    if (storage := values.get("storage_format")) not in (None, "lerobot"):
        raise UserError(f"{path} has the storage_format {storage!s:.20}. Take the dataset's Parquet and video files.")
    try:
        return Info.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, fault['loc'])):.200}: {fault['msg']}.") from None


def read_episodes(root: AnyPath, info: Info, videos: Collection[str]) -> tuple[list[Episode], dict[str, str]]:
    """Returns the episodes with their spans in these cameras' videos, and the fault of each broken episode list."""
    if info.joins_episodes:
        folder = root / "meta/episodes"
        names = [f"meta/episodes/{name}" for name in find_files(folder, [".parquet"])] if folder.is_dir() else []
    else:
        names = ["meta/episodes.jsonl"]
    if not names or not (root / names[0]).is_file():
        expected = "meta/episodes/ with Parquet files" if info.joins_episodes else "meta/episodes.jsonl"
        raise UserError(f"info.json says that {root} is of version {info.codebase_version}, but it has no {expected}.")
    episodes: dict[int, Episode] = {}
    broken: dict[str, str] = {}
    for name in names:
        rows, fault = _rows(root / name)
        broken |= {name: fault} if fault else {}
        for place, row in enumerate(rows, 1):
            try:
                episode = _episode(row, info, videos)
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                why = f"it lacks {error}, or the paths in info.json do not fit" if type(error) is KeyError else error
                raise UserError(f"{root / name}, row {place}: {why!s:.300}.") from None
            if episodes.get(episode.number, episode) != episode:
                episode = episode._replace(fault="it lists the episode twice, and differently. Remove the stale row")
            episodes[episode.number] = episode
    if not episodes:
        why = broken.get(names[0], "empty")
        raise UserError(f"{root} lists no episode: {names[0]} is {why}. Restore it from a copy, or record again.")
    return [episodes[number] for number in sorted(episodes)], broken


def _episode(row: MetaRow, info: Info, cameras: Collection[str]) -> Episode:
    number = int(row["episode_index"])

    def path(template: str, prefix: str, **names: str) -> str:
        if info.joins_episodes:
            return template.format(
                chunk_index=row[f"{prefix}/chunk_index"], file_index=row[f"{prefix}/file_index"], **names
            )
        return template.format(episode_chunk=number // info.chunks_size, episode_index=number, **names)

    def seconds(key: str) -> float:
        if not isinstance(row[key], int | float) or not math.isfinite(row[key]):
            raise ValueError(f"{key} is {row[key]!r:.40}, and must be a number of seconds")
        return float(row[key])

    videos = {}
    for name in cameras:
        start, end = f"videos/{name}/from_timestamp", f"videos/{name}/to_timestamp"
        videos[name] = VideoSpan(
            path(info.video_path or "", f"videos/{name}", video_key=name),
            seconds(start) if info.joins_episodes and start in row else 0.0,
            None if row.get(end) in (None, math.inf) or row[end] != row[end] else seconds(end),  # NaN is an empty cell
        )
    tasks = row.get("tasks") or []
    tasks = [tasks] if isinstance(tasks, str) else list(map(str, tasks))
    indexes = (row["dataset_from_index"], row.get("dataset_to_index")) if "dataset_from_index" in row else None
    return Episode(number, int(row["length"]), tasks, path(info.data_path, "data"), videos, indexes)


def read_tasks(root: AnyPath) -> dict[int, str]:
    path = next((file for file in (root / "meta/tasks.parquet", root / "meta/tasks.jsonl") if file.is_file()), None)
    if not path:
        raise UserError(f"{root} has neither meta/tasks.parquet nor meta/tasks.jsonl.")
    rows, fault = _rows(path)
    if fault and not rows:
        raise UserError(f"{path} is {fault}. Restore it from a copy.")
    try:  # "__index_level_0__" is pandas' name for an unnamed index
        pairs = [(int(row["task_index"]), row.get("task", row.get("__index_level_0__"))) for row in rows]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise UserError(f"{path} must give each task its task_index.") from None
    tasks = dict(pairs)
    if any(text is None or text != tasks[number] for number, text in pairs):
        stop_unless_begun(f'{path} must give each task_index one text, in a column "task".')
    return {number: str(text) for number, text in tasks.items()}


def _rows(path: AnyPath) -> tuple[list[MetaRow], str | None]:
    """Returns a file's rows, and its fault if it is broken. A killed recording leaves its last file or line broken."""
    if is_lfs_pointer(path):
        raise UserError(f"{path} is {LFS_POINTER}.")
    if path.suffix == ".parquet":
        try:
            with open_parquet(path) as file:
                names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                check_size(path, cells=file.metadata.num_rows * len(names))
                return file.read(names, use_threads=False).to_pylist(), None
        except BadFile as error:
            return [], error.reason
    *lines, last = read_text(path, "utf-8").split("\n")
    rows = [parse_json(line, path, number) for number, line in enumerate(lines, 1) if line.strip()]
    try:
        return rows + ([parse_json(last, path, len(lines) + 1)] if last.strip() else []), None
    except UserError:
        return rows, "cut off in its last line"
