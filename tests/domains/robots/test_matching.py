"""What a LeRobot dataset says twice is compared. Each frame shows its row's number, which is the truth here."""

import json
import re
import shutil
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from pipeline.app.config import overridden
from pipeline.catalog.known import Known
from pipeline.catalog.sources.base import with_known
from pipeline.domains.robots.source import LeRobot
from pipeline.errors import UserError
from pipeline.runs.migrations import keep_earlier_defaults
from pipeline.video.encode import write_video
from tests.domains.robots.test_source import as_version_2, edit_info, edit_table, one_pass
from tests.episodes import BOUNDS, EPISODES, STATE, TOP, WRIST, options, right_rows, shown
from tests.helpers import AWKWARD, clipline, read_json, refusal, train
from tests.video.making import numbered

MISREAD = AWKWARD.with_name("misread")
META = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{TOP}/chunk-000/file-000.mp4"  # of episodes 0 to 3, which are rows 0 to 146
FROM, TO = f"videos/{TOP}/from_timestamp", f"videos/{TOP}/to_timestamp"
DEPTH = "observation.images.top_depth"
ALL = list(range(6))
FEW = ["experiment=imitation", "data.val_fraction=0", "epochs=1", "sampler.start_every=10"]


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(EPISODES, tmp_path / "robot")


def edit_rows(paths, change):
    for path in paths:
        edit_table(path, lambda table: pa.Table.from_pylist(change(table.to_pylist())))


def edit_data(root, change):
    edit_rows(sorted(root.glob("data/*/*")), change)


def edit_episodes(root, change):
    edit_rows([root / META], lambda rows: [row | change(row) for row in rows])


def film(root, rows, ticks=None, rate=30):
    times = np.array(ticks or range(len(rows))) / rate
    write_video(root / VIDEO, map(numbered, rows), times, end=times[-1] + 1 / rate)


def opened(root, known=Known(), **keys):  # noqa: B008
    """The usable episodes, why the others are not, and all the warnings."""
    splits = with_known(LeRobot(root=root, index_workers=0, **keys), known).load(["all"], strict=False)
    numbers = splits["all"].columns["episode_index"].tolist() if splits.catalogs else []
    return numbers, " ".join(why for _, why in splits.excluded), " ".join(each.text for each in splits.diagnostics)


def advised(text):
    return re.findall(r"'(data\.\S+)'", text)


def moments(root, *overrides):
    """Checks that the picture, the numbers and frame_index of some clips are of one moment. Returns their rows."""
    rows = []
    chosen = [f"data.cameras=[{TOP}]", "data.max_bad_fraction=1", "data.index_workers=0", "sampler.start_every=4"]
    for batch in one_pass(*options(root, frames=2, stride=1), *chosen, *overrides):
        for at, (before, now) in enumerate(batch[STATE].int().tolist()):
            assert shown(batch[TOP][at]) == [before[0], now[0]]
            assert [batch["episode_index"][at], batch["frame_index"][at]] == now[1:]
            assert batch["action"][at, 0, 0] == -now[0]
            rows.append(now[0])
    return sorted(rows)


def every_fourth(episodes=ALL, keep=lambda frame: True):
    kept = [[BOUNDS[n] + frame for frame in range(BOUNDS[n + 1] - BOUNDS[n]) if keep(frame)] for n in episodes]
    return [row for rows in kept for row in rows[::4]]


@pytest.mark.parametrize("version", [2, 3])
def test_rows_go_by_their_frame_index_and_not_by_their_order(root, tmp_path, version):
    root = root if version == 3 else as_version_2(tmp_path / "pictures", pictures=[TOP, WRIST])
    for path in root.glob("data/*/*"):
        table = pq.read_table(path)
        pq.write_table(table.take(np.random.RandomState(0).permutation(len(table))), path, row_group_size=25)
    assert len(right_rows(one_pass(*options(root), "sampler.start_every=20", "data.index_workers=0"))) == 15


@pytest.mark.parametrize("option", ["cache=shared", "data.save_catalog_from=0"])
def test_rows_that_were_filtered_out_take_their_frames_with_them(root, option):
    def keep(frame):
        return frame > 0 and frame % 7 != 3

    edit_data(root, lambda rows: [row for row in rows if keep(row["frame_index"])])
    assert "rows of the episode, and meta/ says 47" in opened(root)[1]
    edit_episodes(root, lambda row: {"length": sum(map(keep, range(row["length"])))})
    assert moments(root, option) == every_fourth(keep=keep)


def test_a_timestamp_that_is_not_the_frames_is_refused_until_one_is_believed(root):
    edit_data(root, lambda rows: [row | {"timestamp": row["timestamp"] * 1.2} for row in rows])
    usable, reasons, _ = opened(root)
    assert usable == []
    assert moments(root, advised(reasons)[0]) == every_fourth()


def test_renumbered_rows_can_go_by_their_timestamp(root):
    edit_data(root, lambda rows: [r | {"frame_index": r["frame_index"] // 2} for r in rows if r["frame_index"] % 2])
    edit_episodes(root, lambda row: {"length": row["length"] // 2})
    for batch in one_pass(*options(root), advised(opened(root)[1])[0], "sampler.start_every=10"):
        assert [shown(clip) for clip in batch[TOP]] == batch[STATE][..., 0].tolist()


@pytest.mark.parametrize(
    ("rows", "ticks", "usable"),
    [
        ([*range(60), *range(61, 147)], None, [4, 5]),  # nothing shows where the frame is lost
        ([*range(61), *range(60, 147)], None, [4, 5]),
        ([*range(60), *range(61, 147)], [*range(60), *range(61, 147)], [0, 2, 3, 4, 5]),  # its times do
    ],
)
def test_a_joined_video_that_lost_or_gained_a_frame_gives_no_frame_of_another_moment(root, rows, ticks, usable):
    film(root, rows, ticks)
    assert moments(root) == every_fourth(usable)


@pytest.mark.parametrize(("short", "lost"), [(1, 77), (3, 146)])
def test_an_episode_that_was_recorded_a_frame_short_spoils_no_other(root, short, lost):
    film(root, [row for row in range(147) if row != lost])
    shifts = {FROM: range(short + 1, 4), TO: range(short, 4)}
    edit_episodes(root, lambda row: {key: row[key] - (row["episode_index"] in shifts[key]) / 30 for key in shifts})
    assert moments(root) == every_fourth([number for number in ALL if number != short])


@pytest.mark.parametrize(
    ("rows", "rate", "scale", "usable"),
    [
        (range(145), 30, 1, [0, 1, 2, 4, 5]),
        (range(149), 30, 1, ALL),
        (np.arange(294) // 2, 60, 1, ALL),
        (range(147), 25, 1.2, ALL),
    ],
)
def test_a_video_of_another_length_or_rate_has_a_way_on(root, rows, rate, scale, usable):
    film(root, rows, rate=rate)
    edit_episodes(root, lambda row: {key: row[key] * scale for key in (FROM, TO) if row["episode_index"] < 4})
    found, reasons, _ = opened(root)
    assert found == [4, 5]
    assert moments(root, advised(reasons)[0]) == every_fourth(usable)


def test_episodes_that_overlap_in_a_video_are_both_refused(root):
    edit_episodes(root, lambda row: {FROM: row[FROM] - 0.1 * (row["episode_index"] == 1)})
    assert opened(root)[0] == [2, 3, 4, 5]


def test_to_timestamp_may_be_the_last_frames_own_time(root):
    for number, (first, stop) in enumerate(pairwise(BOUNDS)):
        path = root / VIDEO.replace("file-000", f"file-{number:03}")
        write_video(path, map(numbered, range(first, stop)), np.arange(stop - first) / 30)
    file = f"videos/{TOP}/file_index"
    edit_episodes(root, lambda row: {file: row["episode_index"], FROM: 0.0, TO: (row["length"] - 1) / 30})
    assert moments(root) == every_fourth()
    assert "the to_timestamp" not in opened(root)[2]


def test_every_data_file_counts_whatever_meta_says():
    batches = one_pass(*FEW[:-1], f"data.root={MISREAD}/lerobot-stale-file-index/robot")
    assert sorted(row for batch in batches for row in batch[STATE][:, -1, 0].tolist()) == list(range(120))


def test_an_episode_in_two_files_is_refused(root):
    folder = root / "data/chunk-000"
    pq.write_table(pq.read_table(folder / "file-000.parquet")[:47], folder / "file-007.parquet")
    usable, reasons, _ = opened(root)
    assert usable == ALL[1:] and "file-007.parquet" in reasons


def test_a_killed_recording_gives_its_finished_episodes_and_names_the_broken_files(tmp_path):
    usable, _, said = opened(MISREAD / "lerobot-killed-session/robot")
    assert usable == [0, 1, 2, 3]
    assert "meta/episodes/chunk-000/file-001.parquet is" in said and " data/chunk-000/file-001.parquet is" in said
    root = as_version_2(tmp_path / "robot", pictures=[TOP, WRIST])
    (root / "meta/episodes.jsonl").write_text((root / "meta/episodes.jsonl").read_text()[:-9])
    usable, _, said = opened(root)
    assert usable == ALL[:5] and "episodes.jsonl is cut off" in said and "episode 5 in" in said


def test_a_task_that_is_another_episodes_is_refused_until_it_is_believed(root):
    edit_data(root, lambda rows: [row | {"task_index": 7 * (row["episode_index"] == 2)} for row in rows])
    usable, reasons, _ = opened(root)
    assert usable == [0, 4] and "task_index 7" in reasons and "data.believe=[task_index]" in advised(reasons)
    assert opened(root, believe=["task_index"])[0] == [0, 1, 3, 4, 5]


def test_differences_that_change_no_sample_are_told(root):
    assert opened(root) == (ALL, "", "")
    edit_episodes(root, lambda row: {"dataset_to_index": 0, TO: 99.0, "tasks": ["Reworded."]})
    edit_info(root, lambda info: info.update(total_frames=7, total_tasks=9, splits={"train": "0:6", "val": "5:6"}))
    edit_info(root, lambda info: info["features"]["action"].update(dtype="int64"))
    usable, _, said = opened(root)
    expected = ["240 frames, not 7", "2 tasks, not 9", "dataset_to_index", "to_timestamp", "other tasks", "not int64"]
    assert usable == ALL and [words for words in [*expected, "train and val"] if words not in said] == []


@pytest.mark.parametrize("change", [{TO: "soon"}, {FROM: None}, {"length": "long"}, {"data/file_index": None}])
def test_a_cell_of_the_wrong_kind_gets_a_short_message(root, change):
    edit_episodes(root, lambda row: change)
    with pytest.raises(UserError, match=r"file-000.parquet, row 1: .{10,120}$"):
        opened(root)


@pytest.mark.parametrize("depth", [60, 100_000])
def test_a_deeply_nested_info_gets_a_short_message(root, depth):
    (root / "meta/info.json").write_text('{"names": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(UserError, match="too deep"):
        opened(root)


def test_episodes_can_be_chosen(root):
    (root / VIDEO).unlink()
    assert moments(root, "data.episodes=[5,4]") == every_fourth([4, 5])
    assert "has no episode 6. It has 6 episodes" in refusal("check", *options(), "data.episodes=[6]")


def bands(depth):
    """The fixture's depth has four bands, from left to right."""
    return depth[..., depth.shape[-2] // 2, depth.shape[-1] // 8 :: depth.shape[-1] // 4].reshape(-1, 4).unique(dim=0)


@pytest.mark.parametrize(("form", "farthest"), [("video", 1999), ("tiff", 2000)])
def test_depth_is_one_channel_of_millimetres(form, farthest):
    """The values are those of LeRobotDataset 0.7.1. A video's codes are over a millimetre apart."""
    chosen = [*FEW, f"data.root={MISREAD}/lerobot-depth/{form}"]
    (whole,) = one_pass(*chosen, "collate=full_size")
    (small,) = one_pass(*chosen, f"data.cameras=[{DEPTH}]", "data.short_side=32", "collate.size=[9,20]", "cache=shared")
    assert (whole[DEPTH].shape, small[DEPTH].shape) == ((6, 2, 1, 64, 96), (6, 2, 1, 9, 20))
    for batch in (whole, small):
        assert batch[DEPTH].unique().tolist() == bands(batch[DEPTH])[0].tolist() == [500, 508, 1000, farthest]


def test_depth_in_metres_or_without_its_flag_is_millimetres_too(tmp_path):
    root = shutil.copytree(MISREAD / "lerobot-depth/tiff", tmp_path / "robot")
    edit_info(root, lambda info: info["features"][DEPTH].update(info={"depth_unit": "m"}))
    Image.fromarray(np.full((64, 96), 1.25, np.float32)).save(tmp_path / "depth.tiff")
    cell = {"bytes": (tmp_path / "depth.tiff").read_bytes(), "path": "a"}
    edit_data(root, lambda rows: [row | {DEPTH: cell} for row in rows])
    (batch,) = one_pass(*FEW, f"data.root={root}")
    assert batch[DEPTH].unique().tolist() == [1250]


def test_an_ordinary_video_is_not_taken_for_depth(root):
    edit_info(root, lambda info: info["features"][WRIST]["info"].update({"video.is_depth_map": True}))
    assert "data.depth=rgb" in opened(root)[1]
    assert len(right_rows(one_pass(*options(root), "data.depth=rgb", "sampler.start_every=20"))) == 15


@pytest.mark.slow
def test_the_policy_trains_on_depth_and_its_run_replays(capsys):
    run = train("run", *FEW, f"data.root={MISREAD}/lerobot-depth/video", "model.width=4")
    clipline("replay", run)
    assert "bit for bit" in capsys.readouterr().out


def test_several_datasets_mix():
    folder = MISREAD / "lerobot-two-datasets"
    mix = [*FEW[:-1], "data=mix", f"data.roots=[{folder}/monday,{folder}/tuesday]", "batch_size=200"]
    (batch,) = one_pass(*mix)
    lengths = {"monday": 20, "tuesday": 24}
    found = zip(batch["source"], batch["episode_index"].tolist(), batch["frame_index"].tolist())
    assert sorted(found) == [(name, n, frame) for name in lengths for n in range(3) for frame in range(lengths[name])]
    assert overridden(pipeline.compose(*FEW), ["data=mix"]).data._target_ == pipeline.compose(*mix).data._target_
    assert len(one_pass(*mix, "data.episodes=[1]")[0]["task"]) == 44
    mix.append(f"data.roots=[{folder}/monday,{MISREAD}/lerobot-depth/video]")
    assert len(one_pass(*mix, *advised(refusal("check", *mix)))[0]["action"]) == 120


def test_a_run_of_an_earlier_release_keeps_its_episodes_depth_and_kind_of_mix(root, caplog):
    film(root, range(146))
    assert opened(root, Known(as_begun=True, places={(VIDEO, 0): [("train", None)]}))[0] == [0, 1, 2, 4, 5]
    assert "goes on as it began" in caplog.text
    stored = {
        "data": {"_target_": "pipeline.catalog.mix.Mix", "sources": {"a": {"root": "a"}}},
        "collate": {},
        "fields": {},
    }
    values = json.loads(json.dumps(stored)) | {"fields": {"task": {}}}
    values["data"] |= {"_target_": "pipeline.domains.robots.mix.LeRobotMix", "believe": []}
    keep_earlier_defaults(values, stored, (), lambda node, key: "mm" if key == "depth" and "root" in node else None)
    assert values["data"] == {
        "_target_": "pipeline.catalog.sources.mix.Mix",
        "sources": {"a": {"root": "a", "depth": "rgb"}},
    }
    assert values["fields"] == {}


def test_another_datasets_episode_of_the_same_number_is_no_leak():
    folder = MISREAD / "lerobot-two-datasets"
    quick = ["experiment=imitation", "collate.size=16", "epochs=1", "steps_per_epoch=1", "batch_size=4"]
    run = train("run", *quick, f"data.root={folder}/monday")
    clipline("evaluate", run, f"data.root={folder}/tuesday", "--output", "other")
    assert read_json("other/metrics.json")["scored_items"] == 3
    mix = pipeline.compose(*quick, "data=mix", f"data.roots=[{folder}/monday,{folder}/tuesday]")
    assert len(set(pipeline.DataLoader(mix, "all").builder.catalog.groups)) == 6
