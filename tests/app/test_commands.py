import json
import multiprocessing
import re
import shutil

import pytest

from pipeline import Video
from pipeline.runs.mapping_log import read_steps
from tests.helpers import AWKWARD, LOADERS, WORKERS, clipline, lines, losses, refusal, summary, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "default", "collate.size=32", WORKERS)


@pytest.mark.slow
def test_the_default_model_learns_the_generated_videos(trained):
    assert summary(trained)["val_top1"] >= 0.9


@pytest.mark.slow
def test_evaluate_scores_views_by_crops(trained, tmp_path):
    clipline("evaluate", trained, "--views", 2, "loader=streaming", "--crops", 3, "--output", "out")
    metrics, predictions = json.loads((tmp_path / "out/metrics.json").read_text()), lines("out/predictions.jsonl")
    assert (metrics["clips"], len(predictions), metrics["top5"]) == (20 * 6, 20, 1)
    assert metrics["top1"] == sum(each["prediction"] == each["path"].split("/")[0] for each in predictions) / 20 >= 0.9
    assert sum(each["top1"] for each in metrics["per_class"].values()) / 4 == pytest.approx(metrics["top1"])


@pytest.mark.slow
def test_evaluate_keeps_the_runs_classes_and_warns_of_training_items(trained, videos, tmp_path, capsys):
    shutil.copytree(videos / "up", "new/up")
    clipline("evaluate", trained, "data=folder", "data.root=new", "--split", "all", "--output", "out")
    assert "was trained on" in capsys.readouterr().err
    assert [(each["label"], each["prediction"]) for each in lines("out/predictions.jsonl")] == [("up", "up")] * 3


@pytest.mark.slow
def test_predict_needs_only_the_runs_folder(trained, videos, tmp_path, monkeypatch, capsys):
    run = shutil.copytree(trained, tmp_path / "moved")
    monkeypatch.setenv("CLIPLINE_HOME", str(tmp_path / "empty"))
    shutil.copy(videos / "left/000.mp4", "new one.mp4")
    capsys.readouterr()
    assert "audio_only.mp4: no video" in refusal(
        "predict", run, "new one.mp4", AWKWARD / "audio_only.mp4", videos / "up"
    )
    rows = [line.split("\t")[:2] for line in capsys.readouterr().out.splitlines()]
    assert rows == [["new one.mp4", "left"], *([f"{videos}/up/00{i}.mp4", "up"] for i in range(3))]
    clipline("predict", run, "--json", "new one.mp4")
    assert sum(json.loads(capsys.readouterr().out)["scores"].values()) == pytest.approx(1, abs=1e-4)
    assert not (tmp_path / "empty/generated").exists()


@pytest.mark.slow
def test_a_sweep_of_loaders_gives_the_same_batches_and_losses(small, plain_run, tmp_path, capsys):
    clipline("train", "-m", *small, f"loader={','.join(LOADERS)}", "hydra.sweep.dir=sweep")
    table = capsys.readouterr().out.rpartition("report.html")[2].strip()
    assert table.startswith("Every setting got the same batches") and table.count("all equal") == len(LOADERS)
    assert max(map(len, table.splitlines())) <= 100
    assert "Every setting got the same batches" in (tmp_path / "sweep/report.html").read_text()
    for number in map(str, range(len(LOADERS))):
        clipline("diff", f"sweep/{number}", plain_run)
        assert losses(tmp_path / "sweep" / number) == losses(plain_run)


@pytest.mark.slow
def test_a_failed_job_leaves_no_worker_and_the_sweep_goes_on(small, capsys):
    assert "The loss is" in refusal("train", *small, "optimizer=sgd", "-m", "optimizer.lr=1e30,0.1")
    assert re.search(r"(?s)optimizer.lr=0.1 +1 .*Job 0 .*: failed: The loss is nan", capsys.readouterr().out)
    for worker in multiprocessing.active_children():
        worker.join(5)
    assert not multiprocessing.active_children()


def test_check_describes_the_dataset(own_videos, capsys):
    shutil.copytree(own_videos, "data/train")
    shutil.copytree(own_videos / "up", "data/val/up", ignore=lambda folder, names: sorted(names)[1:])
    shutil.copy(AWKWARD / "one_frame.mp4", "data/val/up")
    shutil.copy(AWKWARD / "cover_only.mp4", "data/train/up")
    clipline("check", "data=folder", "data.root=data")
    out = " ".join(capsys.readouterr().out.split())
    frames = sum(len(Video(path)) for path in own_videos.glob("*/*"))
    for fact in [
        "up 2 2 all (4 classes) 11 2",
        "80x64 (12), 64x48 (1)",
        "h264 (13)",
        "keyframe spacing",
        f"a full cache {frames * 80 * 64 * 3 / 1e9:.3f} GB",
        "train/up/000.mp4 has frames of the val item val/up/000.mp4",
        "only cover art",
        "44 clips a pass, 3 steps an epoch",
        "such as val/up/one_frame.mp4",
    ]:
        assert fact in out


@pytest.mark.slow
def test_every_real_file_loads_for_three_epochs(real_data):
    options = [WORKERS, "model=none", "data.val_fraction=0", "epochs=3", "sampler.clips_per_video=1"]
    run = train("run", "data=folder", f"data.root={real_data}/real", *options)
    clips = [(step.epoch, clip["path"]) for step in read_steps(run) for clip in step.clips]
    assert sorted(clips) == [(epoch, path.name) for epoch in range(3) for path in sorted(real_data.glob("real/*"))]
    assert summary(run)["replaced_clips"] == 0
