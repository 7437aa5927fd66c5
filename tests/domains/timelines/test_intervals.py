"""From a table to the labels of frames. The frames show their own numbers, which is the truth."""

import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.domains.timelines.frame_runs import true_runs
from pipeline.domains.timelines.generated import write_recordings
from pipeline.training.world import World
from tests.helpers import clipline, refusal, summary, train
from tests.video.making import numbers, write

HEADER = "path,start,end,label\n"
UNEVEN = [*range(50), *range(50, 150, 4), *range(150, 175), *range(200, 250)]  # in 25ths of a second


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Ten seconds each. a.mp4 has 25 frames a second, and b.mp4 slows down and stands still."""
    root = tmp_path_factory.mktemp("data") / "footage"
    root.mkdir()
    write(root / "a.mp4", range(250))
    write(root / "b.mp4", UNEVEN)
    return root


@pytest.fixture
def options(root, tmp_path):
    def options(rows, *overrides, header=HEADER):
        (tmp_path / "table.csv").write_text(header + rows)
        data = [f"data.root={root}", f"data.annotations={tmp_path}/table.csv", "loader.num_workers=0"]
        return ["experiment=timeline", *data, "collate.size=[16,48]", "sampler.min_clips=32", "epochs=1", *overrides]

    return options


def job(options):
    return Job.of(resolved(pipeline.compose(*options)))


def marked(options, split="all"):
    """Each file's intervals, in frames."""
    catalog, found = job(options).source().load([split])[split], defaultdict(list)
    for item in range(len(catalog)):
        runs = true_runs(catalog).of(item).tolist()
        found[catalog.path(item)] += [(a, b, catalog.classes[c]) for a, b, c in runs]
    return {path: [run for run in runs if run[2] != "background"] for path, runs in found.items()}


@pytest.mark.parametrize("overlap", [False, True])
def test_each_frame_has_the_labels_of_its_time_and_follows_a_flip(options, overlap):
    rows = [("a.mp4", 1, 3, "left"), ("a.mp4", 3, 6.5, "right"), ("b.mp4", 1, 4.08, "left"), ("b.mp4", 8, 9, "up")]
    rows += [("a.mp4", 2, 4, "up")] * overlap
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    made = job(options(text, "data.val_fraction=0", "collate.flip=true", "batch_size=64", "sampler.min_clips=64"))
    builder = made.builder(made.source().load(), "train", World())
    batch, classes = builder[0], builder.catalog.classes
    assert classes == ["background"] * (not overlap) + ["left", "right", "up"]
    assert batch["frame_labels"].shape == ((64, 8, 3) if overlap else (64, 8))
    for pixels, labels, clip in zip(batch.inputs.numpy(), batch["frame_labels"].numpy(), batch.receipt.clips):
        shown = numbers(pixels.transpose(0, 2, 3, 1)[:, :, :: -1 if clip["flip"] else 1])
        swaps = {"left": "right", "right": "left"} if clip["flip"] else {}
        for number, label in zip(shown, labels):
            time = (UNEVEN[number] if clip["path"] == "b.mp4" else number) / 25
            true = {swaps.get(name, name) for path, a, b, name in rows if path == clip["path"] and a <= time < b}
            assert {classes[i] for i in (np.flatnonzero(label) if overlap else [label])} - {"background"} == true
    assert 10 < batch.receipt.flips.sum() < 54


@pytest.mark.parametrize(
    ("rows", "overrides", "expected"),
    [
        ("a.mp4,2,2,x", [], [(38, 63, "x")]),
        ("a.mp4,0,0,x\na.mp4,10,10,x", ["task.point_seconds=0.4"], [(0, 5, "x"), (245, 250, "x")]),
        ("a.mp4,2,,x\na.mp4,4,,x", ["task.point_seconds=0.4"], [(45, 55, "x"), (95, 105, "x")]),
        ("a.mp4,50,50,x\na.mp4,70,80,y", ["data.time_unit=frames"], [(38, 63, "x"), (70, 80, "y")]),
        ("a.mp4,1.01,1.02,x", [], [(25, 26, "x")]),
        ("a.mp4,1,2,x\na.mp4,1.6,3,x\na.mp4,3,4,x", [], [(25, 100, "x")]),
        ("a.mp4,1,4,x\na.mp4,2,3,y", [], [(25, 100, "x"), (50, 75, "y")]),
        ("a.mp4,1,4,x\na.mp4,2,3,y", ["task.multilabel=false"], [(25, 50, "x"), (50, 75, "y"), (75, 100, "x")]),
        ("a.mp4,0,9,Background\na.mp4,2,3,y", [], [(50, 75, "y")]),
        ("a.mp4,9,12,x\na.mp4,11,12,y", [], [(225, 250, "x")]),
        ("a.mp4,,,x", [], [(0, 250, "x")]),
        ("footage/a.mp4,1,2,'=x\na.mp4,3,4,=x", [], [(25, 50, "=x"), (75, 100, "=x")]),
        ("a.mp4,1,2,", [], [(25, 50, "event")]),
    ],
)
def test_rows_become_these_frames(options, rows, overrides, expected):
    assert marked(
        options(f"{rows}\nb.mp4,,,\n".replace("\n", ",train\n"), *overrides, header=HEADER[:-1] + ",split\n")
    ) == {
        "a.mp4": expected,
        "b.mp4": [],
    }


def test_a_recording_without_rows_is_background_only_if_the_user_says_so(options, caplog):
    assert list(marked(options("a.mp4,1,2,x"))) == ["a.mp4"]
    assert "task.unlisted=background" in caplog.text
    assert marked(options("a.mp4,1,2,x", "task.unlisted=background")) == {"a.mp4": [(25, 50, "x")], "b.mp4": []}


def test_validation_takes_whole_recordings_or_a_stretch_of_the_only_one(options):
    def frames(rows):
        catalogs = job(options(rows)).source().load().catalogs.values()
        return [{(c.path(i), c.firsts[i] + f) for i in range(len(c)) for f in range(c.lengths[i])} for c in catalogs]

    assert sorted(map(len, frames("a.mp4,1,2,x\nb.mp4,1,2,y"))) == [len(UNEVEN), 250]
    training, validation = frames("a.mp4,1,9,x")
    assert (len(training), len(validation), len(training | validation)) == (200, 50, 250)
    assert max(validation)[1] - min(validation)[1] == 49


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        ("a.mp4,3,2,x", [], "line 2: the end (2) comes before the start (3)"),
        ("a.mp4,1,2,x\na.mp4,3,,x", [], "line 3: this row has a start and no end"),
        ("a.mp4,1,2,x\na.mp4,3,4,", [], "line 3: this interval has no label"),
        ("a.mp4,1,2,x\na.mp4,3,4,X", [], "Spell it one way"),
        ("a.mp4,1000,2000,x", [], "data.time_unit"),
        ("a.mp4,,,", [], "No interval is marked"),
        ("a.mp4,1,2,x", ["data.annotations=null"], "Add data.annotations"),
        ("a.mp4,1,2,x", ["fields=[]"], "fields=[frame_labels]"),
    ],
)
def test_a_mistake_is_named(options, rows, overrides, message):
    assert message in refusal("train", *options(rows, *overrides), "hydra.run.dir=run")


def test_check_gives_shares_overlaps_and_intervals_past_the_end(options, capsys):
    clipline("check", *options("a.mp4,1,4,x\na.mp4,2,3,y\nb.mp4,8,12,y", "data.val_fraction=0"))
    text = " ".join("".join(capsys.readouterr()).split())
    assert "background 75.0% 15.00 3 1.00 6.00 x 15.0% 3.00 1 3.00 3.00 y 15.0% 3.00 2 1.00 1.50" in text
    assert 'several classes): 1 "x" in' in text
    assert "Intervals past a file's end: 1" in text and "line 4 ends at 12 s, and b.mp4 has 10" in text


def test_a_multilabel_run_replays_reports_and_notices_a_changed_interval(options, root, tmp_path, capsys):
    rows = "a.mp4,1,4,<b>x\na.mp4,2,3,y\nb.mp4,1,4,<b>x\nb.mp4,2,3,y"
    run = train(tmp_path / "run", *options(rows), report=True)
    clipline("replay", run)
    page = (run / "report.html").read_text()
    assert "<td>&lt;b&gt;x</td>" in page and "<b>x" not in page and ", taken for " in page
    clipline("predict", run, root / "a.mp4", "--json")
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["frames"] == [0, 250]
    changed = options(rows.replace("1,4", "1,5"), "resume=auto", "epochs=2")
    assert "changed" in refusal("train", *changed, f"hydra.run.dir={run}")


def test_workers_ranks_and_the_cache_change_no_label(options):
    def labels(*overrides, **where):
        config = pipeline.compose(*options("a.mp4,1,4,x\nb.mp4,2,7,y", "data.val_fraction=0", *overrides))
        with pipeline.open_batches(config, **where) as batches:
            return [list(zip(batch["frame_labels"].tolist(), batch.receipt.clips)) for batch in batches]

    shares = [labels("loader.num_workers=2", "cache=shared", rank=rank, world_size=2) for rank in range(2)]
    assert [first + second for first, second in zip(*shares)] == labels()


@pytest.mark.slow
def test_thumos14_gives_its_labels_on_stand_in_videos(real_data, tmp_path):
    table = real_data / "annotations/thumos14/val_Annotation_ours.csv"
    expected = defaultdict(set)
    with open(table, newline="") as file:
        for row in csv.DictReader(file):
            frames = range(round(float(row["start"]) * 10), round(float(row["end"]) * 10))  # its times are tenths
            expected[row["video"] + ".mp4"] |= {(frame, row["type"]) for frame in frames}
    chosen = sorted(expected)[::8]
    write(tmp_path / chosen[0], range(12_000), rate=10, width=16, height=16, options={"preset": "ultrafast"})
    for name in chosen[1:]:
        shutil.copy(tmp_path / chosen[0], tmp_path / name)
    data = [f"data.root={tmp_path}", f"data.annotations={table}", "data.columns.label=type", "data.max_bad_fraction=1"]
    found = marked(["experiment=timeline", *data])
    assert {path: {(f, name) for a, b, name in runs for f in range(a, b)} for path, runs in found.items()} == {
        path: expected[path] for path in chosen
    }


def test_boris_gives_its_labels_on_stand_in_videos(real_data, tmp_path):
    for seconds in (180, 360):
        write(tmp_path / f"video_test_25fps_{seconds}s.mp4", range(seconds * 5), rate=5, width=16, height=16)
    table = real_data / "annotations/boris/aggregated_events.tsv"
    first, second = marked(["experiment=timeline", f"data.root={tmp_path}", f"data.annotations={table}"]).values()
    # At 5 frames a second, 1.8 to 8.125 s is the frames 9 to 40, and a point at 32.825 s is 162 to 166.
    assert first == [(9, 41, "s"), (52, 117, "s"), (134, 158, "s"), (162, 167, "p"), (169, 178, "p")]
    # The second file begins at 180 s, so 227.765 s is its frame 239.
    states = [(239, 368), (377, 406), (431, 484), (505, 572), (619, 639), (687, 702)]
    points = [(597, 602), (605, 610), (614, 619), (670, 675), (678, 683)]
    assert second == sorted([*((*each, "s") for each in states), *((*each, "p") for each in points)])


@pytest.mark.slow
def test_recordings_mix_with_their_own_labels(nest):
    sources = {}
    for name, kept in {"a": "left", "b": "right"}.items():
        write_recordings(Path(name), count=3, seconds=16)
        rows = Path(name, "intervals.csv").read_text().splitlines()
        own = [row.replace("left", "aside") for row in rows if kept in row]
        Path(name, "intervals.csv").write_text("\n".join([rows[0], *own]))
        sources[name] = {"_target_": "pipeline.catalog.Videos", "root": name, "annotations": f"{name}/intervals.csv"}
    nest(**sources)
    options = ["experiment=timeline", "data=mine", "collate.size=16", "steps_per_epoch=3", "epochs=1"]
    with pipeline.DataLoader(pipeline.compose(*options)) as loader:
        found = {
            (source, loader.classes[label])
            for batch in loader
            for source, labels in zip(batch["source"], batch["frame_labels"])
            for label in labels
        }
    assert found == {("a", "aside"), ("a", "background"), ("b", "right"), ("b", "background")}
    assert loader.classes == ["background", "aside", "right"]
    assert {"val_frame_f1/a", "val_frame_f1/b"} <= summary(train("run", *options)).keys()


@pytest.mark.parametrize(
    ("header", "row", "key"),
    [
        ("Video,In,Out,Label", "1,3", "start"),
        ("Video,Zeit,Label", "00:01", "start"),
        ("Video,Start,Bis,Label", "1,3", "end"),
    ],
)
def test_times_under_unknown_names_are_asked_about(options, header, row, key):
    assert f"data.columns.{key}" in refusal("check", *options(f"a.mp4,{row},walk\n", header=f"{header}\n"))


@pytest.mark.slow
def test_features_of_whole_recordings_serve_a_table_with_times(options, capsys):
    timeline = options("a.mp4,2,4,walk\n", "steps_per_epoch=1")
    clipline("check", *timeline)
    assert "stretches in training and in another split, such as a.mp4" in capsys.readouterr().out
    clipline("extract", "features", "--from", train("run", *timeline), "--every", 5)
    data = ["data.root=features", "data.annotations=table.csv", "data.fps=5", "data.val_fraction=0", "clip=whole"]
    batch = next(iter(pipeline.DataLoader(pipeline.compose("experiment=descriptors", *data, "loader.num_workers=0"))))
    assert np.array_equal(batch["inputs"][0], np.load("features/a.mp4.npy")[10:20])
