"""`parallel=fsdp`, on two CPU ranks."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint
import torch.distributed.fsdp  # once, and not in every rank

import pipeline
from pipeline.runs import checkpoints
from pipeline.runs.folder import Run
from pipeline.runs.shards import whole
from pipeline.training.loop import Loop
from tests.helpers import clipline, lines, refusal, summary, train
from tests.training.test_distributed import on_ranks

pytestmark = pytest.mark.slow
FSDP = ["parallel=fsdp", "parallel.block_parameters=300", "parallel.overlap_saving=true"]


def state(run):
    stored = whole(checkpoints.load_checkpoint(Path(run, "checkpoints/last.pt")))
    return {key: stored[key] for key in ("model", "networks", "optimizers", "items")}


@pytest.fixture(scope="module")
def options(small):
    """An epoch's last batch has one clip, so one rank gets none."""
    learning = ["accumulate=2", "optimizer.max_grad_norm=0.3", "callbacks=[ema]", "model.dropout=0"]
    return [*small, *learning, "optimizer=sgd", "optimizer.lr=0.1", "epochs=2", "loader.num_workers=0"]


@pytest.fixture(scope="module")
def runs(options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")

    def both():
        train(folder / "ddp", *options)
        train(folder / "fsdp", *options, *FSDP, "parallel.recompute=true")

    on_ranks(2, both)
    return folder


def test_it_learns_what_ddp_does_and_opens_in_one_process(runs, videos):
    torch.testing.assert_close(state(runs / "fsdp"), state(runs / "ddp"))
    assert summary(runs / "fsdp")["val_loss"] == pytest.approx(summary(runs / "ddp")["val_loss"], rel=1e-5)
    folders = list((runs / "fsdp/checkpoints/shards").iterdir())
    assert len(folders) == 2 and all(len(list(folder.glob("*.distcp"))) == 2 for folder in folders)

    run = shutil.copytree(runs / "fsdp", "copy")
    for metadata in Path(run).rglob(".metadata"):  # which is a pickle, and must not be needed
        metadata.unlink()
    torch.testing.assert_close(
        pipeline.load(run).network.state_dict(), pipeline.load(runs / "ddp").network.state_dict()
    )
    clipline("evaluate", run, "--views", 1, "--crops", 1)
    clipline("predict", run, videos / "up")
    clipline("export", run, "model.pt2")
    shutil.copy("copy/checkpoints/best.pt", "alone.pt")
    assert "shards/step-" in refusal("evaluate", run, "--checkpoint", "alone.pt")


def test_a_checkpoint_resumes_on_other_ranks_under_either_choice(options, runs):
    stages = [(2, FSDP), (3, FSDP), (1, []), (2, FSDP[:2])]
    for stop, (ranks, parallel) in zip((2, 4, 6, None), stages):

        def until_stopped(stop=stop, parallel=parallel):
            save = Loop._save

            def last_save(loop, name):
                save(loop, name)
                if loop.step == stop and name == "last":
                    loop._finish_saving()
                    os._exit(0)

            Loop._save = last_save
            train("run", *options, *parallel, "checkpoint_every=2", "resume=auto")

        on_ranks(ranks, until_stopped)
    assert [start["step"] for start in Run("run").read_record()["starts"]] == [0, 2, 4, 6]
    torch.testing.assert_close(state("run"), state(runs / "ddp"))


def test_training_goes_on_during_a_save_and_a_kill_then_leaves_the_last_checkpoint_whole(options, runs):
    options = [*options, *FSDP, "parallel.recompute=true", "checkpoint_every=2", "resume=auto"]

    def killed_while_saving():
        write = torch.distributed.checkpoint.FileSystemWriter.write_data

        def slowly(writer, *arguments):
            written = write(writer, *arguments)
            if "step-4" in str(writer.path):
                while len(lines("run/metrics.jsonl")) < 7:  # which are two more steps
                    time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGKILL)
            return written

        torch.distributed.checkpoint.FileSystemWriter.write_data = slowly
        train("run", *options)

    on_ranks(2, killed_while_saving, code=-signal.SIGKILL)
    assert checkpoints.load_checkpoint(Path("run/checkpoints/last.pt"))["step"] == 2
    on_ranks(2, train, "run", *options)
    torch.testing.assert_close(state("run")["networks"], state(runs / "fsdp")["networks"], rtol=0, atol=0)
    assert len(list(Path("run/checkpoints/shards").glob("step-4*"))) <= 1


def test_a_damaged_shard_falls_back_to_the_checkpoint_before(options, runs):
    run = Path(shutil.copytree(runs / "fsdp", "run"))
    path = next(run.glob("checkpoints/shards/step-8*/__1_0.distcp"))
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    train(run, *options, "resume=auto")
    assert (run / "checkpoints/last.damaged").exists()
    torch.testing.assert_close(state(run), state(runs / "ddp"))


def test_a_resume_sums_and_loads_its_checkpoint_once(small, plain_run, monkeypatch):
    calls = []
    for name in ("_has_right_sums", "read_checkpoint"):
        original = getattr(checkpoints, name)
        monkeypatch.setattr(checkpoints, name, lambda *a, name=name, f=original, **k: calls.append(name) or f(*a, **k))
    train("run", *small, f"resume={plain_run}")
    assert calls == ["_has_right_sums", "read_checkpoint"]
