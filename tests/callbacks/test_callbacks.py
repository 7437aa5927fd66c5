import os
import signal
import sys
import threading
from unittest.mock import Mock

import pytest
import torch

from pipeline.tasks.classification import Classification
from pipeline.training import loop
from tests.helpers import WORKERS, clipline, exit_code, forked, lines, losses, refusal, summary, train
from tests.training.test_resume import BEFORE_A_CHECKPOINT, IN_VALIDATION, MID_EPOCH, assert_same_run, interrupted


def validations(run, name):
    return [line[name] for line in lines(run / "metrics.jsonl") if line["split"] == "val"]


def script(monkeypatch, **series):
    """Makes the validations give these figures, one after another."""
    values, metrics = zip(*series.values()), Classification.metrics
    monkeypatch.setattr(Classification, "metrics", lambda *given: metrics(*given) | dict(zip(series, next(values))))


@pytest.mark.slow
def test_early_stopping_is_a_normal_end_until_the_patience_grows(small, monkeypatch):
    script(monkeypatch, top1=[0.2, 0.5, 0.5, 0.6, 0.4, 0.62, 0.1, 0.1, 0.1])
    options = [*small, "epochs=20", "steps_per_epoch=1", "resume=auto", "callbacks=[early_stopping]"]
    options += ["callbacks.early_stopping.patience=2", "callbacks.early_stopping.min_delta=0.05"]
    for _ in range(2):
        run = train("run", *options, report=True)
        assert (summary(run)["epochs"], (run / "report.html").exists()) == (6, True)
    assert summary(train("run", *options, "callbacks.early_stopping.patience=4"))["epochs"] == 8


@pytest.mark.parametrize(
    ("keys", "epoch"),
    [([], 1), (["best_metric=val_macro_f1"], 2), (["best_metric=loss"], 3), (["best_metric=top1", "best_mode=min"], 2)],
)
def test_the_named_metric_picks_the_best_checkpoint(small, monkeypatch, keys, epoch):
    script(monkeypatch, top1=[0.9, 0.1, 0.5], macro_f1=[0.1, 0.9, 0.5], loss=[3.0, 2.0, 1.0])
    assert torch.load(train("run", *small, "steps_per_epoch=1", *keys) / "checkpoints/best.pt")["epoch"] == epoch


def test_a_misspelt_metric_costs_no_training(small, plain_run):
    assert "only val_loss" in refusal("train", *small, "best_metric=accuracy", "hydra.run.dir=run")
    assert torch.load("run/checkpoints/last.pt")["step"] == 4
    assert_same_run(train("run", *small, WORKERS, "resume=auto"), plain_run)


def test_the_average_is_what_is_validated_and_leaves_training_alone(small, plain_run, monkeypatch, tmp_path):
    steps, learn = [], loop.Learner.learn

    def noted(self, *arguments, **options):
        steps.extend([] if steps else [self.network.head[1].weight.detach().clone()])
        result = learn(self, *arguments, **options)
        steps.append(self.network.head[1].weight.detach().clone())
        return result

    monkeypatch.setattr(loop.Learner, "learn", noted)
    run = train("run", *small, "callbacks=[ema]", "callbacks.ema.decay=0.4")
    average = steps[0]
    for count, weight in enumerate(steps[1:]):
        decay = min(0.4, (1 + count) / (10 + count))
        average = decay * average + (1 - decay) * weight
    assert torch.allclose(torch.load(run / "checkpoints/last.pt")["model"]["head.1.weight"], average)
    assert losses(run) == losses(plain_run)
    assert validations(run, "val_loss") != validations(plain_run, "val_loss")
    clipline("evaluate", run, "--checkpoint", "last", "--views", 1, "--crops", 1, "--output", "out")
    assert lines("out/predictions.jsonl") == lines(run / "predictions.jsonl")


@pytest.mark.slow
def test_a_run_with_early_stopping_and_the_average_is_the_same_after_kills(small):
    options = [*small, WORKERS, "epochs=30", "callbacks=[early_stopping,ema]", "checkpoint_every=2", "resume=auto"]
    options += ["callbacks.early_stopping.patience=3", "callbacks.early_stopping.min_delta=0.9"]
    unbroken = train("unbroken", *options)
    for moment in (MID_EPOCH, IN_VALIDATION, BEFORE_A_CHECKPOINT, (loop.Learner, "learn", 8)):
        assert interrupted("run", options, moment) == -signal.SIGKILL
    run = train("run", *options)
    assert summary(run)["epochs"] == 4
    assert_same_run(run, unbroken)
    assert validations(run, "val_loss") == validations(unbroken, "val_loss")


def test_a_callback_that_cannot_work_is_refused_before_anything_is_written(small, tmp_path):
    assert "validation split" in refusal("train", *small, "callbacks=[early_stopping]", "data.val_fraction=0")
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.slow
def test_mlflow_keeps_one_run_across_a_resume(small, tmp_path):
    def job():  # in a process of its own, because MLflow sets up threads and logging
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        from mlflow import MlflowClient

        for epochs in (1, 2):
            logger = ["callbacks=[mlflow]", "callbacks.mlflow.dir=my runs"]
            run = train("run", *small, WORKERS, f"epochs={epochs}", "resume=auto", *logger)
        client = MlflowClient(f"sqlite:///{tmp_path}/my runs/mlflow.db")
        (logged,) = client.search_runs([client.get_experiment_by_name("clipline").experiment_id])
        history = client.get_metric_history(logged.info.run_id, "train/loss")
        assert sorted((each.step, each.value) for each in history) == losses(run)
        assert (logged.info.status, logged.data.params["batch_size"]) == ("FINISHED", "5")
        assert logged.data.metrics["val/loss"] == summary(run)["val_loss"]

    assert exit_code(forked(job)) == 0


@pytest.mark.parametrize("outage", ["does not answer", "refused"])
def test_an_mlflow_outage_holds_up_neither_the_steps_nor_the_end_nor_a_resume(small, monkeypatch, capsys, outage):
    over, timed_out = threading.Event(), []

    def request(run, *arguments, params=None):
        if params:  # the server takes the new run's settings, and then goes down
            return
        if outage == "does not answer" and not over.wait(10):
            timed_out.append(arguments)
        raise ConnectionError("refused")

    client = Mock(log_batch=request, update_run=request, set_terminated=request)
    client.create_run().info.run_id = "1"
    mlflow = Mock(MlflowClient=lambda uri: client, MlflowException=KeyError, __spec__=Mock())
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    monkeypatch.setitem(sys.modules, "mlflow.entities", mlflow.entities)
    monkeypatch.setattr("pipeline.callbacks.mlflow.LAST_WAIT", 0.1 if outage == "does not answer" else 10)
    for epochs in (1, 2):
        run = train("run", *small, f"epochs={epochs}", "resume=auto", "callbacks=[mlflow]", "loader.num_workers=0")
        assert summary(run)["epochs"] == epochs
        assert outage in capsys.readouterr().err
    over.set()
    assert not timed_out


@pytest.mark.slow
def test_wandb_keeps_one_run_across_a_resume(small, tmp_path):
    def job():
        os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        os.environ |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
        import wandb

        for epochs in (1, 2):
            train("run", *small, WORKERS, f"epochs={epochs}", "resume=auto", "callbacks=[wandb]")
        wandb.teardown()

    assert exit_code(forked(job)) == 0
    files = list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    stored = b"".join(file.read_bytes() for file in files)
    assert b"val/top1" in stored
    assert repr(losses(tmp_path / "run")[-1][1]).encode() in stored


def test_early_stoppings_mode_alone_is_for_the_metric_that_it_watches():
    def epochs(run, *overrides):
        data = ["data=generated", "collate=stack", "model=mlp", "loader.num_workers=0", "steps_per_epoch=3"]
        stopping = ["callbacks=[early_stopping]", "callbacks.early_stopping.patience=1", "best_metric=val_loss"]
        return summary(train(run, *data, *stopping, "val_steps_per_epoch=1", "epochs=3", *overrides))["steps"] // 3

    assert (epochs("falling"), epochs("rising", "callbacks.early_stopping.mode=max")) == (3, 2)
