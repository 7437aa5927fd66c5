import json
import os
import shutil
import time

import psutil
import pytest
import torch

import pipeline
from pipeline.runs.mapping_log import read_steps
from pipeline.video import VideoReader
from tests.helpers import (
    AWKWARD,
    LOADERS,
    WORKERS,
    alive,
    clipline,
    distinct_copy,
    exit_code,
    forked,
    lines,
    summary,
    train,
    wait_for,
)

FORK = "loader.multiprocessing_context=fork"


def drain(*overrides, after_first=lambda: None):
    with pipeline.open_batches(pipeline.compose(*overrides)) as batches:
        next(batches)
        after_first()
        return 1 + sum(1 for _ in batches)


@pytest.mark.slow
def test_a_run_over_every_awkward_file_finishes_and_repeats():
    options = ["data=folder", f"data.root={AWKWARD}", "data.max_bad_fraction=0.5", "data.val_fraction=0", "model=none"]
    first, second = train("a", *options, WORKERS, "epochs=2"), train("b", *options, "epochs=2", "loader=respawn")
    clipline("diff", first, second)
    unusable = [
        name for name, facts in json.loads(AWKWARD.with_suffix(".json").read_text()).items() if "unusable" in facts
    ]
    assert [line["path"] for line in lines(first / "excluded.jsonl")] == [*unusable, "truncated.mp4"]
    clips = [clip for step in read_steps(first) for clip in step.clips]
    replaced = [clip["replaces"]["path"] for clip in clips if "replaces" in clip]
    assert set(replaced) == {"damaged_middle.mp4"}
    assert summary(first)["replaced_clips"] == len(replaced)
    assert summary(first)["padded_clips"] == sum(clip["path"] == "one_frame.mp4" for clip in clips) >= 8


def test_damage_in_validation_is_counted_and_never_replaced(tmp_path):
    for path, name in {
        "train/b/1.mp4": "base.mp4",
        "val/a/2.mp4": "base.mp4",
        "val/a/3.mp4": "damaged_middle.mp4",
    }.items():
        (tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        distinct_copy(AWKWARD / name, tmp_path / "data" / path)
    options = ["data=folder", "data.root=data", "data.max_bad_fraction=0.5"]
    run = train("run", *options, "epochs=1", "clip.frames=48", "collate.size=8")
    (step,) = read_steps(run, "val")
    assert [[clip["path"] for clip in clips] for clips in (step.clips, step.dropped)] == [
        ["val/a/2.mp4"],
        ["val/a/3.mp4"],
    ]
    assert (summary(run)["dropped_clips"], summary(run)["val_clips"]) == (1, 1)
    clipline("replay", run)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.slow
def test_a_stuck_read_times_out_and_names_the_file(small, monkeypatch, workers):
    monkeypatch.setattr(VideoReader, "read", lambda *arguments: time.sleep(600))
    with pytest.raises(pipeline.UserError, match=r"00\d\.mp4: reading took over 0\.3 s"):
        drain(*small, FORK, f"loader.num_workers={workers}", "loader.timeout=0.3")


def test_a_file_that_changes_during_the_run_is_named(small, own_videos):
    def replace_all():
        for path in own_videos.glob("up/*"):
            shutil.copy(AWKWARD / "base.mp4", path)

    with pytest.raises(pipeline.UserError, match=r"up/00\d\.mp4 has changed"):
        drain(*small, f"data.root={own_videos}", "loader.num_workers=0", after_first=replace_all)


def test_stop_iteration_in_a_reader_does_not_end_the_epoch(small, monkeypatch):
    monkeypatch.setattr(VideoReader, "read", lambda *arguments: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        drain(*small, FORK, "loader=streaming")


@pytest.mark.slow
@pytest.mark.parametrize("loader", sorted({*LOADERS} - {"threads"}))
def test_a_killed_worker_ends_in_a_message(small, loader):
    others = set(psutil.Process().children())

    def kill_one():
        (set(psutil.Process().children()) - others).pop().kill()

    with pytest.raises(pipeline.UserError, match="worker was killed"):
        drain(*small, FORK, f"loader={loader}", "steps_per_epoch=500", "collate.size=96", after_first=kill_one)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux has /dev/shm")
def test_batches_need_no_room_in_dev_shm(small, monkeypatch):
    def full(*arguments):
        raise RuntimeError("No space left on device")

    def look():
        for worker in psutil.Process().children():
            assert sum(each.size for each in worker.memory_maps() if each.path.startswith("/dev/shm")) < 2**20

    for name in ("_share_fd_cpu_", "_share_filename_cpu_", "_new_shared"):
        monkeypatch.setattr(torch.UntypedStorage, name, full)
    assert drain(*small, FORK, "collate.size=224", "epochs=1", after_first=look) == 4


@pytest.mark.slow
def test_nothing_outlives_a_killed_main_process(small, tmp_path):
    job = forked(train, "run", *small, WORKERS, "epochs=10000", "collate.size=96")
    wait_for((tmp_path / "run/checkpoints/last.pt").exists)
    workers = psutil.Process(job.pid).children(recursive=True)
    job.kill()
    assert len(workers) == 4
    wait_for(lambda: not any(map(alive, workers)), 20)
    assert exit_code(job) == -9


def test_a_closed_loader_says_so(small):
    with pipeline.open_batches(pipeline.compose(*small)) as batches:
        next(batches)
    with pytest.raises(pipeline.UserError, match="is closed"):
        next(batches)
