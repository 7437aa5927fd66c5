import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import for_new_files
from pipeline.common.spreadsheets import name_cell, path_cell
from pipeline.domains.timelines.generated import write_recordings
from pipeline.domains.timelines.outputs import write_subtitles
from pipeline.domains.timelines.sampler import Sliding
from pipeline.loading.collate.crops import CenterCrop
from pipeline.training.runner import Runner
from pipeline.training.world import World
from pipeline.video import Video, VideoReader
from pipeline.video.stream import stream_frames
from tests.helpers import AWKWARD, clipline, lines, refusal, summary, train
from tests.video.making import CAMERAS, numbers, write

QUICK = ["loader.num_workers=0", "epochs=1", "steps_per_epoch=1"]


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", params=[False, True], ids=["even", "variable rate"])
def learnt(request, tmp_path_factory):
    """The experiment, but on less footage, for fewer steps and at half the size."""
    root = tmp_path_factory.mktemp("learnt") / "footage"
    write_recordings(root, 5, 20, variable_rate=request.param)
    data = [f"data.root={root}", f"data.annotations={root}/intervals.csv", "loader.num_workers=0", "cache=shared"]
    sizes = ["collate.size=[24,32]", "model.width=8", "epochs=1", "steps_per_epoch=150", "optimizer.lr=0.005"]
    return root, train(root.with_name("run"), "experiment=timeline", *data, *sizes)


@pytest.mark.slow
def test_known_events_are_found_to_within_half_a_clip_as_in_validation(learnt):
    root, run = learnt
    assert summary(run)["val_frame_f1"] >= 0.9
    (validated,) = lines(run / "predictions.jsonl")
    clipline("predict", run, root / validated["path"], "--timeline", "out.csv", "--subtitles", "out.vtt")
    said = [(row["label"], float(row["start"]), float(row["end"])) for row in rows("out.csv")]
    assert said == [(each["label"], each["start"], each["end"]) for each in validated["prediction"]]
    true = [row for row in rows(root / "intervals.csv") if row["path"] == validated["path"]]
    events = [each for each in said if each[0] != "background"]
    assert events == [
        (row["label"], *(pytest.approx(float(row[k]), abs=0.4) for k in ("start", "end"))) for row in true
    ]
    assert Path("out.vtt").read_text().count("-->") == len(true)

    clipline("evaluate", run, "data.annotations=out.csv", "--split", "all", "--output", "again")
    relabelled = [each for record in lines("again/predictions.jsonl") for each in record["label"]]
    frames = [[e["label"] for e in side for _ in range(*e["frames"])] for side in (relabelled, validated["prediction"])]
    assert frames[0] == frames[1]


class Differences(CenterCrop):
    """Mixes a clip's frames, so that none can be collated alone."""

    def copy_clip(self, frames, out, draw):
        return super().copy_clip([frame - frames[0] for frame in frames], out, draw)


@pytest.fixture
def seen(monkeypatch):
    """The clips that reach the network."""
    batches, measure = [], Runner.measure
    monkeypatch.setattr(Runner, "measure", lambda self, batch: batches.append(batch.inputs) or measure(self, batch))
    return batches


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["collate=center_crop", f"collate._target_={__name__}.Differences"],
        ["clip.stride=3", "data.short_side=40"],
        ["clip.fps=7", "collate=pad", "collate.size=[20,16]", "task=multilabel"],
        ["clip=variable", "collate=clip_crop", "collate.flip=true", "clip.short=loop", "clip.stride=5"],
    ],
)
def test_the_model_gets_the_pixels_that_validation_would_give_it(small, seen, overrides):
    run = train("run", *small, *QUICK, *overrides)
    files = [AWKWARD / name for name in ("vfr.mp4", "rot90.mp4", "opengop.mp4", "xvid_packed.avi", "one_frame.mp4")]
    seen.clear()
    clipline("predict", run, *files, "--timeline", "out.csv")
    trained = for_new_files(run, None)
    batching = replace(trained.batching, sampler=Sliding(), batch_size=999, steps_per_epoch=1)
    assert torch.equal(torch.cat(seen), batching.builder(NewFiles(trained, files).catalog, World())[0].inputs)


def test_a_run_with_segments_gets_windows_like_its_items(small, seen):
    run = train("run", *small, *QUICK, "clip=segments", "collate=resize", "collate.size=48")
    path = write(Path("long.mp4"), range(100))
    seen.clear()
    clipline("predict", run, path, "--timeline", "out.csv", "--window", 1.6, "--step", 1, "--scores", "scores.csv")
    shown = [numbers(clip.permute(0, 2, 3, 1).numpy()) for clip in torch.cat(seen)]
    assert shown == [list(range(start + 2, start + 40, 5)) for start in (0, 25, 50, 60)]  # the middles of 8 parts
    assert [row["start"] for row in rows("scores.csv")] == ["0.080", "1.080", "2.080", "2.480"]
    clipline("predict", run, path, "--timeline", "out.csv")
    assert (rows("out.csv")[0]["start"], rows("out.csv")[-1]["end"]) == ("0.000", "4.000")


@pytest.mark.parametrize("clip", ["variable", "whole"])
@pytest.mark.slow
def test_a_run_with_buckets_gives_each_file_the_shape_of_its_own(small, seen, clip):
    run = train("run", *small, *QUICK, "sampler=buckets", f"clip={clip}", "collate.size=32")
    files = [write(Path("wide.mp4"), range(12)), write(Path("tall.mp4"), range(12), width=48, height=96)]
    seen.clear()
    clipline("predict", run, *files, "--timeline", "out.csv")
    ours = {batch.shape: batch for batch in seen}
    seen.clear()
    clipline("predict", run, *files, "--views", 1, "--crops", 1)
    assert len(ours) == len(seen) == 2 and all(torch.equal(batch, ours[batch.shape]) for batch in seen)


def test_a_reader_that_cannot_stream_gives_the_same_scores(plain_run, monkeypatch):
    path = write(Path("long.mp4"), range(100))
    clipline("predict", plain_run, path, "--timeline", "out.csv", "--scores", "streamed.csv")
    monkeypatch.delattr(VideoReader, "one_pass")
    clipline("predict", plain_run, path, "--timeline", "out.csv", "--scores", "read.csv")
    assert rows("read.csv") == rows("streamed.csv")


def test_damage_leaves_a_gap_and_a_bad_file_costs_no_other(plain_run, capsys):
    files = [AWKWARD / "no_moov.mp4", AWKWARD / "damaged_middle.mp4", CAMERAS / "late_picture.mp4"]
    assert "no_moov.mp4" in refusal("predict", plain_run, *files, "--timeline", "out.csv")
    assert "damaged_middle.mp4 has no labels in 1 damaged places" in "".join(capsys.readouterr())
    damaged, late = ([row for row in rows("out.csv") if row["path"] == str(path)] for path in files[1:])
    assert 0 < sum(float(row["end"]) - float(row["start"]) for row in damaged) < 1.9
    assert float(late[0]["start"]) == pytest.approx(Video(files[2]).times[0], abs=1e-3) != 0


@pytest.mark.parametrize(
    "path", [AWKWARD / "damaged_middle.mp4", *CAMERAS.glob("flipped_bits.*")], ids=lambda p: p.name
)
def test_a_stream_goes_on_after_damage_with_the_right_frames(path):
    video = Video(path)
    frames = dict(stream_frames(VideoReader(), path, video.index, np.arange(len(video))))
    assert 0 < len(frames) < len(video)
    assert np.array_equal(list(frames.values()), video.read(frames))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--timeline", "a.mp4"], "takes a .csv file"),
        (["--smooth", "2"], "Add --timeline"),
        (["--timeline", "t.csv", "--step", "nan"], "--step must be"),
        (["--timeline", "t.csv", "--scores", "t.csv"], "the same file"),
        (["--timeline", "t.csv", "--threshold", "0.3"], "multi-label runs"),
        (["--timeline", "t.csv", "--window", "2"], "clip=segments"),
        (["--timeline", "t.csv", "--subtitles", "t.srt"], "{name}"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(plain_run, options, message):
    files = [shutil.copy(AWKWARD / "base.mp4", name) for name in ("a.mp4", "b.mp4")]
    assert message in refusal("predict", plain_run, *files, *options)
    assert sorted(map(str, Path().iterdir())) == files


def test_names_stay_text_in_spreadsheets_and_subtitles():
    assert [name_cell(name) for name in ("=1+1", "-up", "@x", "a=b")] == ["'=1+1", "'-up", "'@x", "a=b"]
    assert path_cell("=a.mp4") == "./=a.mp4"
    intervals = [(0.5, 3661.25, "<i>a&b"), (2, 4, "c")]
    write_subtitles(Path("a.vtt"), intervals)
    assert Path("a.vtt").read_text() == (
        "WEBVTT\n\n1\n00:00:00.500 --> 00:00:02.000\n&lt;i&gt;a&amp;b\n\n"
        "2\n00:00:02.000 --> 00:00:04.000\n&lt;i&gt;a&amp;b, c\n\n3\n00:00:04.000 --> 01:01:01.250\n&lt;i&gt;a&amp;b\n"
    )
    write_subtitles(Path("a.srt"), intervals[:1])
    assert Path("a.srt").read_text("utf-8") == "1\n00:00:00,500 --> 01:01:01,250\n<\N{WORD JOINER}i>a&b\n"


def test_a_corrected_timeline_is_never_lost(plain_run, videos):
    command = ["predict", plain_run, videos / "up/000.mp4", "--timeline", "out.csv"]
    for corrected in ("mine", "mine too", None):
        clipline(*command)
        if corrected:
            Path("out.csv").write_text(corrected)
    clipline(*command)
    assert [path.read_text() for path in sorted(Path().glob("*.bak"))] == ["mine", "mine too"]
