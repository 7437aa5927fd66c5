"""The training loop. Its position is a step and an epoch, and everything else follows from those.

Each step takes a batch, logs its receipt, learns from it, and records the metrics. Each epoch ends with a validation
and a checkpoint. A checkpoint is written after the logs that it covers, so a resume only ever has to cut the logs back.

The loop reads a step's metrics only after it has queued the next step on the device, so the device never runs out of
work. Stop signals are exchanged together with the metrics, so all ranks learn of one at the same step.
"""

import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from pipeline.catalog.splits import BadLimit
from pipeline.common.files import cut_lines, json_line
from pipeline.common.trees import mapped
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.loader.base import Loader
from pipeline.plans import Receipt
from pipeline.runs.checkpoints import save_checkpoint, storable
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.known import packed_for_checkpoint
from pipeline.runs.mapping_log import MappingLog, rewind
from pipeline.sampling.schedule import Schedule
from pipeline.training.item_stats import ADD_EVERY, ItemStats
from pipeline.training.learner import Learner
from pipeline.training.meter import Meter, StepMetrics
from pipeline.training.monitor import Monitor
from pipeline.training.not_finite import LossNotFinite, clip_name
from pipeline.training.stopping import StopRequest
from pipeline.training.validation import Validation
from pipeline.training.world import World

StepTiming = Literal["wait", "at once", "later"]


class Pending(NamedTuple):
    """A step whose metrics are not recorded yet."""

    record: dict[str, Any]
    metrics: Future[StepMetrics]
    receipt: Receipt
    copies: list[Tensor]  # its clips' losses, and any scores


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

    @property
    def networks(self) -> Mapping[str, nn.Module]:
        """The method's networks by name. The default method has one, called "network"."""
        return self.learner.networks if self.learner else {}

    @property
    def optimizers(self) -> Mapping[str, torch.optim.Optimizer]:
        """The method's optimizers by name. The default method has one, called "main". Each step sets their rates."""
        return self.learner.optimizers if self.learner else {}

    @cached_property
    def item_stats(self) -> ItemStats:
        return ItemStats(self.builders, self.learner.runner.task.labels().kind if self.learner else "none", self.world)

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
        self.item_stats.restore(checkpoint.get("items", {}))
        self.restore_learning(checkpoint, self.callbacks)

    def restore_learning(self, checkpoint: Mapping[str, Any], callbacks: Iterable[str]) -> None:
        """Restores what was learnt, and the state of these callbacks, but not the position."""
        if self.learner:
            self.learner.restore(checkpoint)
        for name in callbacks:
            state = checkpoint.get("callbacks", {}).get(name, {})
            self.callbacks[name].state.update(mapped(self.learner.spread.restored, state) if self.learner else state)

    def fit(self, stop: StopRequest, show: Callable[[dict[str, Any]], None]) -> None:
        """Trains until it is finished, or a stop is requested. `show` gets each line of `metrics.jsonl`."""
        self.meter = Meter(self.world)
        self.stop = stop
        self.show = show
        self.pending_metrics: deque[Pending] = deque()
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
            self._finish_saving()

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
        sums: dict[str, Any] = {}
        copies = []
        partial_record: dict[str, Any] = {"split": "train", "step": self.step, "epoch": self.epoch}
        batch = self.meter.fetch(batches)
        self.logs["train"].write(batch.receipt)
        if self.learner:
            partial_record["lr"], sums = self.learner.learn_step(batch, self.schedule, self.step, self.epochs)
            copies = self.item_stats.queue(self.learner.clip_values)
        metrics = self.meter.finish_later(batch.receipt, sums, self.stop.number)
        self.pending_metrics.append(Pending(partial_record, metrics, batch.receipt, copies))
        self.step += 1
        self.receipt = batch.receipt
        self._flush_metrics(keep_pending=0 if self.waits else 1)
        if self.learner and self.step % ADD_EVERY == 0:
            self.item_stats.add_up()
        for callback in self.at_once:
            callback.after_step(self, partial_record)
        if self.world.size == 1:  # there is nobody to agree with
            self.stopping = self.stopping or self.stop.number

    def _flush_metrics(self, keep_pending: int = 0) -> None:
        """Waits for the metrics of the pending steps and records them, except for the newest `keep_pending` steps."""
        losses = ["loss", *(f"{name}_loss" for name in self.optimizers)]
        while len(self.pending_metrics) > keep_pending:
            partial_record, future, receipt, copies = self.pending_metrics.popleft()
            metrics, stop = future.result()
            self.stopping = self.stopping or stop
            record = partial_record | metrics
            for name, value in record.items():
                if name in losses and not math.isfinite(value):
                    raise self._not_finite(value, receipt, copies)
            self.item_stats.add_step(receipt, copies)
            self._record(record)
            self.replaced[record["step"] // self.schedule.steps_per_pass] += record["counts"].get("replaced_clips", 0)
            for callback in self.with_metrics:
                callback.after_step(self, record)

    def _not_finite(self, loss: float, receipt: Receipt, copies: list[Tensor]) -> LossNotFinite:
        """Returns the error for a step that all ranks have just found to have such a loss."""
        wait([pending.metrics for pending in self.pending_metrics])
        self.pending_metrics.clear()
        losses = copies[0].flatten().tolist() if copies else []
        own = [
            clip_name(clip["path"], clip["frames"])
            for clip, value in zip(receipt.clips, losses)
            if not math.isfinite(value)
        ]
        clips = [clip for rank_clips in self.world.gather(own) for clip in rank_clips]
        self._finish_saving()
        return LossNotFinite(loss, receipt.step, clips)

    def _end_epoch(self, batches: Iterator[Batch] | None) -> None:
        """Validates, and counts the epoch as done.

        If the run is stopped during validation, the resumed run repeats it.
        """
        with self._saving_on_error():
            if self.learner:
                self.bad_limit.check("train", max(self.replaced.values(), default=0), self.schedule.pass_size)
        record, validation = self._validate(batches) if batches else ({}, None)
        if self.stopping:
            return
        with self._saving_on_error():
            sort_key = self.sort_key(record, self.monitor)
            for callback in self.callbacks.values():
                callback.after_validation(self, record)
        if validation:
            self.item_stats.add_validation(validation, self.epoch)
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
            self._finish_saving()
            raise

    def sort_key(self, record: Mapping[str, Any], monitor: Monitor) -> list[float] | None:
        metrics = {name.removeprefix("val_"): value for name, value in record.items() if name.startswith("val_")}
        return monitor.sort_key(self.learner.runner.task, metrics) if self.learner else None

    def _validate(self, batches: Iterator[Batch]) -> tuple[dict[str, Any], Validation]:
        """Returns the validation's line of `metrics.jsonl`, which is empty if the run was stopped meanwhile."""
        began = time.perf_counter()
        builder = self.builders["val"]
        validation = Validation(self.learner.runner if self.learner else None, builder.catalog)
        with self.learner.validating() if self.learner else nullcontext():
            for _ in range(builder.schedule.steps_per_epoch):
                batch = next(batches)
                self.logs["val"].write(batch.receipt)
                validation.add(batch)
                self.stopping = self.stop.agree(self.world)
                if self.stopping:
                    return {}, validation
        metrics = validation.finish(self.world)
        with self._saving_on_error():
            validation.require_enough(self.bad_limit, "val")
        if validation.whole.scores and self.world.rank == 0:
            validation.write_predictions(self.run.folder)
        record = {"split": "val", "steps": self.step, "epoch": self.epoch, "seconds": time.perf_counter() - began}
        record |= {f"val_{name}": value for name, value in metrics.items()} | {"counts": validation.whole.counts}
        self._record(record)
        return record, validation

    def _record(self, record: dict[str, Any]) -> None:
        if self.world.rank == 0:
            self.metrics.write(json_line(record))
            self.metrics.flush()
            self.show(record)

    def _save(self, name: str) -> None:
        for file in [self.metrics, *(mapping_log.file for mapping_log in self.logs.values())]:
            os.fsync(file.fileno())
        state: dict[str, Any] = {
            "step": self.step,
            "epoch": self.epoch,
            "best": self.best,
            "best_by": self.monitor.key,
            "classes": self.builders["train"].catalog.classes,
            "schedule": self.schedule.order.state(self.step),
            "callbacks": {
                name: storable(callback.state, f"the callback {name}") for name, callback in self.callbacks.items()
            },
        }
        self.world.gather(None)  # every rank's log is on disk
        if not self.learner:
            self.world.on_main_rank(lambda: save_checkpoint(self.run, name, state))
            return
        state |= self.learner.state() | {"items": self.item_stats.state()}
        self.learner.spread.save(self.run, name, state | (self._trained_on if self.world.rank == 0 else {}))

    def _finish_saving(self) -> None:
        if self.learner:
            self.learner.spread.finish_saving()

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
