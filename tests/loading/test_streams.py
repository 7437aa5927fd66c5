"""`data.streams`: other cameras and tables, at the times of the inputs."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pipeline
from benchmarks.server import serve
from pipeline.common.clock import frames_shown
from pipeline.records import FileIndex
from pipeline.reporting import stream_chart
from pipeline.video import VideoReader
from tests.episodes import shown
from tests.helpers import AWKWARD, clipline, distinct_copy, lines, refusal, summary, train
from tests.storage.places import files_of, pack
from tests.video.making import write

UNEVEN = [0, 1, 2, 9, 10, 25, 26, 27, 40, 41, 42, 55, 56, 57, 58, 59]  # thirtieths of a second


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two seconds of each. The table at 100 rows a second holds its row's number, and the array its frame's."""
    root = tmp_path_factory.mktemp("streams")
    write(root / "main.mp4", range(60), rate=30)
    write(root / "slow.mp4", range(20), rate=10, height=32)
    write(root / "slow.mkv", range(20), rate=10)
    write(root / "fast.avi", range(100), "mpeg4", rate=50)
    write(root / "uneven.mp4", UNEVEN, rate=30)
    write(root / "brief.mp4", range(10), rate=10)
    (root / "timed.csv").write_text("\n".join(["time,n", *(f"{n / 100},{n}" for n in range(200))]))
    np.save(root / "rows.npy", np.arange(60)[:, None, None] + np.zeros((3, 2)))
    return root


@pytest.fixture
def table(files, tmp_path):
    shutil.copytree(files, tmp_path / "data")

    def write_table(header, *rows, streams=None):
        Path("table.csv").write_text("\n".join([header, *rows]))
        streams = streams or ",".join(name for name in header.split(",") if name in ("side", "pose"))
        data = ["data=list", "data.root=data", "data.annotations=table.csv", f"data.streams=[{streams}]"]
        clips = ["sampler=all_windows", "clip.frames=3", "clip.stride=4", "collate=resize", "collate.size=[8,48]"]
        return [*data, *clips, "data.val_fraction=0", "epochs=1", "loader.num_workers=0"]

    return write_table


def clips_of(*overrides):
    """Each clip's fields, and its line in the log."""
    with pipeline.open_batches(pipeline.compose(*overrides)) as batches:
        return [
            ({name: value[row] for name, value in batch.fields.items()}, logged)
            for batch in batches
            for row, logged in enumerate(batch.receipt.clips)
        ]


def on_screen(times, moment):
    return max([number for number, time in enumerate(times) if time <= moment], default=0)


@pytest.mark.parametrize(
    ("file", "times"),
    [
        ("slow.mp4", [Fraction(n, 10) for n in range(20)]),
        ("slow.mkv", [Fraction(n, 10) for n in range(20)]),
        ("fast.avi", [Fraction(n, 50) for n in range(100)]),
        ("uneven.mp4", [Fraction(n, 30) for n in UNEVEN]),
    ],
)
@pytest.mark.parametrize("offset", ["0", "0.25", "-0.5"])
@pytest.mark.slow
def test_another_camera_gives_the_frame_that_a_player_shows(table, file, times, offset):
    clips = clips_of(*table("path,side", f"main.mp4,{file}"), f"data.offsets={{side:{offset}}}")
    assert len(clips) == 52
    for clip, logged in clips:
        moments = [Fraction(number, 30) + Fraction(offset) for number in shown(clip["inputs"])]
        assert shown(clip["side"]) == [on_screen(times, each) for each in moments] == logged["fields"]["side"]["frames"]
        assert logged.get("padded", False) == (moments[0] < 0 or moments[-1] >= 2)


@given(st.lists(st.integers(1, 500), min_size=2, max_size=30), st.integers(0, 3000), st.integers(-500, 20_000))
def test_the_frame_shown_is_the_last_that_has_begun(steps, start, moment):
    ticks = np.cumsum([0, *steps]) * 10
    index = FileIndex(len(ticks), {}, 1000 * len(steps) / ticks[-1], (ticks / 1000).tolist(), start / 100)
    (found,) = frames_shown(index, np.array([moment / 100 + 0.005]))
    assert min(found, len(ticks) - 1) == (10 * start + ticks <= 10 * moment).sum() - 1


def test_segments_and_each_items_own_offset_move_every_stream(table):
    rows = ["main.mp4,0.5,1,slow.mp4,timed.csv,rows.npy,0.2", "main.mp4,1,1.5,SLOW.MP4,timed.csv,rows.npy,"]
    options = table("path,start,end,side,pose,points,lag", *rows, streams="side,pose,points")
    clips = clips_of(*options, "data.offsets={side:lag,pose:lag,points:0.1}", "fields=[times]", "cache=shared")
    assert len(clips) == 2 * 7
    for clip, _ in clips:
        frames = np.array(shown(clip["inputs"]))
        lagged = frames + (6 if frames[0] < 30 else 0)
        assert clip["times"].dtype == torch.float64 and clip["times"].numpy() == pytest.approx(frames / 30)
        assert shown(clip["side"]) == (lagged // 3).tolist()
        assert clip["pose"].tolist() == [[n * 10 // 3] for n in lagged]
        assert clip["points"].tolist() == [[[n + 3] * 2] * 3 for n in frames]


@pytest.mark.parametrize("offset", ["'14:22:10'", "began", "date"])
def test_a_log_in_clock_time_is_placed_by_the_time_at_which_the_video_began(table, offset):
    day = "2024-05-03 " * (offset == "date")
    Path("data/clock.csv").write_text("\n".join(["time,n", *(f"{day}14:22:{9 + n / 10:04.1f},{n}" for n in range(40))]))
    options = table("path,pose,began,date", "main.mp4,clock.csv,14:22:10,2024-05-03 14:22:10")
    for clip, _ in clips_of(*options, "data.columns.label=none", f"data.offsets={{pose:{offset}}}"):
        assert clip["pose"].tolist() == [[10 + n // 3] for n in shown(clip["inputs"])]


@pytest.mark.parametrize(("step", "name"), [(50, "time_ms"), (1, "frame")])
def test_times_in_an_unnamed_unit_are_refused_with_a_fix_that_works(table, step, name):
    options = table("path,pose", "main.mp4,log.csv")
    rows = [f"{step * n},{n}" for n in range(60)]
    Path("data/log.csv").write_text("\n".join(["t,n", *rows]))
    assert "call the column time_s, time_ms or frame" in refusal("train", *options)
    Path("data/log.csv").write_text("\n".join([f"{name},n", *rows]))
    for clip, _ in clips_of(*options):
        assert clip["pose"].tolist() == [[n * 2 // 3 if step == 50 else n] for n in shown(clip["inputs"])]


def test_the_datasets_of_a_mix_and_new_files_must_have_the_same_columns(table, nest):
    for name in ("xy", "yx"):
        Path(f"data/{name}.csv").write_text("\n".join([",".join(name), *["1.5,2.5"] * 60]))
        Path(f"of_{name}.csv").write_text(f"path,label,pose\nmain.mp4,a,{name}.csv\nslow.mkv,b,timed_{name}.csv")
        Path(f"data/timed_{name}.csv").write_text(f"time,{','.join(name)}\n0,1,2\n1,3,4")
    kind = {
        "_target_": "pipeline.catalog.sources.folder.Videos",
        "root": "data",
        "streams": ["pose"],
        "val_fraction": 0,
    }
    nest(a=kind | {"annotations": "of_xy.csv"}, b=kind | {"annotations": "of_yx.csv"})
    assert '"pose" has x, y in the first, and y, x in the second' in refusal("check", "data=mine")
    nest(a=kind | {"annotations": "of_xy.csv"}, b=kind | {"annotations": "of_xy.csv"})
    run = train("run", "data=mine", "model.extra_inputs=[pose]", "epochs=1", "steps_per_epoch=1", "collate.size=8")
    assert len(pipeline.load(run).predict(table="of_xy.csv", views=1, crops=1)) == 2
    assert "x, y in the first, and y, x in the second" in refusal("predict", run, "--table", "of_yx.csv")


def test_new_files_need_no_stream_that_the_model_does_not_take(table, capsys):
    options = table("path,label,pose,lag", "main.mp4,a,timed.csv,0.1", "slow.mp4,b,timed.csv,0")
    fields = ["fields=[audio,action]", "fields.action.stream=pose", "data.offsets={audio:lag}"]
    run = train("run", *options, *fields, "steps_per_epoch=1")
    capsys.readouterr()
    clipline("predict", run, "data/fast.avi")
    out, err = capsys.readouterr()
    assert out.startswith("data/fast.avi\t") and "1 files have no sound" in err


def test_cameras_share_their_flip_and_a_like_box(table):
    options = [each for each in table("path,side", "main.mp4,main.mp4") if each != "collate=resize"]
    clips = clips_of(*options, "collate=clip_crop", "collate.flip=true")
    assert {logged["flip"] for _, logged in clips} == {True, False}
    assert all(torch.equal(clip["side"], clip["inputs"]) for clip, _ in clips)


def test_each_stream_is_read_once_a_batch(table, monkeypatch):
    reads, read = [], VideoReader.read
    monkeypatch.setattr(VideoReader, "read", lambda *given: reads.append(given[1].name) or read(*given))
    clips_of(*table("path,side", "main.mp4,slow.mp4"), "batch_size=52", "cache=none")
    assert reads == ["main.mp4", "slow.mp4"]


def test_a_long_clip_of_another_camera_is_read_in_pieces_and_is_the_same(table, monkeypatch):
    options = [*table("path,side,pose", "main.mp4,fast.avi,timed.csv"), "clip.frames=12", "cache=ahead"]
    whole = [logged for _, logged in clips_of(*options)]
    monkeypatch.setattr("pipeline.loading.filler.MOST_HELD", 4 * 64 * 96 * 3)
    assert [logged for _, logged in clips_of(*options)] == whole


def test_archives_and_servers_give_the_same(table, tmp_path):
    options = [*table("path,side,pose", "main.mp4,slow.mp4,timed.csv"), "fields=[audio]"]
    expected = [logged for _, logged in clips_of(*options)]
    with serve(tmp_path) as server:
        for root in (pack(tmp_path / "all.zip", files_of(tmp_path / "data")), f"{server.url}/data"):
            assert [logged for _, logged in clips_of(*options, f"data.root={root}")] == expected


def test_a_metadata_tables_paths_begin_in_its_own_folder(files):
    shutil.copytree(files, "data/train", ignore=lambda folder, names: set(names) - {"main.mp4", "timed.csv"})
    Path("data/train/metadata.csv").write_text("file_name,pose\nmain.mp4,timed.csv")
    catalog = pipeline.DataLoader(
        pipeline.compose("data=folder", "data.root=data", "data.streams=[pose]")
    ).builder.catalog
    assert catalog.stream("pose").path(0) == "train/timed.csv"


def test_a_missing_or_short_stream_is_counted_and_named(table, capsys):
    np.save("data/many.npy", np.zeros((200, 3, 2)))
    np.save("data/narrow.npy", np.zeros((60, 5)))
    sound = ["slow.mp4,rows.npy", "brief.mp4,rows.npy"]
    faulty = ["gone.mp4,rows.npy", ",rows.npy", "slow.mp4,main.npy", "slow.mp4,many.npy", "slow.mp4,narrow.npy"]
    for number in range(7):
        shutil.copy("data/main.mp4", f"data/{number}.mp4")
    options = table("path,side,pose", *(f"{number}.mp4,{row}" for number, row in enumerate(sound + faulty)))
    assert 'its stream "side", gone.mp4: missing' in refusal("train", *options, "model=none")
    run = train("run", *options, "model=none", "data.max_bad_fraction=0.9")
    reasons = [line["reason"] for line in lines(run / "excluded.jsonl")]
    expected = ["gone.mp4: missing", "cell is empty", "main.npy: missing", "200 rows for 60 frames", "float32 [5]"]
    assert all(words in reason for words, reason in zip(expected, reasons, strict=True))
    assert 'In 1 items, the stream "side" begins late or ends early, such as brief.mp4' in capsys.readouterr().err
    assert (summary(run)["excluded_items"], summary(run)["padded_clips"]) == (5, 30)


def test_a_damaged_camera_has_its_clips_replaced_and_a_changed_one_is_noticed(table):
    shutil.copy(AWKWARD / "damaged_middle.mp4", "data")
    shutil.copy("data/main.mp4", "data/other.mp4")
    options = [*table("path,side", "main.mp4,damaged_middle.mp4", "other.mp4,slow.mp4"), "model=none"]
    run = train("run", *options)
    clips = [clip for line in lines(run / "mappings/train/rank0.jsonl") for clip in line["clips"]]
    reasons = {clip["replaces"]["reason"].rpartition(":")[0] for clip in clips if "replaces" in clip}
    assert reasons == {'its stream "side", damaged_middle.mp4'}
    clipline("replay", run)
    again = ["train", *options, "resume=auto", "hydra.run.dir=run"]
    assert 'the stream "side" of main.mp4 changed' in refusal(*again, "data.offsets={side:0.1}")
    shutil.copy("data/brief.mp4", "data/slow.mp4")
    assert 'the stream "side" of other.mp4 changed' in refusal(*again)


@pytest.mark.parametrize(
    ("row", "override", "words"),
    [
        ("main.mp4,slow.mp4", "data.streams=[top]", 'no column "top"'),
        ("main.mp4,slow.mp4", "data.offsets={top:1}", 'no stream "top"'),
        ("main.mp4,slow.mp4", "data.offsets={side:100}", "runs from 0 to 2 s"),
        ("main.mp4,slow.mp4", "data.streams=[labels]", 'a batch has its own "labels"'),
        ("main.mp4,voice.wav", "seed=0", "fields.audio.stream=side"),
        ("main.mp4,slow.mp4", "fields=[audio] fields.audio.stream=mic", "Name that column in data.streams"),
        ("main.mp4,17", "seed=0", "must name files"),
        ("main.mp4,../slow.mp4", "seed=0", "is not under"),
    ],
)
def test_a_mistake_gets_a_message(table, row, override, words):
    assert words in refusal("train", *table("path,side", row), *override.split())


def test_check_draws_the_streams_under_the_frames(table, capsys):
    clipline("check", *table("path,side,pose", "main.mp4,slow.mp4,timed.csv"))
    said = capsys.readouterr().out
    assert 'The stream "pose"' in said and "outputs/streams.png" in said
    picture = np.asarray(Image.open("outputs/streams.png"))
    rows, columns = np.nonzero((picture[350:750] == (65, 105, 225)).all(axis=2))
    assert (columns.min(), columns.max()) == (204, 204 + 2 * 116)  # from the first frame's left edge to the third's
    assert np.corrcoef(rows, columns)[0, 1] < -0.99  # it rises


def test_the_chart_of_a_whole_item_shows_each_stream_where_batches_have_it(table):
    shutil.copy(AWKWARD.with_name("beeps") / "pcm.mov", "data")
    options = [*table("path,pose", "pcm.mov,timed.csv"), "fields=[audio]", "data.offsets={pose:-0.5,audio:-0.25}"]
    measured = stream_chart._measured(pipeline.DataLoader(pipeline.compose(*options)).builder)
    times, rows = map(np.concatenate, zip(*measured["pose"]))
    assert rows[:, 0] == pytest.approx(np.clip(100 * (times - 0.5), 0, 199))
    times, sound = map(np.concatenate, zip(*measured["audio"]))
    assert (
        set(times[abs(sound[:, 0]) > 0.2].round(1) % 1 < 0.35) == {True} and times[abs(sound[:, 0]) > 0.2].min() > 0.25
    )


@pytest.mark.slow
def test_a_stock_model_takes_streams_in_training_predict_extract_and_export(table, capsys):
    rows = []
    for number in range(8):
        distinct_copy("data/main.mp4", f"data/{number}.mp4")
        np.save(f"data/{number}.npy", np.full((60, 2), number % 2))
        rows.append(f"{number}.mp4,{'ab'[number % 2]},slow.mp4,{number}.npy")
    options = [*table("path,label,side,pose", *rows), "sampler.start_every=10", "model.width=4", "epochs=8"]
    run = train("run", *options, "model.extra_inputs=[side,pose]", "data.val_fraction=0.25")
    assert summary(run)["val_top1"] == 1
    assert "path, side, pose" in refusal("predict", run, "data/0.mp4")
    Path("new.csv").write_text("path,side,pose\ndata/0.mp4,slow.mp4,data/1.npy\n1.mp4,data/slow.mp4,0.npy")
    assert [each["prediction"] for each in pipeline.load(run).predict(table="new.csv")] == ["b", "a"]
    clipline("extract", "features", "--from", run)
    assert not np.allclose(np.load("features/0.mp4.npy"), np.load("features/1.mp4.npy"))
    shutil.copy("data/1.npy", "data/0.npy")
    clipline("extract", "features", "--from", run)
    np.testing.assert_allclose(np.load("features/0.mp4.npy"), np.load("features/1.mp4.npy"), atol=1e-5)

    clipline("export", run, "model.onnx")
    assert [each["name"] for each in json.loads(Path("model.onnx.json").read_text())["extra_inputs"]] == [
        "side",
        "pose",
    ]
    (clip, _), *_ = clips_of(*options)
    given = {name: clip[name][None] for name in ("inputs", "side", "pose")}
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(
        None, {name: each.numpy() for name, each in given.items()}
    )
    np.testing.assert_allclose(outputs, pipeline.load(run).network(**given).detach(), atol=1e-4)
