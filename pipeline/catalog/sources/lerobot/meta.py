"""What a dataset's meta/ folder says of it.

Version 2 has one Parquet file and one video for each episode. Version 3 joins many episodes in each, and says where
each begins in each camera's file.
"""

import json
import re
from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError, field_validator

from pipeline.catalog.splitting import SPLITS
from pipeline.catalog.tables.files import read_lines, read_text
from pipeline.catalog.tables.parquet import open_parquet
from pipeline.errors import UserError
from pipeline.storage.base import AnyPath
from pipeline.storage.folders import LFS_POINTER, find_files, is_lfs_pointer

Row = dict[str, Any]


class Feature(BaseModel):
    dtype: str
    shape: list[int] = []
    info: dict[str, Any] | None = None
    names: Any = None

    @property
    def parts(self) -> list[str]:
        """The names of its numbers, which come as a list, a list of lists, or {"motors": [...]}."""
        names = list(self.names.values()) if isinstance(self.names, dict) else self.names
        groups = [each if isinstance(each, list) else [each] for each in names] if isinstance(names, list) else []
        parts = [str(name) for group in groups for name in group]
        return parts if [len(parts)] == self.shape else []


class Info(BaseModel):
    """info.json"""

    codebase_version: str
    fps: PositiveFloat
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: int | None = None
    splits: dict[str, str] = {}

    @field_validator("data_path", "video_path")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        """Python's `format` would also look up attributes, and pad to any width."""
        if template and not re.fullmatch(r"([^{}]|\{\w+(:0?\d?d)?\})+", template):
            raise ValueError("only plain names may stand in braces, as in {file_index:03d}")
        return template

    @property
    def joins_episodes(self) -> bool:
        return self.codebase_version.lstrip("v").startswith("3")

    @property
    def cameras(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.dtype in ("video", "image")]

    def split_of(self, episode: int) -> str | None:
        """Nearly every dataset calls all its episodes "train", as in "0:50"."""
        for name, span in self.splits.items():
            first, _, stop = span.partition(":")
            if first.isdecimal() and stop.isdecimal() and int(first) <= episode < int(stop):
                return SPLITS.get(name.lower())
        return None


class Episode(NamedTuple):
    number: int
    length: int
    tasks: list[str]
    data: str  # the path of its Parquet file
    videos: dict[str, tuple[str, float, float | None]]  # for each camera: the path, and the times at which it lies


def read_info(root: AnyPath) -> Info:
    path = root / "meta/info.json"
    if not path.is_file():
        raise UserError(f"{root} has no meta/info.json. Set data.root to the folder that holds meta/ and data/.")
    try:
        values = json.loads(read_text(path, "utf-8"))
        version = str(values.get("codebase_version"))
        if version.lstrip("v")[:2] not in ("2.", "3."):
            raise UserError(f"{path} is of version {version}, and only 2 and 3 are read. Convert it with LeRobot.")
        return Info.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    except (ValueError, AttributeError):
        raise UserError(f"{path} is not LeRobot's JSON.") from None


def read_episodes(root: AnyPath, info: Info) -> list[Episode]:
    if info.joins_episodes:
        folder = root / "meta/episodes"
        paths = [folder / name for name in find_files(folder, [".parquet"])] if folder.is_dir() else []
    else:
        paths = [root / "meta/episodes.jsonl"]
    if not paths or not paths[0].is_file():
        expected = "meta/episodes/ with Parquet files" if info.joins_episodes else "meta/episodes.jsonl"
        raise UserError(f"info.json says that {root} is of version {info.codebase_version}, but it has no {expected}.")
    try:
        episodes = {row["episode_index"]: _episode(row, info) for path in paths for row in _rows(path)}
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"The episodes in {root}/meta do not fit the paths in its info.json ({error!r}).") from None
    return [episodes[number] for number in sorted(episodes)]


def _episode(row: Row, info: Info) -> Episode:
    number = int(row["episode_index"])

    def path(template: str, prefix: str, **names: str) -> str:
        if info.joins_episodes:
            return template.format(
                chunk_index=row[f"{prefix}/chunk_index"], file_index=row[f"{prefix}/file_index"], **names
            )
        return template.format(episode_chunk=number // info.chunks_size, episode_index=number, **names)

    videos = {}
    for name in info.cameras:
        if info.features[name].dtype == "video":
            prefix = f"videos/{name}"
            times = float(row.get(f"{prefix}/from_timestamp", 0)), row.get(f"{prefix}/to_timestamp")
            videos[name] = (path(info.video_path or "", prefix, video_key=name), *times)
    tasks = row.get("tasks") or []
    tasks = [tasks] if isinstance(tasks, str) else list(map(str, tasks))
    return Episode(number, int(row["length"]), tasks, path(info.data_path, "data"), videos)


def read_tasks(root: AnyPath) -> dict[int, str]:
    path = next((each for each in (root / "meta/tasks.parquet", root / "meta/tasks.jsonl") if each.is_file()), None)
    if not path:
        raise UserError(f"{root} has neither meta/tasks.parquet nor meta/tasks.jsonl.")
    try:  # pandas names its index so, unless it was given a name
        return {int(row["task_index"]): str(row.get("task", row.get("__index_level_0__"))) for row in _rows(path)}
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} must give each task its task_index.") from None


def _rows(path: AnyPath) -> list[Row]:
    if is_lfs_pointer(path):
        raise UserError(f"{path} is {LFS_POINTER}.")
    if path.suffix == ".parquet":
        with open_parquet(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            return file.read(names, use_threads=False).to_pylist()
    rows = []
    for where, line in read_lines(path, "utf-8"):
        try:
            rows.append(json.loads(line))
        except ValueError:
            raise UserError(f"{where}: this is not JSON.") from None
    return rows
