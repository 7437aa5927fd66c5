"""Schedulers and launchers, played by their environment variables and signals."""

import atexit
import gc
import os
import resource
import signal
import time
import weakref
from datetime import timedelta

import psutil
import pytest
import torch
import torch.distributed as dist
from omegaconf import OmegaConf

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.common import cluster
from pipeline.training import loop
from pipeline.training.stopping import StopRequest
from pipeline.training.world import World
from pipeline.video import VideoReader
from tests.helpers import alive, clipline, exit_code, forked, lines, losses, refusal, summary, train, wait_for
from tests.training.test_distributed import LOOPBACK, free_port, on_ranks, torchrun


def as_tasks(variables, function, *arguments):
    """Two tasks, which know their place from these variables alone."""
    port = str(free_port())

    def task(number):
        os.environ |= LOOPBACK | {"MASTER_PORT": port, "SLURM_JOB_ID": "71", "SLURM_STEP_ID": "0"}
        os.environ |= dict(zip(variables, [str(number), "2", str(number)]))
        World.current.cache_clear()
        function(*arguments)

    return [exit_code(each) for each in [forked(task, number) for number in range(2)]]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["slurm", "submitit"])
def test_a_schedulers_tasks_are_ranks_of_one_run(small, plain_run, tmp_path, launcher):
    assert as_tasks(cluster.LAUNCHERS[launcher], clipline, "train", *small, "loader.num_workers=0") == [0, 0]
    (run,) = (tmp_path / "outputs").iterdir()
    assert summary(run)["ranks"] == 2
    clipline("diff", run, plain_run)


@pytest.mark.slow
def test_ranks_wait_long_for_an_index_but_not_for_the_gradients_of_a_silent_rank(tmp_path):
    def task():
        pipeline.training.world.GRADIENTS, init = timedelta(seconds=2), dist.init_process_group
        torch.cuda.is_available = lambda: True
        dist.init_process_group = lambda backend, **options: init("gloo", **options)
        world = World.current()
        assert world.on_main_rank(lambda: time.sleep(2.3) or "index") == "index"
        if world.rank == 1:  # its connections stay open, as a lost rank's seem to NCCL
            wait_for((tmp_path / "gave up").exists, 20)
            return
        with pytest.raises(RuntimeError, match="Timed out"):
            dist.all_reduce(torch.zeros(1))
        (tmp_path / "gave up").touch()

    assert as_tasks(cluster.LAUNCHERS["slurm"], task) == [0, 0]


def test_a_rank_with_a_gpu_aborts_its_group_at_exit_and_then_destroys_it():
    def task():
        at_exit, aborted, init = [], [], dist.init_process_group
        atexit.register = at_exit.append
        torch.cuda.is_available = lambda: True
        dist.init_process_group = lambda backend, **options: init("gloo", **options)
        dist.ProcessGroup.abort = lambda group: aborted.append(dist.is_initialized())
        World.current().gather(None)
        for function in at_exit:
            function()
        assert (aborted, dist.is_initialized()) == ([True], False)

    assert as_tasks(cluster.LAUNCHERS["slurm"], task) == [0, 0]


@pytest.mark.slow
def test_a_batch_script_without_srun_trains_alone_and_says_so(small, monkeypatch, capsys):
    for name, value in (LOOPBACK | {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "MASTER_PORT": free_port()}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("pipeline.training.world.MOMENT", timedelta(seconds=0.2))
    monkeypatch.setattr(World, "current", World.current.__wrapped__)
    assert summary(train("run", *small, "epochs=1"))["ranks"] == 1
    assert "srun" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("nodes", "host"), [("gpu[07-09,12],cpu1", "gpu07"), ("a,b", "a"), ("r[1-2]n[03,5]", "r1n03"), ("a", "127.0.0.1")]
)
def test_tasks_meet_on_the_first_node(nodes, host, monkeypatch):
    for name, value in {"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_JOB_NODELIST": nodes}.items():
        monkeypatch.setenv(name, value)
    assert cluster.meeting_point()[0] == host


@pytest.mark.slow
def test_a_sweep_ends_when_one_rank_fails_and_goes_on_when_all_do(small, tmp_path):
    def sweep(*overrides):
        pipeline.training.world.MOMENT = timedelta(seconds=4)
        clipline("train", "-m", *small, "epochs=1", "loader.num_workers=0", "optimizer=sgd", *overrides)

    def one_fails():
        if os.environ["RANK"] == "1":
            loop.Learner.learn = lambda *arguments, **options: 1 / 0
        with pytest.raises((ZeroDivisionError, RuntimeError, SystemExit)):
            sweep("seed=0,1", "hydra.sweep.dir=one")

    def all_fail():
        with pytest.raises(SystemExit, match="The loss is"):
            sweep("optimizer.lr=1e30,0.1", "hydra.sweep.dir=all")

    on_ranks(2, one_fails)
    assert not (tmp_path / "one/1").exists()
    on_ranks(2, all_fail)
    assert summary(tmp_path / "all/1")["steps"] == 4


@pytest.mark.slow
def test_a_job_that_ran_out_of_memory_lets_go_of_its_network(small, monkeypatch):
    networks, survivors = [], []

    def learn(self, *arguments, **options):
        survivors.extend(each() for each in networks)
        networks.append(weakref.ref(self.network))
        raise torch.OutOfMemoryError

    monkeypatch.setattr(loop.Learner, "learn", learn)
    gc.disable()
    try:
        assert "out of memory" in refusal("train", "-m", *small, "seed=0,1", "loader.num_workers=0")
    finally:
        gc.enable()
    assert survivors == [None]


def test_sigterm_after_sigusr2_still_requeues():
    def job():
        signal.signal(signal.SIGUSR2, lambda *arguments: os._exit(77))  # where submitit's handler stands
        with StopRequest() as stop:
            signal.raise_signal(signal.SIGUSR2)
            signal.raise_signal(signal.SIGTERM)
            stop.agree(World())
        stop.pass_on(World())

    assert exit_code(forked(job)) == 77


@pytest.mark.slow
def test_ranks_save_when_a_signal_kills_torchrun_and_never_reaches_them(small, tmp_path):
    with torchrun(*small, "epochs=1", "steps_per_epoch=1000000", "hydra.run.dir=run") as job:
        try:
            wait_for(lambda: job.poll() is not None or len(list(tmp_path.glob("run/mappings/train/*"))) == 2)
            wait_for(lambda: (tmp_path / "run/metrics.jsonl").stat().st_size)
            family = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.send_signal(signal.SIGUSR1)
        job.communicate(timeout=60)
    wait_for(lambda: not any(map(alive, family)), 30)
    assert torch.load("run/checkpoints/last.pt")["step"] == len(losses(tmp_path / "run")) > 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_cache_fill(small, tmp_path, monkeypatch, workers):
    def slow_fill(self, path, index, frames, read=VideoReader.read):
        if len(frames) == 1:
            (tmp_path / "filling").touch()
            time.sleep(1)  # minutes for one batch's videos
        return read(self, path, index, frames)

    monkeypatch.setattr("pipeline.loading.cache.entry.CHUNK_BYTES", 1)
    monkeypatch.setattr(VideoReader, "read", slow_fill)
    job = forked(train, "run", *small, "cache=shared", "cache.dir=cache", f"loader.num_workers={workers}")
    wait_for((tmp_path / "filling").exists)
    job.terminate()
    assert exit_code(job, 30) == 128 + signal.SIGTERM
    assert torch.load("run/checkpoints/last.pt")["step"] == 1
    assert not list(tmp_path.glob("cache/*.frames*"))


@pytest.mark.slow
@pytest.mark.parametrize("folder", [["hydra.run.dir=outputs/mine"], []])
def test_a_requeued_job_goes_on_without_being_told(small, tmp_path, monkeypatch, folder):
    monkeypatch.setenv("SLURM_JOB_ID", "71")
    clipline("train", *small, "epochs=1", *folder)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    clipline("train", *small, "epochs=1", *folder)
    (run,) = (tmp_path / "outputs").iterdir()
    assert "from step 4" in (run / "train.log").read_text()
    assert len(lines(run / "mappings/train/rank0.jsonl")) == 4


def test_a_sweeps_job_needs_none_of_the_launchers_environment(small, tmp_path, monkeypatch):
    from hydra._internal.core_plugins.basic_launcher import BasicLauncher

    def launch(self, *arguments, launch=BasicLauncher.launch, **options):
        OmegaConf.update(self.config, "hydra.sweep.dir", self.config.hydra.sweep.dir)  # the submitting side's own use
        with monkeypatch.context() as on_the_node:
            on_the_node.delenv("CLIPLINE_RUN_NAME")
            return launch(self, *arguments, **options)

    monkeypatch.setattr(BasicLauncher, "launch", launch)
    clipline("train", "-m", *small, "epochs=0")
    assert len(list(tmp_path.glob("outputs/*/0/summary.json"))) == 1


def test_the_device_is_named_and_an_unusable_gpu_is_not_passed_over(small, monkeypatch, capsys):
    monkeypatch.setattr("pipeline.training.world._has_gpu", lambda: True)
    train("auto", *small, "epochs=0")
    out, err = capsys.readouterr()
    assert "Device: the CPU" in out
    assert "cannot use" in err
    train("told", *small, "epochs=0", "device=cpu")
    assert not capsys.readouterr().err


def test_the_cpu_pins_no_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    loaders = [Job.of(resolved(pipeline.compose(f"device={device}"))).usable_loader() for device in ("cpu", "null")]
    assert [loader.dataloader([], persistent=False).pin_memory for loader in loaders] == [False, True]


@pytest.mark.parametrize("spare", [3, 8, 16, 40])
def test_too_few_open_files_get_a_message(small, spare):
    def job():
        free = [os.open(os.devnull, os.O_RDONLY) for _ in range(spare)]
        for each in free:
            os.close(each)
        resource.setrlimit(resource.RLIMIT_NOFILE, (free[-1] + 1,) * 2)
        assert "ulimit" in refusal("train", *small)

    assert exit_code(forked(job)) == 0
