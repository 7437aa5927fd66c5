"""The training loop. Its position is a step and an epoch, and everything else follows from those.

Each step takes a batch, logs its receipt, learns from it, and records the metrics. Each epoch ends with a validation
and a checkpoint. A checkpoint is written after the logs that it covers, so a resume only ever has to cut the logs back.

The loop reads a step's metrics only after it has queued the next step on the device, so the device never runs out of
work. Stop signals are exchanged together with the metrics, so all ranks learn of one at the same step.
"""

import math
import os
import shlex
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from pipeline.catalog.splits import BadLimit
from pipeline.common.files import cut_lines, json_line
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.loader.base import Loader
from pipeline.plans import Receipt
from pipeline.runs.checkpoints import save_checkpoint
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.known import packed_for_checkpoint
from pipeline.runs.mapping_log import MappingLog, rewind
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import derive
from pipeline.training.learner import Learner
from pipeline.training.meter import Meter, StepMetrics
from pipeline.training.monitor import Monitor
from pipeline.training.stopping import StopRequest
from pipeline.training.validation import Validation
from pipeline.training.world import World

StepTiming = Literal["wait", "at once", "later"]


class LossNotFinite(UserError):
    pass


class Hooks(Protocol):
    """The methods that the loop calls on a callback. pipeline/callbacks/base.py says when each one runs."""

    @property
    def state(self) -> dict[str, Any]: ...

    def after_step_timing(self) -> StepTiming: ...

    def start(self, loop: "Loop") -> None: ...

    def after_step(self, loop: "Loop", record: dict[str, Any]) -> None: ...

    def after_validation(self, loop: "Loop", record: dict[str, Any]) -> None: ...

    def end(self, loop: "Loop", failed: bool) -> None: ...


@dataclass
class Loop:
    """The training loop, as a callback sees it."""

    run: Run
    world: World
    loader: Loader
    builders: Mapping[str, BatchBuilder]  # "train", and "val" if there is validation
    learner: Learner | None  # None only loads batches, without training
    epochs: int
    checkpoint_every: int | None = None
    callbacks: Mapping[str, Hooks] = field(default_factory=dict)
    monitor: Monitor = field(default_factory=Monitor)  # picks best.pt
    config: dict[str, Any] = field(default_factory=dict)  # for loggers
    bad_limit: BadLimit = field(default_factory=BadLimit)

    step: int = 0  # the number of steps done
    epoch: int = 0  # the number of epochs done, with their validation
    best: list[float] | None = None  # the sort key of best.pt
    receipt: Receipt | None = None  # the receipt of the latest training batch
    schedule_state: dict[str, Any] = field(default_factory=dict)  # the schedule's state from the restored checkpoint
    ended_early: bool = False  # a callback may set this after a validation, to end the run
    stopping: int = 0  # the number of the signal on which all ranks have agreed to stop

    @property
    def finished(self) -> bool:
        """Whether the run is complete, as opposed to interrupted."""
        return (self.epoch >= self.epochs or self.ended_early) and not (self._only_validates and self.stopping)

    @property
    def schedule(self) -> Schedule:
        return self.builders["train"].schedule

    def set_weights(self, weights: Any) -> None:
        """Gives each training item a weight, from the next epoch on. A callback must call it on every rank."""
        self.world.on_main_rank(lambda: self.schedule.set_weights(weights, after=self.step))
        self.schedule.forget()

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.step, self.epoch = checkpoint["step"], checkpoint["epoch"]
        self.best = checkpoint["best"] if checkpoint.get("best_by") == self.monitor.key else None
        self.schedule_state = checkpoint.get("schedule", {})
        if "trained_on" in checkpoint:  # which saves reading a large run's items again
            self._trained_on = {"trained_on": checkpoint["trained_on"]}
        if self.learner:
            self.learner.restore(checkpoint)
        for name, callback in self.callbacks.items():
            callback.state.update(checkpoint.get("callbacks", {}).get(name, {}))

    def fit(self, stop: StopRequest, show: Callable[[dict[str, Any]], None]) -> None:
        """Trains until it is finished, or a stop is requested. `show` gets each line of `metrics.jsonl`."""
        self.meter = Meter(self.world)
        self.stop = stop
        self.show = show
        # The steps whose metrics are not recorded yet.
        self.pending_metrics: deque[tuple[dict[str, Any], Future[StepMetrics]]] = deque()
        callbacks = list(self.callbacks.values())
        self.waits = any(callback.after_step_timing() == "wait" for callback in callbacks)
        self.at_once = [
            callback for callback in callbacks if callback.after_step_timing() == "at once" and not self.waits
        ]
        self.with_metrics = [
            callback for callback in callbacks if callback.after_step_timing() == "later" or self.waits
        ]
        with ExitStack() as stack:
            stack.callback(self.meter.thread.shutdown, wait=False)
            batches = self._open(stack)
            self.replaced = self.world.on_main_rank(self._replaced_so_far)
            for callback in self.callbacks.values():
                callback.start(self)
                stack.push(lambda kind, *_, callback=callback: callback.end(self, failed=kind is not None))

            if self._only_validates:
                if "val" in batches:
                    self._validate(batches["val"])
                self._save("last")
            while not self.finished and not self.stopping:
                self._train_epoch(batches["train"])
                if not self.stopping:
                    self._end_epoch(batches.get("val"))
                self._save("last")

    @property
    def _only_validates(self) -> bool:
        return self.epochs == self.step == 0 and self.learner is not None and self.learner.runner.task.scores_untrained

    def steps_left(self) -> dict[str, range]:
        """Returns the steps of each split that are still to come."""
        steps = {}
        for split, builder in self.builders.items():
            per_epoch = builder.schedule.steps_per_epoch
            epochs = 1 if split == "val" and self._only_validates else self.epochs
            steps[split] = range(self.step if split == "train" else self.epoch * per_epoch, epochs * per_epoch)
        return steps

    def _open(self, stack: ExitStack) -> dict[str, Iterator[Batch]]:
        """Cuts the logs back to the present position, and opens them and each split's batches from there."""
        steps = self.steps_left()
        self.schedule.order.keep_in(self.run.weights)
        self.world.on_main_rank(lambda: self._rewind(steps))
        self.schedule.forget()
        self.metrics = stack.enter_context(self.run.metrics.open("ab"))
        self.logs = {}
        batches = {}
        for split, builder in self.builders.items():
            builder.filler.reads.stopping = self.stop.shared
            self.logs[split] = stack.enter_context(MappingLog(self.run.folder, split, self.world.rank))
            batches[split] = stack.enter_context(self.loader.open(builder, steps[split]))
        return batches

    def _replaced_so_far(self) -> Counter[int]:
        """Counts the damaged clips in each pass so far, so that resuming does not reset the limit on them."""
        replaced: Counter[int] = Counter()
        for line in read_lines(self.run.metrics):
            if line["split"] == "train":
                replaced[line["step"] // self.schedule.steps_per_pass] += line["counts"].get("replaced_clips", 0)
        return replaced

    def _train_epoch(self, batches: Iterator[Batch]) -> None:
        end = (self.epoch + 1) * self.schedule.steps_per_epoch
        try:
            while self.step < end and not self.stopping:
                self._train_step(batches)
                if self.checkpoint_every and self.step % self.checkpoint_every == 0 and self.step < end:
                    self._flush_metrics()
                    self._save("last")
        except Exception:
            self._flush_after_failure()
            raise
        self._flush_metrics()

    def _flush_after_failure(self) -> None:
        """Records the pending metrics after an error, which keeps the ranks in step for a sweep's next job.

        If the previous step's loss was not finite, it raises that as the real cause.
        """
        try:
            self._flush_metrics()
        except LossNotFinite as cause:
            raise cause from None
        except Exception:
            return  # such as a lost rank, which is less informative than the original error

    def _train_step(self, batches: Iterator[Batch]) -> None:
        schedule = self.schedule
        sums = {}
        learning_rate = {}
        batch = self.meter.fetch(batches)
        self.logs["train"].write(batch.receipt)
        if self.learner:
            learning_rate = {"lr": self.learner.recipe.learning_rate(self.step, schedule.steps_per_epoch, self.epochs)}
            seed = derive(schedule.seed, "learn", self.step, self.world.rank)
            clips = schedule.batch_length(self.step)
            sums = self.learner.learn(batch, global_clips=clips, seed=seed, wait=False, lr=learning_rate["lr"])
        partial_record = {"split": "train", "step": self.step, "epoch": self.epoch, **learning_rate}
        self.pending_metrics.append((partial_record, self.meter.finish_later(batch.receipt, sums, self.stop.number)))
        self.step += 1
        self.receipt = batch.receipt
        self._flush_metrics(keep_pending=0 if self.waits else 1)
        for callback in self.at_once:
            callback.after_step(self, partial_record)
        if self.world.size == 1:  # there is nobody to agree with
            self.stopping = self.stopping or self.stop.number

    def _flush_metrics(self, keep_pending: int = 0) -> None:
        """Waits for the metrics of the pending steps and records them, except for the newest `keep_pending` steps."""
        while len(self.pending_metrics) > keep_pending:
            partial_record, future = self.pending_metrics.popleft()
            metrics, stop = future.result()
            self.stopping = self.stopping or stop
            record = partial_record | metrics
            if not math.isfinite(record.get("loss", 0)):
                step = record["step"]
                wait([pending for _, pending in self.pending_metrics])
                self.pending_metrics.clear()
                raise LossNotFinite(
                    f"The loss is {record['loss']} at step {step}. Lower optimizer.lr, or look at that batch:\n"
                    f"clipline replay {shlex.quote(str(self.run))} --step {step} --save batch.pt"
                )
            self._record(record)
            self.replaced[record["step"] // self.schedule.steps_per_pass] += record["counts"].get("replaced_clips", 0)
            for callback in self.with_metrics:
                callback.after_step(self, record)

    def _end_epoch(self, batches: Iterator[Batch] | None) -> None:
        """Validates, and counts the epoch as done.

        If the run is stopped during validation, the resumed run repeats it.
        """
        with self._saving_on_error():
            if self.learner:
                self.bad_limit.check("train", max(self.replaced.values(), default=0), self.schedule.pass_size)
        record = self._validate(batches) if batches else {}
        if self.stopping:
            return
        with self._saving_on_error():
            sort_key = self.sort_key(record, self.monitor)
            for callback in self.callbacks.values():
                callback.after_validation(self, record)
        self.epoch += 1
        if sort_key is not None and (self.best is None or sort_key > self.best):
            self.best = sort_key
            self._save("best")

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Saves a checkpoint if the block raises a `UserError`, so that the epoch's training is not lost.

        Use it only for mistakes that all ranks meet together, such as a misspelt metric.
        """
        try:
            yield
        except UserError:
            self._save("last")
            raise

    def sort_key(self, record: Mapping[str, Any], monitor: Monitor) -> list[float] | None:
        metrics = {name.removeprefix("val_"): value for name, value in record.items() if name.startswith("val_")}
        return monitor.sort_key(self.learner.runner.task, metrics) if self.learner else None

    def _validate(self, batches: Iterator[Batch]) -> dict[str, Any]:
        began = time.perf_counter()
        builder = self.builders["val"]
        validation = Validation(self.learner.runner if self.learner else None, builder.catalog)
        if self.learner:
            self.learner.share_buffers()
        for _ in range(builder.schedule.steps_per_epoch):
            batch = next(batches)
            self.logs["val"].write(batch.receipt)
            validation.add(batch)
            self.stopping = self.stop.agree(self.world)
            if self.stopping:
                return {}
        metrics = validation.finish(self.world)
        with self._saving_on_error():
            validation.require_enough(self.bad_limit, "val")
        if validation.whole.scores and self.world.rank == 0:
            validation.write_predictions(self.run.folder)
        record = {"split": "val", "steps": self.step, "epoch": self.epoch, "seconds": time.perf_counter() - began}
        record |= {f"val_{name}": value for name, value in metrics.items()} | {"counts": validation.whole.counts}
        self._record(record)
        return record

    def _record(self, record: dict[str, Any]) -> None:
        if self.world.rank == 0:
            self.metrics.write(json_line(record))
            self.metrics.flush()
            self.show(record)

    def _save(self, name: str) -> None:
        for file in [self.metrics, *(log.file for log in self.logs.values())]:
            os.fsync(file.fileno())
        state: dict[str, Any] = {
            "step": self.step,
            "epoch": self.epoch,
            "best": self.best,
            "best_by": self.monitor.key,
            "classes": self.builders["train"].catalog.classes,
            "schedule": self.schedule.order.state(self.step),
            "callbacks": {name: callback.state for name, callback in self.callbacks.items()},
            **(self.learner.state() if self.learner else {}),
        }
        self.world.gather(None)  # every rank's log is on disk
        self.world.on_main_rank(lambda: save_checkpoint(self.run, name, state | self._trained_on))

    @cached_property
    def _trained_on(self) -> dict[str, Any]:
        """The training footage that each checkpoint records, so that even a copy is never validated on it."""
        return {"trained_on": packed_for_checkpoint(self.run)} if self.learner and self.epochs else {}

    def _rewind(self, steps: Mapping[str, range]) -> None:
        self.schedule.order.restore(self.schedule_state)
        for split, remaining in steps.items():
            rewind(self.run.folder, split, remaining.start)
        cut_lines(
            self.run.metrics,
            lambda line: line["step"] < self.step if line["split"] == "train" else line["epoch"] < self.epoch,
        )
