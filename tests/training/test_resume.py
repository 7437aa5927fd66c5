import os
import resource
import shutil
import signal
from itertools import count, cycle

import psutil
import pytest
import torch

from pipeline.loading.builder import BatchBuilder
from pipeline.runs import checkpoints
from pipeline.training import loop
from tests.helpers import (
    LOADERS,
    WORKERS,
    clipline,
    exit_code,
    forked,
    lines,
    losses,
    refusal,
    snapshot,
    summary,
    train,
    wait_for,
    weights,
    without_workers,
    write_rows,
)

# (the object, its function, the call before which the signal comes)
MID_EPOCH = (loop.Learner, "learn", 3)
IN_VALIDATION = (loop.Validation, "add", 1)
BEFORE_A_CHECKPOINT = (checkpoints, "save_checkpoint", 2)
BETWEEN_ITS_RENAMES = (os, "replace", 9)
AT_AN_EPOCHS_START = (loop.Meter, "fetch", 3)


def interrupted(run, options, moment, number=signal.SIGKILL):
    owner, name, call = moment

    def job():
        original, calls = getattr(owner, name), count(1)

        def hooked(*arguments, **options):
            for process in [*psutil.Process().children(), psutil.Process()] if next(calls) == call else ():
                if number != signal.SIGKILL or process.pid == os.getpid():  # schedulers signal every process
                    process.send_signal(number)
            return original(*arguments, **options)

        setattr(owner, name, hooked)
        train(run, *options)

    return exit_code(forked(job))


def assert_same_run(run, plain):
    assert (weights(run), weights(run, "best"), losses(run)) == (weights(plain), weights(plain, "best"), losses(plain))
    assert len(lines(run / "metrics.jsonl")) == len(lines(plain / "metrics.jsonl"))
    for log in ("mappings/train/rank0.jsonl", "mappings/val/rank0.jsonl"):
        assert without_workers(run / log) == without_workers(plain / log)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "first"), [("video", 0), ("netcdf", 2)])
def test_a_run_that_is_killed_again_and_again_ends_like_a_plain_one(small, plain_run, tmp_path, kind, first):
    options, plain = small, plain_run
    if kind == "netcdf":
        data = [f"data.root={write_rows(tmp_path / 'rows', [30, 17, 25, 9])}", "data.variable=x", "data.target=y"]
        options = ["experiment=netcdf", *data, "batch_size=7", "steps_per_epoch=4", "val_steps_per_epoch=2"]
        plain = train("plain", *options, WORKERS)
    options, turns = [*options, "checkpoint_every=2", "resume=auto"], cycle(LOADERS[first:] + LOADERS[:first])
    for moment in (MID_EPOCH, IN_VALIDATION, BEFORE_A_CHECKPOINT, AT_AN_EPOCHS_START, BETWEEN_ITS_RENAMES):
        assert interrupted("run", [*options, f"loader={next(turns)}"], moment) == -signal.SIGKILL
        for log in tmp_path.glob("run/**/*.jsonl"):
            log.write_bytes(log.read_bytes() + b'{"step": 3, "torn')
    assert_same_run(train("run", *options, f"loader={next(turns)}"), plain)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "moment", "step"),
    [(signal.SIGTERM, MID_EPOCH, 3), (signal.SIGUSR1, IN_VALIDATION, 4), (signal.SIGINT, MID_EPOCH, 3)],
)
def test_a_stop_signal_saves_and_resuming_reads_no_earlier_batch(small, plain_run, monkeypatch, number, moment, step):
    assert interrupted("run", [*small, WORKERS], moment, number) == 128 + number
    assert torch.load("run/checkpoints/last.pt", weights_only=True)["step"] == step
    built, build = [], BatchBuilder.build

    def noted(self, plan, *options, **named):
        built.extend([plan.step] * self.replace_damaged)
        return build(self, plan, *options, **named)

    monkeypatch.setattr(BatchBuilder, "build", noted)
    run = train("run", *small, "resume=auto", "loader.num_workers=0")
    assert set(built) == set(range(step, 12))
    assert weights(run) == weights(plain_run)


@pytest.mark.slow
def test_another_run_can_be_continued_elsewhere_with_other_transport(small, plain_run, own_videos):
    before = snapshot(first := train("first", *small, WORKERS, "epochs=1"))
    changes = ["loader=streaming", "cache=shared", "loader.num_workers=3", f"data.root={own_videos}"]
    for _ in range(2):  # the second time, as a requeued job
        second = train("second", *small, *changes, f"resume={first}")
    clipline("diff", second, plain_run)
    assert (weights(second), summary(second)["steps"], snapshot(first)) == (weights(plain_run), 12, before)


@pytest.mark.slow
def test_the_same_command_finds_its_run_again(small, tmp_path):
    for epochs in (1, 2):
        clipline("train", *small, "resume=auto", f"epochs={epochs}")
    (run,) = (tmp_path / "outputs").iterdir()
    assert "from step 4" in (run / "train.log").read_text()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("seed=1", "seed was 0, and is now 1"),
        ("batch_size=4", "batch_size was 5"),
        ("sampler=balanced", "sampler was"),
        ("clip.stride=2", "clip.stride was 1"),
        ("collate.flip=true", "collate.flip was"),
        ("data.short_side=32", "data.short_side was"),
        ("data.split_seed=3", "the dataset differs"),
        ("resume=null", "holds a run already"),
    ],
)
def test_a_different_run_is_refused_and_loses_nothing(small, plain_run, change, named):
    before = snapshot(plain_run)
    assert named in refusal("train", *small, "resume=auto", change, f"hydra.run.dir={plain_run}")
    assert snapshot(plain_run) == before


def test_a_changed_file_is_refused_by_name(small, plain_run, own_videos):
    shutil.copy(own_videos / "up/000.mp4", own_videos / "left/001.mp4")
    assert "contents of left/001.mp4" in refusal("train", *small, f"data.root={own_videos}", f"resume={plain_run}")


@pytest.mark.slow
def test_an_unreadable_checkpoint_falls_back_with_a_warning(small, plain_run, capsys):
    last = train("run", *small, WORKERS, "epochs=2") / "checkpoints/last.pt"
    content, at = bytearray(last.read_bytes()), last.read_bytes().index(weights(last.parents[1])["head.1.weight"])
    content[at] ^= 1
    last.write_bytes(content)
    assert_same_run(train("run", *small, WORKERS, "resume=auto"), plain_run)
    out, err = capsys.readouterr()
    assert "last.pt: not a readable checkpoint" in err
    assert "from step 4" in out
    for path in last.parent.glob("*.pt"):
        path.write_bytes(b"")
    assert "No checkpoint" in refusal("train", *small, "resume=auto", "hydra.run.dir=run")


@pytest.mark.slow
def test_a_full_disk_ends_in_a_message_and_the_run_goes_on_later(small, plain_run):
    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        assert "Free some space" in refusal("train", *small, "resume=auto", "hydra.run.dir=run")

    train("run", *small, WORKERS, "epochs=1")
    assert exit_code(forked(without_room)) == 0
    assert_same_run(train("run", *small, WORKERS, "resume=auto"), plain_run)


def test_two_jobs_cannot_share_a_folder(small, tmp_path):
    job = forked(train, "run", *small, WORKERS, "epochs=10000")
    try:
        wait_for((tmp_path / "run/metrics.jsonl").exists)
        assert "Another job is running" in refusal("train", *small, "resume=auto", "hydra.run.dir=run")
    finally:
        job.kill()


def test_a_key_that_the_yaml_leaves_out_counts_too(small):
    train("run", *small, "collate=center_crop", "+collate.crops=3", "epochs=0")
    assert "collate.crops was 3" in refusal("train", *small, "collate=center_crop", "resume=auto", "hydra.run.dir=run")
