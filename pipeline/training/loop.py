"""The training loop. Its position is a step and an epoch, and everything else follows from those.

Each step: take a batch, log its receipt, learn from it, record the metrics. Each epoch: validate, and save.
A checkpoint is written after the logs that it covers, so resuming only ever has to cut the logs back.
"""

import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pipeline.errors import UserError
from pipeline.files import cut_lines, json_line
from pipeline.loading import Batch, BatchBuilder, Loader
from pipeline.mappings import MappingLog, rewind
from pipeline.run import Run
from pipeline.seeding import derive
from pipeline.training.checkpoints import save_checkpoint
from pipeline.training.evaluation import Evaluation, write_predictions
from pipeline.training.learner import Learner
from pipeline.training.meter import Meter
from pipeline.training.stopping import StopRequest
from pipeline.training.world import World


@dataclass
class Loop:
    run: Run
    world: World
    loader: Loader
    builders: Mapping[str, BatchBuilder]  # "train", and "val" if there is validation
    learner: Learner | None  # None only loads
    epochs: int
    checkpoint_every: int | None = None
    step: int = 0  # steps done
    epoch: int = 0  # epochs done, with their validation
    best: list[float] | None = None  # the merit of best.pt

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.step, self.epoch, self.best = checkpoint["step"], checkpoint["epoch"], checkpoint["best"]
        if self.learner:
            self.learner.restore(checkpoint)

    def fit(self, stop: StopRequest, show: Callable[[dict[str, Any]], None]) -> None:
        """Trains to the last epoch, or until a stop is requested. `show` gets each line of `metrics.jsonl`."""
        per_epoch = {split: builder.schedule.steps_per_epoch for split, builder in self.builders.items()}
        starts = {"train": self.step, "val": self.epoch * per_epoch.get("val", 0)}
        self.world.first(lambda: self._rewind(starts))
        self.meter, self.stop, self.show, self.stopping = Meter(self.world), stop, show, 0
        with ExitStack() as stack:
            self.metrics = stack.enter_context(open(self.run.metrics, "ab"))
            self.logs, batches = {}, {}
            for split, builder in self.builders.items():
                steps = range(starts[split], self.epochs * per_epoch[split])
                builder.stopping = stop.shared
                self.logs[split] = stack.enter_context(MappingLog(self.run.folder, split, self.world.rank))
                batches[split] = stack.enter_context(self.loader.open(builder, steps))

            while self.epoch < self.epochs and not self.stopping:
                end = (self.epoch + 1) * per_epoch["train"]
                while self.step < end and not self.stopping:
                    self._train_step(batches["train"])
                    if self.checkpoint_every and self.step % self.checkpoint_every == 0 and self.step < end:
                        self._save("last")
                if not self.stopping:
                    self._end_epoch(batches.get("val"), per_epoch.get("val", 0))
                self._save("last")

    def _train_step(self, batches: Iterator[Batch]) -> None:
        schedule, sums, rate = self.builders["train"].schedule, {}, {}
        batch = self.meter.fetch(batches)
        self.logs["train"].write(batch.receipt)
        if self.learner:
            rate = {"lr": self.learner.recipe.rate(self.step, schedule.steps_per_epoch, self.epochs)}
            seed = derive(schedule.seed, "learn", self.step, self.world.rank)
            sums = self.learner.learn(batch, global_clips=schedule.batch_length(self.step), seed=seed, **rate)
        record, self.stopping = self.meter.finish(batch.receipt, sums, self.stop.number)
        if not math.isfinite(record.get("loss", 0)):
            raise UserError(
                f"The loss is {record['loss']} at step {self.step}. Lower optimizer.lr, or look at that batch:\n"
                f"clipline replay {shlex.quote(str(self.run))} --step {self.step} --save batch.pt"
            )
        self._record({"split": "train", "step": self.step, "epoch": self.epoch, **rate, **record})
        self.step += 1

    def _end_epoch(self, batches: Iterator[Batch] | None, steps: int) -> None:
        """Validates, and counts the epoch as done. A stop on the way leaves all of that to the resumed run."""
        if batches is None:
            self.epoch += 1
            return
        began, catalog = time.perf_counter(), self.builders["val"].catalog
        evaluation = self.learner.runner.task.evaluation(catalog) if self.learner else Evaluation(catalog)
        if self.learner:
            self.learner.share_buffers()
        for _ in range(steps):
            batch = next(batches)
            self.logs["val"].write(batch.receipt)
            evaluation.add(batch.receipt, self.learner.runner.measure(batch) if self.learner else {})
            if stopping := self.stop.agree(self.world):
                self.stopping = stopping
                return
        evaluation.merge(self.world)
        metrics = evaluation.tally() | self._judge(evaluation)
        record = {"split": "val", "steps": self.step, "epoch": self.epoch, "seconds": time.perf_counter() - began}
        self._record(record | {f"val_{name}": value for name, value in metrics.items()} | {"counts": evaluation.counts})
        self.epoch += 1
        if self.learner and math.isfinite(metrics.get("loss", math.nan)):
            merit = self.learner.runner.task.merit(metrics)
            if self.best is None or merit > self.best:
                self.best = merit
                self._save("best")

    def _judge(self, evaluation: Evaluation) -> dict[str, float]:
        """Writes the task's predictions, and returns its metrics."""
        if not self.learner or not evaluation.clips:
            return {}
        task, results = self.learner.runner.task, evaluation.results()
        if len(results.items) and self.world.rank == 0:
            write_predictions(self.run.folder, results, task.predictions(results))
        return task.metrics(results)

    def _record(self, record: dict[str, Any]) -> None:
        if self.world.rank == 0:
            self.metrics.write(json_line(record))
            self.metrics.flush()
            self.show(record)

    def _save(self, name: str) -> None:
        for file in [self.metrics, *(log.file for log in self.logs.values())]:
            os.fsync(file.fileno())
        state: dict[str, Any] = {"step": self.step, "epoch": self.epoch, "best": self.best}
        state |= {"classes": self.builders["train"].catalog.classes, **(self.learner.state() if self.learner else {})}
        self.world.gather(None)  # every rank's log is on disk
        self.world.first(lambda: save_checkpoint(self.run, name, state))

    def _rewind(self, starts: Mapping[str, int]) -> None:
        for split, step in starts.items():
            rewind(self.run.folder, split, step)
        cut_lines(
            self.run.metrics,
            lambda line: line["step"] < self.step if line["split"] == "train" else line["epoch"] < self.epoch,
        )
