import io
import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import av
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from pipeline.domains.robots.source import LeRobot
from pipeline.video.encode import write_video
from tests.episodes import BOUNDS, EPISODES, STATE, TASKS, TOP, WRIST, options, right_rows
from tests.helpers import clipline, refusal
from tests.storage.places import files_of, pack
from tests.video.making import numbered, write


def one_pass(*overrides):
    with pipeline.open_batches(pipeline.compose(*overrides, "loader.num_workers=0")) as batches:
        return list(batches)


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_table(path, change):
    pq.write_table(change(pq.read_table(path)), path)


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(EPISODES, tmp_path / "robot")


def as_version_2(root, *, pictures=(), names={}):  # noqa: B006
    """The same episodes, with a file for each. `pictures` are the cameras that lie in the Parquet files."""
    info = json.loads((EPISODES / "meta/info.json").read_text())
    rows = pa.concat_tables(map(pq.read_table, sorted(EPISODES.glob("data/*/*"))))
    (root / "meta").mkdir(parents=True)
    episodes = []
    for number, (first, stop) in enumerate(pairwise(BOUNDS)):
        table, chunk = rows[first:stop], f"chunk-{number // 4:03}"
        for camera, base in {TOP: 0, WRIST: 2048}.items():
            frames = [numbered(base + n) for n in range(first, stop)]
            info["features"][camera] = {"dtype": "image" if camera in pictures else "video", "shape": [64, 96, 3]}
            if camera in pictures:
                files = [io.BytesIO() for _ in frames]
                for frame, file in zip(frames, files):
                    Image.fromarray(frame).save(file, "PNG")
                table = table.append_column(camera, pa.array({"bytes": each.getvalue(), "path": "a"} for each in files))
            else:
                path = root / f"videos/{chunk}/{camera}/episode_{number:06}.mp4"
                path.parent.mkdir(parents=True, exist_ok=True)
                write_video(path, frames, [n / 30 for n in range(len(frames))])
        (root / "data" / chunk).mkdir(parents=True, exist_ok=True)
        table = table.rename_columns([names.get(name, name) for name in table.column_names])
        pq.write_table(table, root / f"data/{chunk}/episode_{number:06}.parquet", row_group_size=20)
        episodes.append({"episode_index": number, "tasks": [TASKS[number % 2]], "length": stop - first})
    info["features"] = {names.get(name, name): feature for name, feature in info["features"].items()}
    info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    (root / "meta/info.json").write_text(json.dumps(info | {"codebase_version": "v2.1", "chunks_size": 4}))
    (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    tasks = [json.dumps({"task_index": number, "task": text}) for number, text in enumerate(TASKS)]
    (root / "meta/tasks.jsonl").write_text("\n".join(tasks))
    return root


def test_a_pass_has_every_frame_once_with_all_that_belongs_to_it():
    sizes = {"frames": 1, "stride": 1, "length": 16}
    assert sorted(right_rows(one_pass(*options(**sizes)), **sizes)) == list(range(240))


@pytest.mark.parametrize(
    "form", [{}, {"pictures": [WRIST]}, {"pictures": [TOP, WRIST], "names": {STATE: "state", "action": "actions"}}]
)
def test_version_2_pictures_and_other_keys_give_the_same(tmp_path, form):
    root = as_version_2(tmp_path / "robot", **form)
    assert sorted(right_rows(one_pass(*options(root), "sampler.start_every=5"))) == [
        row for first, stop in pairwise(BOUNDS) for row in range(first, stop, 5)
    ]


def test_an_archive_gives_the_same(tmp_path):
    archive = pack(tmp_path / "robot.tar", files_of(EPISODES, "robot/"))
    assert len(right_rows(one_pass(*options(archive), "sampler.start_every=20"))) == 15


@pytest.mark.parametrize("error", [-0.004, 0.004])
def test_a_rounded_time_never_gives_another_episodes_frame(root, error):
    def shifted(table):
        rows = [
            {
                key: value + error if "timestamp" in key and value else value
                for key, value in row.items()
                if "stats" not in key
            }
            for row in table.to_pylist()
        ]
        return pa.Table.from_pylist(rows)

    edit_table(root / "meta/episodes/chunk-000/file-000.parquet", shifted)
    assert len(right_rows(one_pass(*options(root), "sampler.start_every=20"))) == 15


def test_each_camera_can_keep_its_size_and_further_features_can_be_asked_for():
    chosen = [f"data.cameras=[{WRIST},{TOP}]", "data.streams=[next.done,index]", "collate=full_size"]
    (batch,) = one_pass(*options()[:-1], *chosen, "sampler.start_every=30")
    assert [tuple(batch[name].shape[1:]) for name in ("inputs", WRIST, TOP)] == [(3, 3, 64, 96)] * 2 + [
        (3, 3, 128, 192)
    ]
    assert batch["index"].tolist() == batch[STATE][..., 0].tolist()
    ends = [[row + 1 in BOUNDS for row in rows] for rows in batch["index"].tolist()]
    assert batch["next.done"].tolist() == ends


def test_the_task_is_that_of_the_frame(root):
    def second_half(table):
        tasks = pa.array(int(frame >= 20) for frame in table["frame_index"].to_pylist())
        return table.set_column(table.column_names.index("task_index"), "task_index", tasks)

    for path in root.glob("data/*/*"):
        edit_table(path, second_half)
    edit_table(root / "meta/tasks.parquet", lambda table: table.rename_columns(["task_index", "__index_level_0__"]))
    (batch,) = one_pass(*options(root), "sampler.start_every=10")
    assert batch["task"] == [TASKS[frame >= 20] for frame in batch["frame_index"].tolist()]


def test_splits_go_by_episode(root):
    def episodes():
        splits = LeRobot(root=root, val_fraction=0.34).load()
        return [splits[split].columns["episode_index"].tolist() for split in ("train", "val")]

    train, val = episodes()
    assert (len(val), sorted(train + val)) == (2, list(range(6)))
    edit_info(root, lambda info: info.update(splits={"train": "0:5", "validation": "5:6"}))
    assert episodes() == [[0, 1, 2, 3, 4], [5]]


def test_a_dataset_that_differs_from_its_info_is_told_how_and_read(root, capsys):
    def untrue(info):
        info["total_episodes"] = 9
        info["features"][TOP]["info"]["video.codec"] = "h264"
        info["features"][WRIST]["shape"] = [3, 480, 640]
        info["features"][STATE]["shape"] = [7]

    edit_info(root, untrue)
    (root / "videos").rename(root / "video")
    clipline("check", *options(root))
    said = capsys.readouterr().out
    for words in [
        "6 episodes, not 9",
        "lie in video/",
        "is av1, not h264",
        "is 96x64, not [3, 480, 640]",
        "is 3, not 7",
    ]:
        assert words in said
    assert len(right_rows(one_pass(*options(root), "sampler.start_every=20"))) == 15
    clipline("check", *options())
    assert "differs from" not in capsys.readouterr().out


def test_an_episode_that_lacks_something_is_left_out_and_named(tmp_path):
    root = as_version_2(tmp_path / "robot")
    (root / f"videos/chunk-000/{WRIST}/episode_000000.mp4").unlink()
    write(root / f"videos/chunk-000/{TOP}/episode_000001.mp4", range(30), rate=30)
    edit_table(root / "data/chunk-000/episode_000002.parquet", lambda table: table[:-1])
    write(root / f"videos/chunk-000/{WRIST}/episode_000003.mp4", range(10), rate=60)
    edit_table(root / "data/chunk-001/episode_000004.parquet", lambda table: table.drop_columns(["action"]))
    splits = LeRobot(root=root).load(["all"], strict=False)
    assert splits["all"].columns["episode_index"].tolist() == [5]
    expected = ["episode_000000.mp4: missing", "30 frames", "63 rows", "10 frames at 60", 'no column "action"']
    assert all(words in reason for words, (_, reason) in zip(expected, splits.excluded, strict=True))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda info: info.update(codebase_version="v1.6"), "only 2 and 3"),
        (lambda info: info.update(codebase_version="v2.1"), "no meta/episodes.jsonl"),
        (lambda info: info.pop("fps"), "fps: Field required"),
        (lambda info: info.update(data_path="../{file_index}.parquet"), "is not under"),
        (lambda info: info.update(data_path="{chunk_index.__class__}"), "data_path"),
        (lambda info: info.update(data_path="{episode_chunk}.parquet"), "episode_chunk"),
        (lambda info: info["features"].pop("action"), "Set data.action to one of"),
    ],
)
def test_an_info_that_cannot_be_followed_gets_a_message(root, change, words):
    edit_info(root, change)
    assert words in refusal("check", *options(root))


def test_mistakes_get_a_message():
    assert "has no meta/info.json" in refusal("check", *options(EPISODES / "videos"))
    assert f"cameras are: {TOP}, {WRIST}" in refusal("check", *options(), "data.cameras=[side]")
    assert 'no feature "reward"' in refusal("check", *options(), "data.streams=[reward]")


def test_a_limit_names_a_key_that_can_be_pasted():
    key, limit = re.search(r"(\S+)=20000: .* (\d+)\.", refusal("check", *options(length=20_000))).groups()
    (batch,) = one_pass(*options(), f"{key}={limit}", "steps_per_epoch=1", "batch_size=1")
    assert batch["action"].shape == (1, 10_000, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["g1_v21", "g1_v30"])
def test_real_episodes_equal_a_plain_reading_of_their_files(real_data, name):
    root = real_data / "robots" / name
    camera = "observation.images.cam_high"
    rows = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*")))).to_pylist()
    row_of = {(row["episode_index"], row["frame_index"]): row for row in rows}
    few = ["collate=full_size", "steps_per_epoch=1", "batch_size=4"]
    (batch,) = one_pass(*options(root, frames=1, stride=1)[:-1], *few)
    for at, key in enumerate(zip(batch["episode_index"].tolist(), batch["frame_index"].tolist())):
        row = row_of[key]
        assert (batch[STATE][at, 0].tolist(), batch["action"][at, 0].tolist()) == (row[STATE], row["action"])
        files = sorted(Path(root).glob("videos/**/*.mp4"))
        path, number = (files[0], row["index"]) if len(files) == 1 else (files[key[0]], key[1])
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            frame = next(frame for count, frame in enumerate(container.decode(video=0)) if count == number)
            truth = av.video.reformatter.VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray()
        assert (batch[camera][at, 0].permute(1, 2, 0).numpy() == truth).all()
