"""Files in the shapes that people bring. Each gives its right value, or a message whose advice leads there."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import UserError
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.domains.timelines.frame_runs import true_runs
from tests.helpers import REPOSITORY, clipline, refusal

MISREAD = REPOSITORY / "tests/data/misread"
LIST, TIMELINE = ["data=list", "data.root=videos"], ["experiment=timeline", "data.root=videos"]
MANUAL = (REPOSITORY / "docs/data.md").read_text()


@pytest.fixture
def bring(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name: shutil.copytree(MISREAD / name, tmp_path, dirs_exist_ok=True)


def load(*overrides, splits=("all",)):
    return Job.of(resolved(pipeline.compose(*overrides, "data.index_workers=0"))).source().load(splits)


def message(*overrides):
    with pytest.raises(UserError) as refused:
        load(*overrides)
    return str(refused.value)


def pasted(text, after):
    """The overrides that a message offers after these words."""
    return shlex.split(re.match(r"""(\s*('[^']*'|data\.\S*[^\s.]))+""", text.partition(after)[2])[0])


def items(splits):
    catalog = splits["all"]
    labels = [splits.classes[label] for label in catalog.labels]
    return list(zip(map(catalog.path, range(len(catalog))), labels, catalog.firsts.tolist(), catalog.lengths.tolist()))


def intervals(splits):
    """Those that every recording has, in frames, of which there are ten a second."""
    catalog = splits["all"]
    runs = [true_runs(catalog).of(item).tolist() for item in range(len(catalog))]
    assert len(runs) == 5 and all(each == runs[0] for each in runs)
    named = [(splits.classes[label], first, stop) for first, stop, label in runs[0]]
    return sorted(each for each in named if each[0] != "background")


def own_rows(module, body):
    Path(f"{module}.py").write_text(f"import csv, json\n\ndef read(path):\n{body}")
    return f"data.rows={module}:read"


def test_metadata_in_deeper_folders_gives_the_labels(bring):
    bring("hf-nested-metadata")
    found = items(load("data=folder", "data.root=clips"))
    assert [each[:2] for each in found] == [
        (f"train/day{day}/{number}.mp4", ["sit", "walk"][number % 2]) for day in (1, 2) for number in range(4)
    ]


def test_label_studio_is_sent_to_a_function_such_as_the_manuals(bring):
    bring("label-studio-timeline")
    for table in ("min.json", "full.json"):
        assert re.search("nested JSON.*data.rows", message(*TIMELINE, f"data.annotations={table}"))
    as_label = ["data.annotations=min.json", "data.columns.label=videoLabels", "data.columns.start=none"]
    for task in ([], ["task=multilabel"], ["task=timeline"]):
        assert "data.rows" in message(*LIST, *as_label, *task)

    section = MANUAL.partition("## Any other format")[2]
    code, command = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    Path(code.split()[1]).write_text(code)
    shutil.copy("min.json", "export.json")
    assert intervals(load(*shlex.split(command.replace("\\\n", ""))[2:])) == [("sit", 10, 30), ("walk", 40, 60)]


@pytest.mark.slow
def test_a_label_on_each_frame_holds_until_the_next(bring):
    bring("per-frame-labels")
    overrides = [*TIMELINE, "data.annotations=all.csv"]
    overrides += pasted(message(*overrides), "If so, add")
    overrides += pasted(message(*overrides), "If they are, set")
    assert intervals(load(*overrides)) == [("cut", 30, 60), ("prepare", 0, 30)]

    rows = [f"{name},{tick / 3:.2f},{'background' if 6 <= tick < 9 else 'x'}" for name in "abcde" for tick in range(18)]
    Path("some.csv").write_text("\n".join(["video,start,label", *rows]))
    assert intervals(load(*TIMELINE, "data.annotations=some.csv")) == [("x", 0, 20), ("x", 30, 60)]
    assert "data.rows" in message(*TIMELINE, "data.annotations=video01-phase.txt")


def test_labels_of_frames_are_not_silently_cut_into_clips(bring):
    bring("per-frame-labels")
    assert "experiment=timeline" in message(*LIST, "data.annotations=all.csv")
    text = message(*LIST, "data.annotations=all.csv", "data.columns.start=frame", "data.time_unit=frames")
    assert re.search("several starts and no ends.*experiment=timeline", text)


def test_a_class_with_its_frames_is_no_list_of_tags(bring):
    bring("wlasl-action-triple")
    for task in ("classification", "multilabel"):
        assert re.search("frame numbers.*data.rows", message(*LIST, "data.annotations=subset.json", f"task={task}"))
    function = own_rows(
        "wlasl",
        """
    for video, row in json.loads(path.read_text()).items():
        label, first, last = row["action"]
        yield {"path": video, "split": row["subset"], "label": label, "start": first - 1, "end": last}""",
    )
    found = items(load(*LIST, "data.annotations=subset.json", function, "data.time_unit=frames"))
    assert found == [(f"0523{number}.mp4", "78"[number % 2], 0, 30 + number) for number in range(6)]


@pytest.mark.parametrize("table", ["boxes.csv", "boxes2.csv"])
def test_coordinates_are_no_classes(bring, table):
    bring("ava-boxes")
    assert "task=multilabel" not in message(*LIST, f"data.annotations={table}")
    for task in ([*LIST, "task=multilabel"], TIMELINE):
        assert re.search("coordinates.*under a header", message(*task, f"data.annotations={table}"))
    Path(table).write_text("path,start,left,top,right,bottom,label,person\n" + Path(table).read_text())
    splits = load(*TIMELINE, f"data.annotations={table}", "data.columns.end=none", "task.point_seconds=0.2")
    assert intervals(splits) == [(label, at - 1, at + 1) for label in ("12", "80") for at in (20, 30, 40)]


def test_a_few_stills_are_not_taken_for_the_video(bring, caplog):
    import av

    bring("two-video-tracks")
    assert items(load("data=folder", "data.root=clips"))[0] == ("a/motion.mp4", "a", 0, 90)
    assert "2 files have several video tracks" in caplog.text
    with av.open("clips/a/motion.mp4") as source, av.open("motion.mkv", "w") as copy:
        streams = [copy.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream.index]
                copy.mux(packet)
    with av.open("clips/a/motion.mp4") as container:
        truth = np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)])
    for path in ("clips/a/motion.mp4", "motion.mkv"):
        video = pipeline.Video(path)
        assert len(video) == 90
        assert np.array_equal(video.read([0, 50, 89]), truth[[0, 50, 89]])


def test_a_slow_video_is_not_taken_for_stills():
    import av

    with av.open("two.mp4", "w") as container:
        tracks = {
            container.add_stream("mjpeg", rate=rate, width=side, height=side, pix_fmt="yuvj420p"): rate
            for rate, side in [(4, 96), (30, 16)]
        }
        for track, rate in tracks.items():
            for number in range(4 * rate):
                frame = av.VideoFrame(track.width, track.height, "yuvj420p")
                frame.pts = number
                container.mux(track.encode(frame))
            container.mux(track.encode(None))
    with av.open("two.mp4") as container:
        assert len(pipeline.Video("two.mp4")) == container.streams.best("video").frames == 16


def test_clips_of_one_source_stay_in_one_split(bring):
    bring("ucf-groups-leak")

    def shared_sources(*overrides):
        splits = load("data=folder", "data.root=clips", *overrides, splits=("train", "val"))
        train, val = ({each.path(item)[:-8] for item in range(len(each))} for each in splits.catalogs.values())
        return train & val

    assert not shared_sources()
    assert shared_sources("data.group_parts=false")


def test_ten_bits_in_a_png_come_with_the_key_for_their_whole_range(bring, caplog, capsys):
    from PIL import Image

    bring("png-10-bit")
    key = [re.search(r"data.bit_depth=\d+", message("data=frames", "data.root=frames"))[0]]
    assert len(load("data=frames", "data.root=frames", "data.bit_depth=16")["all"]) == 4
    catalog = load("data=frames", "data.root=frames", *key)["all"]
    frames = catalog.reader.read(catalog.root / "a/v0", catalog.stored(0).index, np.arange(8)).data
    truth = np.stack([np.asarray(Image.open(path)) for path in sorted(Path("frames/a/v0").iterdir())]) // 4
    assert (key, truth.max(), caplog.text) == (["data.bit_depth=10"], 255, "")
    assert np.array_equal(np.stack(frames), np.stack([truth] * 3, axis=-1))

    assert "set --bit-depth 10" in refusal("prepare", "frames", "copy", "--workers", 0)
    clipline("prepare", "frames", "copy", "--workers", 0, "--bit-depth", 10)
    assert pipeline.Video("copy/a/v0.mp4").read(range(8)).mean() == pytest.approx(truth.mean(), abs=3)


@pytest.mark.parametrize("table", ["elan.txt", "one_tier.txt"])
def test_elans_tiers_are_read_by_following_the_messages(bring, table):
    bring("elan-tab")
    overrides = [*TIMELINE, f"data.annotations={table}"]
    overrides += pasted(message(*overrides), "If so, add")
    assert re.search("Gesture.*data.columns.label", message(*overrides))
    splits = load(*overrides, "data.columns.label=Gesture")
    assert intervals(splits) == [("point", 13, 28), ("wave", 43, 58)]  # the first frames at or after 1.25 s, ...
    assert len(splits.reading.left_out) == (5 if table == "elan.txt" else 0)


def test_vias_table_is_sent_to_a_function(bring, caplog):
    bring("via-csv")
    assert "data.rows" in message(*TIMELINE, "data.annotations=via.csv")
    assert "title" not in caplog.text
    function = own_rows(
        "via",
        """
    for _, files, start, end, data in csv.reader(path.read_text().splitlines()[2:]):
        yield {"path": json.loads(files)[0], "start": start, "end": end, "label": json.loads(data)["Activity"]}""",
    )
    assert intervals(load(*TIMELINE, "data.annotations=via.csv", function)) == [("sit", 10, 25), ("walk", 40, 55)]


@pytest.mark.parametrize("kind", [LIST, TIMELINE])
def test_times_of_the_videos_that_files_were_cut_from_are_recognised(bring, kind):
    bring("msrvtt-source-times")
    text = message(*kind, "data.annotations=info.json")
    assert "time_unit" not in text
    splits = load(*kind, "data.annotations=info.json", *pasted(text, "add"))
    catalog = splits["all"]
    assert catalog.lengths.tolist() == [catalog.stored(item).index.length for item in range(10)]


def test_git_lfs_pointers_are_called_that(bring):
    bring("git-lfs-pointers")
    for name in ("labels.csv", "clips.tar", "pictures/a/0.png"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy("clips/a/0.mp4", name)
    for overrides in (
        ["data=folder", "data.root=clips"],
        ["data=folder", "data.root=clips.tar"],
        ["data=images", "data.root=pictures"],
        ["data=list", "data.root=clips", "data.annotations=labels.csv"],
    ):
        assert re.search("Git LFS pointer.*git lfs pull", message(*overrides))


def test_a_name_that_fits_two_folders_says_which(bring):
    bring("davis-ambiguous")
    lists = ["data=frames", "data.annotations=DAVIS/ImageSets/2017"]
    assert re.search(
        r"Annotations/480p/bear and JPEGImages/480p/bear.\nSet data.root", message(*lists, "data.root=DAVIS")
    )
    splits = load(*lists, "data.root=DAVIS/JPEGImages", "data.allow_leaks=true", splits=("train", "val"))
    assert Counter({split: len(catalog) for split, catalog in splits.catalogs.items()}) == {"train": 3, "val": 2}


def test_numbers_that_fit_no_file_are_not_taken_for_times(bring, caplog):
    bring("echonet-false-warning")
    overrides = ["data=list", "data.root=Videos", "data.annotations=FileList.csv", "task=regression", "data.target=EF"]
    assert len(load(*overrides)["all"]) == 4
    assert not caplog.text
    Path("FileList.csv").write_text(Path("FileList.csv").read_text().replace("14.88,69.21", "0.1,0.3"))
    assert """is "ESV" a segment's start?""" in message(*overrides)
