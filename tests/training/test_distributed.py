import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
import torch

from pipeline.training.world import World
from tests.helpers import (
    REPOSITORY,
    WORKERS,
    alive,
    clipline,
    exit_code,
    forked,
    lines,
    losses,
    summary,
    train,
    wait_for,
)

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_ranks(size, function, *arguments, code=0):
    """What torchrun does, without the seconds that each rank would spend importing torch."""
    port = free_port()

    def rank(number):
        values = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": size, "MASTER_PORT": port}
        os.environ |= LOOPBACK | {name: str(value) for name, value in values.items()}
        World.current.cache_clear()
        function(*arguments)

    assert [exit_code(each) for each in [forked(rank, number) for number in range(size)]] == [code] * size


def torchrun(*overrides):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, REPOSITORY / "train.py", *overrides]
    return subprocess.Popen(command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_run_can_change_its_ranks_loader_and_workers(small, plain_run, tmp_path):
    for epochs, (ranks, loader, workers) in enumerate(
        [(1, "respawn", 0), (3, "streaming", 1), (2, "persistent_shared", 2)], 1
    ):
        changes = [f"epochs={epochs}", f"loader={loader}", f"loader.num_workers={workers}", "resume=auto"]
        on_ranks(ranks, train, "run", *small, *changes)
    clipline("diff", "run", plain_run)
    clipline("replay", "run")
    assert summary(tmp_path / "run")["data_digest"] == summary(plain_run)["data_digest"]


@pytest.mark.slow
def test_gradients_do_not_depend_on_the_ranks_even_when_some_have_no_clip(small, tmp_path):
    options = [*small, "model.dropout=0", "optimizer=sgd", "optimizer.lr=0.1", "epochs=1", "loader.num_workers=0"]
    for ranks, parts in [(1, 1), (2, 3), (3, 1)]:
        on_ranks(ranks, train, f"run{ranks}", *options, f"accumulate={parts}")
    assert [len(line["clips"]) for line in lines("run3/mappings/train/rank2.jsonl")] == [1, 1, 1, 0]
    alone = torch.load("run1/checkpoints/last.pt")
    for run in (tmp_path / "run2", tmp_path / "run3"):
        together = torch.load(run / "checkpoints/last.pt")
        # SGD's momentum is a weighted sum of every step's gradient.
        torch.testing.assert_close(together["optimizers"], alone["optimizers"], rtol=1e-3, atol=1e-5)
        assert dict(losses(run)) == pytest.approx(dict(losses(tmp_path / "run1")), rel=1e-5)
        assert (summary(run)["val_clips"], summary(run)["val_top1"]) == (4, summary(tmp_path / "run1")["val_top1"])


@pytest.mark.slow
def test_batch_norm_and_uneven_parts_do_not_hang(small, tmp_path):
    model = ["model=tsm", "model.name=resnet10t", "model.pretrained=false", "clip.frames=2", "optimizer=sgd"]
    options = [each for each in small if not each.startswith("model.")]
    on_ranks(3, train, "run", *options, *model, "epochs=1", "accumulate=2", "loader.num_workers=0")
    clipline("evaluate", "run", "--views", 1, "--crops", 1, "--output", "alone")
    alone = json.loads((tmp_path / "alone/metrics.json").read_text())
    assert alone["loss"] == pytest.approx(summary(tmp_path / "run")["val_loss"], rel=1e-4)


@pytest.mark.slow
def test_one_checkpoint_gives_one_result_on_any_ranks(plain_run, tmp_path):
    results = []
    for ranks in (1, 2, 3):
        on_ranks(ranks, clipline, "evaluate", plain_run, "--output", ranks, "loader.num_workers=0")
        results.append(json.loads((tmp_path / f"{ranks}/metrics.json").read_text()))
    assert (results[0]["clips"], results[0]["scored_items"]) == (4 * 12, 4)
    for result in results[1:]:
        assert result == results[0] | {"loss": pytest.approx(results[0]["loss"], rel=1e-6)}


@pytest.mark.slow
def test_a_sweep_runs_under_torchrun_and_sigterm_saves_and_leaves_no_process(small, plain_run, tmp_path):
    options = [each for each in small if not each.startswith("epochs")]
    with torchrun("-m", *options, WORKERS, "epochs=3,100000") as job:
        try:
            wait_for(lambda: job.poll() is not None or list(tmp_path.glob("outputs/*/1/checkpoints/last.pt")))
            family = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.terminate()
        out, _ = job.communicate(timeout=60)
    (sweep,) = (tmp_path / "outputs").iterdir()
    assert torch.load(sweep / "1/checkpoints/last.pt")["step"] == len(losses(sweep / "1"))
    assert out.count("is unclear") == 1
    assert len(family) >= 2 + 2 * 4
    wait_for(lambda: not any(map(alive, family)), 10)
    clipline("diff", sweep / "0", plain_run)


@pytest.mark.slow
def test_a_sweep_runs_under_submitit(small, plain_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    clipline("train", "-m", *small, "loader=streaming", "hydra.sweep.dir=sweep", "hydra/launcher=submitit_local")
    assert losses(tmp_path / "sweep/0") == losses(plain_run)
