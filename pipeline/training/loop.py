"""The training loop. Its position is a step and an epoch, and everything else follows from those.

Each step: take a batch, log its receipt, learn from it, record the metrics. Each epoch: validate, and save.
A checkpoint is written after the logs that it covers, so resuming only ever has to cut the logs back.

A step's metrics are read only once the next step has been given to the device, which so never runs out of work. Any
rank's stop signal comes with them, so all ranks hear of it at the same step.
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
from pipeline.training.meter import Account, Meter
from pipeline.training.monitor import Monitor
from pipeline.training.stopping import StopRequest
from pipeline.training.validation import Validation
from pipeline.training.world import World

StepTiming = Literal["wait", "at once", "later"]


class LossNotFinite(UserError):
    pass


class Hooks(Protocol):
    """What the loop calls. pipeline/callbacks/base.py says when."""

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
    learner: Learner | None  # None only loads
    epochs: int
    checkpoint_every: int | None = None
    callbacks: Mapping[str, Hooks] = field(default_factory=dict)
    monitor: Monitor = field(default_factory=Monitor)  # picks best.pt
    config: dict[str, Any] = field(default_factory=dict)  # for loggers
    bad_limit: BadLimit = field(default_factory=BadLimit)

    step: int = 0  # the number of steps done
    epoch: int = 0  # the number of epochs done, with their validation
    best: list[float] | None = None  # the merit of best.pt
    receipt: Receipt | None = None  # that of the latest training batch
    schedule_state: dict[str, Any] = field(default_factory=dict)  # as restored
    ended_early: bool = False  # a callback may set this after a validation, to end the run
    stopping: int = 0  # the number of the signal on which all ranks have agreed to stop

    @property
    def finished(self) -> bool:
        """Whether the run is over, and not just stopped."""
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
        if self.learner:
            self.learner.restore(checkpoint)
        for name, callback in self.callbacks.items():
            callback.state.update(checkpoint.get("callbacks", {}).get(name, {}))

    def fit(self, stop: StopRequest, show: Callable[[dict[str, Any]], None]) -> None:
        """Trains until it is finished, or a stop is requested. `show` gets each line of `metrics.jsonl`."""
        self.meter = Meter(self.world)
        self.stop = stop
        self.show = show
        self.unread: deque[tuple[dict[str, Any], Future[Account]]] = deque()  # of the steps that are not recorded yet
        callbacks = list(self.callbacks.values())
        self.waits = any(each.after_step_timing() == "wait" for each in callbacks)
        self.at_once = [each for each in callbacks if each.after_step_timing() == "at once" and not self.waits]
        self.with_figures = [each for each in callbacks if each.after_step_timing() == "later" or self.waits]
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

    def _open(self, stack: ExitStack) -> dict[str, Iterator[Batch]]:
        """Cuts the logs back to the present position, and opens them and each split's batches from there."""
        steps = {}
        for split, builder in self.builders.items():
            per_epoch = builder.schedule.steps_per_epoch
            epochs = 1 if split == "val" and self._only_validates else self.epochs
            steps[split] = range(self.step if split == "train" else self.epoch * per_epoch, epochs * per_epoch)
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
        """Counts the damaged clips of each pass, so that a resume does not get past the limit on them."""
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
                    self._record_steps()
                    self._save("last")
        except Exception:
            self._record_after_failure()
            raise
        self._record_steps()

    def _record_after_failure(self) -> None:
        """Leaves the ranks in step for a sweep's next job. The step before may turn out to be the failure's cause."""
        try:
            self._record_steps()
        except LossNotFinite as cause:
            raise cause from None
        except Exception:
            return  # such as a lost rank, which says less than the failure itself

    def _train_step(self, batches: Iterator[Batch]) -> None:
        schedule = self.schedule
        sums = {}
        learning_rate = {}
        batch = self.meter.fetch(batches)
        self.logs["train"].write(batch.receipt)
        if self.learner:
            learning_rate = {"lr": self.learner.recipe.rate(self.step, schedule.steps_per_epoch, self.epochs)}
            seed = derive(schedule.seed, "learn", self.step, self.world.rank)
            clips = schedule.batch_length(self.step)
            sums = self.learner.learn(batch, global_clips=clips, seed=seed, wait=False, lr=learning_rate["lr"])
        known = {"split": "train", "step": self.step, "epoch": self.epoch, **learning_rate}
        self.unread.append((known, self.meter.finish_later(batch.receipt, sums, self.stop.number)))
        self.step += 1
        self.receipt = batch.receipt
        self._record_steps(but=0 if self.waits else 1)
        for callback in self.at_once:
            callback.after_step(self, known)
        if self.world.size == 1:  # there is nobody to agree with
            self.stopping = self.stopping or self.stop.number

    def _record_steps(self, but: int = 0) -> None:
        """Waits for the figures of all steps but the last few, and records them."""
        while len(self.unread) > but:
            known, account = self.unread.popleft()
            figures, stop = account.result()
            self.stopping = self.stopping or stop
            record = known | figures
            if not math.isfinite(record.get("loss", 0)):
                step = record["step"]
                wait([later for _, later in self.unread])
                self.unread.clear()
                raise LossNotFinite(
                    f"The loss is {record['loss']} at step {step}. Lower optimizer.lr, or look at that batch:\n"
                    f"clipline replay {shlex.quote(str(self.run))} --step {step} --save batch.pt"
                )
            self._record(record)
            self.replaced[record["step"] // self.schedule.steps_per_pass] += record["counts"].get("replaced_clips", 0)
            for callback in self.with_figures:
                callback.after_step(self, record)

    def _end_epoch(self, batches: Iterator[Batch] | None) -> None:
        """Validates, and counts the epoch as done. A stop on the way leaves all of that to the resumed run."""
        with self._saving_on_error():
            if self.learner:
                self.bad_limit.check("train", max(self.replaced.values(), default=0), self.schedule.pass_size)
        record = self._validate(batches) if batches else {}
        if self.stopping:
            return
        with self._saving_on_error():
            merit = self.merit(record, self.monitor)
            for callback in self.callbacks.values():
                callback.after_validation(self, record)
        self.epoch += 1
        if merit is not None and (self.best is None or merit > self.best):
            self.best = merit
            self._save("best")

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """For a mistake that all ranks meet together, such as a misspelt metric. It must not cost the epoch."""
        try:
            yield
        except UserError:
            self._save("last")
            raise

    def merit(self, record: Mapping[str, Any], monitor: Monitor) -> list[float] | None:
        metrics = {name.removeprefix("val_"): value for name, value in record.items() if name.startswith("val_")}
        return monitor.merit(self.learner.runner.task, metrics) if self.learner else None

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
        """So that a copy of a checkpoint is never validated on its own training items either."""
        return {"trained_on": packed_for_checkpoint(self.run)} if self.learner and self.epochs else {}

    def _rewind(self, steps: Mapping[str, range]) -> None:
        self.schedule.order.restore(self.schedule_state)
        for split, remaining in steps.items():
            rewind(self.run.folder, split, remaining.start)
        cut_lines(
            self.run.metrics,
            lambda line: line["step"] < self.step if line["split"] == "train" else line["epoch"] < self.epoch,
        )
