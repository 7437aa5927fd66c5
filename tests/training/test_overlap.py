"""The loop reads a step's figures and stop requests one step late, and nothing else may show it."""

import os
import signal
import threading
from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import pipeline
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.callbacks.base import Callback
from pipeline.callbacks.ema import EMA
from pipeline.tasks.classification import Classification
from pipeline.training import loop
from pipeline.training.networks import new_network
from pipeline.training.world import World
from tests.helpers import lines, losses, refusal, train, weights
from tests.training.test_compile import TASKS
from tests.training.test_distributed import on_ranks

SEEN = []


class Waiting(Callback):
    def after_step(self, loop, record):
        SEEN.append((loop.step, record["step"], record.get("loss")))


class AtOnce(Waiting):
    step_timing = "at once"
    after_step = Waiting.after_step


class Later(Waiting):
    step_timing = "later"
    after_step = Waiting.after_step


class OwnAverage(EMA):
    """It must not inherit "at once", because it was written when every record was whole."""

    after_step = Waiting.after_step


@pytest.mark.parametrize("kind", [Waiting, AtOnce, Later, OwnAverage])
def test_a_callback_gets_every_step_once_at_the_time_that_it_asks_for(small, plain_run, kind, monkeypatch):
    SEEN.clear()
    monkeypatch.setattr(pipeline, "own", kind, raising=False)
    train("run", *small, "epochs=1", "+callbacks.own._target_=pipeline.own")
    done = [2, 3, 4, 4] if kind is Later else [1, 2, 3, 4]
    expected = [(at, step, None if kind is AtOnce else loss) for at, (step, loss) in zip(done, losses(plain_run))]
    assert expected == SEEN


def test_a_misspelt_timing_is_refused(small, monkeypatch):
    monkeypatch.setattr(AtOnce, "step_timing", "at_once")
    monkeypatch.setattr(pipeline, "own", AtOnce, raising=False)
    assert 'step_timing is "at_once"' in refusal("train", *small, "+callbacks.own._target_=pipeline.own")


def test_the_loops_own_thread_neither_reads_a_loss_nor_meets_the_ranks_in_a_step(small, monkeypatch):
    waits, step, gather = [], loop.Loop._train_step, World.gather

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in ("item", "tolist", "numpy", "cpu", "__float__", "__bool__", "__int__", "nonzero"):
                waits.append(function.__name__)
            return function(*arguments, **options or {})

    def watched(self, batches):
        batch = next(batches)
        with Reads(), monkeypatch.context() as within:
            within.setattr(World, "gather", lambda *given: threads.add(threading.current_thread()) or gather(*given))
            step(self, iter([batch]))

    threads = set()
    monkeypatch.setattr(loop.Loop, "_train_step", watched)
    train("run", *small, "epochs=1", "optimizer=sgd", "optimizer.max_grad_norm=1", "accumulate=2", "callbacks=[ema]")
    assert not waits and threading.current_thread() not in threads


@pytest.mark.parametrize("bad_step", [1, 2, 3])
def test_no_checkpoint_follows_a_loss_that_is_not_a_number(small, bad_step, monkeypatch):
    steps, step = iter(range(9)), Classification.step

    def spoilt(self, network, batch):
        values = step(self, network, batch)
        assert bad_step != 2 or values["loss"].isfinite().all()  # a step that fails on the spoilt weights
        return values | {"loss": values["loss"] * (torch.nan if next(steps) == bad_step else 1)}

    monkeypatch.setattr(Classification, "step", spoilt)
    message = refusal(
        "train",
        *small,
        "loader.num_workers=0",
        "checkpoint_every=1" if bad_step < 2 else "checkpoint_every=2",
        "hydra.run.dir=run",
    )
    assert f"The loss is nan at step {bad_step}." in message
    checkpoint = torch.load("run/checkpoints/last.pt")
    assert checkpoint["step"] == min(bad_step, 2) and all(
        each.isfinite().all() for each in checkpoint["model"].values()
    )
    assert [line["step"] for line in lines("run/metrics.jsonl")] == list(range(bad_step))


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_all_at_the_same_step(small, tmp_path):
    def job():
        calls, learn = iter(range(99)), loop.Learner.learn

        def signalled(*arguments, **options):
            if next(calls) == 1 and os.environ["RANK"] == "1":
                signal.raise_signal(signal.SIGUSR1)
            return learn(*arguments, **options)

        loop.Learner.learn = signalled
        with pytest.raises(SystemExit) as stopped:
            train("run", *small)
        assert stopped.value.code == 128 + signal.SIGUSR1

    on_ranks(2, job)
    logged = [len(lines(f"run/mappings/train/rank{rank}.jsonl")) for rank in range(2)]
    assert [*logged, len(losses(tmp_path / "run")), torch.load("run/checkpoints/last.pt")["step"]] == [3] * 4
    for run in ("run", "plain"):
        on_ranks(2, train, run, *small, "epochs=1", "resume=auto")
    assert weights(tmp_path / "run") == weights(tmp_path / "plain")


def test_a_callback_that_sets_stopping_ends_the_run_at_that_step(small, monkeypatch):
    def stop(self, loop, record):
        if loop.step == 2:
            loop.stopping = signal.SIGUSR1

    monkeypatch.setattr(AtOnce, "after_step", stop)
    monkeypatch.setattr(pipeline, "own", AtOnce, raising=False)
    with pytest.raises(SystemExit):
        train("run", *small, "+callbacks.own._target_=pipeline.own")
    assert torch.load("run/checkpoints/last.pt")["step"] == 2


class BlockingCopies(TorchFunctionMode):
    """Notes what would make a GPU wait, for tensors on the meta device, which stands in for one."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options := options or {}))
        given = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        on_device = any(each.is_meta for each in (*given, result) if isinstance(each, torch.Tensor))
        from_host = any(each.is_cpu and each.ndim for each in given) or function.__name__ in ("tensor", "new_tensor")
        if on_device and from_host and not options.get("non_blocking"):
            self.found.append(function.__name__)
        return result


@pytest.mark.parametrize("task", ["keypoints", "boxes", "contrastive", "masked"])
def test_no_step_of_these_tasks_makes_a_blocking_copy(task, videos, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *given, **options: nullcontext())  # the meta device has none
    overrides = [*TASKS[task].format(videos=videos).split(), "collate.size=32", "clip.frames=2", "batch_size=2"]
    job = Job.of(resolved(pipeline.compose(*overrides)))
    builder = job.builder(job.source().load(["train"]), "train", World())
    network, batch = new_network(job.model, job.task, builder).to("meta"), builder[0].to("meta")
    with BlockingCopies() as copies:
        assert all("loss" in job.task.step(network.train(mode), batch) for mode in (True, False))
        assert not copies.found
        batch.inputs.new_tensor([1, 2])
    assert copies.found == ["new_tensor"]
