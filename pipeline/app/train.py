"""One job, from its config to its report. Every check comes before the first write to the run's folder."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from pipeline.app.console import console
from pipeline.app.identity import fixed_settings
from pipeline.app.job import Job
from pipeline.app.run_folder import RunFolder
from pipeline.errors import UserError
from pipeline.loading import BatchBuilder, Crop
from pipeline.processes import keep_freed_memory
from pipeline.reporting.contact_sheet import draw_contact_sheet
from pipeline.reporting.progress import Progress, tensorboard_writer
from pipeline.reporting.report import write_report
from pipeline.reporting.summary import describe_summary, write_summary
from pipeline.training import NoModel
from pipeline.training.checkpoints import load_checkpoint
from pipeline.training.learner import Learner, build_network
from pipeline.training.loop import Loop
from pipeline.training.stopping import StopRequest
from pipeline.training.world import World

log = logging.getLogger(__name__)


def train(values: dict[str, Any], run: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Runs the job that the resolved config describes, and returns its summary."""
    keep_freed_memory()
    world = World.current()
    run = world.first(run.absolute)  # each rank resolves ${now:} for itself
    with ExitStack() as stack:
        start_log_file = stack.enter_context(console())
        job = Job.of(values)
        writer = tensorboard_writer() if job.tensorboard else None
        loop = _set_up(job, values, overrides, RunFolder(run, job.resume), world, stack)
        world.first(lambda: start_log_file(run / "train.log"))

        schedule = loop.builders["train"].schedule
        sizes = " and ".join(f"{len(builder.catalog):,} {split}" for split, builder in loop.builders.items())
        log.info(f"{run}: {sizes} items, {schedule.steps_per_epoch:,} steps an epoch, from step {loop.step:,}.")
        progress = Progress(run, loop.step, job.epochs * schedule.steps_per_epoch, writer, shown=world.rank == 0)
        with StopRequest() as stop, progress:
            try:
                loop.fit(stop, progress.show)
            except torch.OutOfMemoryError:
                raise UserError("The GPU is out of memory. Raise accumulate, which keeps the batch as it is.") from None
            stop.number = max(world.gather(stop.number))
        if loop.epoch < job.epochs:
            log.warning(f"Stopped and saved at step {loop.step}. To go on, add: resume={shlex.quote(str(run))}")
            stop.pass_on()
        summary = world.first(lambda: _finish(job, loop))
        if stop.number:  # too late for this job, but a sweep must not start its next
            stop.pass_on()
        return summary


def _set_up(
    job: Job, values: dict[str, Any], overrides: Sequence[str], folder: RunFolder, world: World, stack: ExitStack
) -> Loop:
    device = world.device(job.device)
    world.first(lambda: folder.take(stack))
    splits = world.in_turn(job.data.load)
    builders = {split: job.builder(splits, split, world) for split in dict.fromkeys(["train", *splits.catalogs])}
    for split, builder in builders.items():
        job.loader.check(builder)
        if short := len(builder.schedule.short_items):
            log.warning(f"{short:,} {split} items are shorter than the clip (clip.short={job.clip.short}).")
    world.in_turn(lambda: job.cache.recount() if world.local_rank == 0 else 0)

    network = None
    if not isinstance(job.model, NoModel):
        fresh = not (job.resume and any((folder.other or folder.path).glob("checkpoints/*.pt")))
        network = world.in_turn(lambda: build_network(job.model, job.task, builders["train"], fresh=fresh))

    facts = {
        **{f"{split}_items": len(splits.catalogs.get(split, ())) for split in ("train", "val")},
        "excluded_items": len(splits.excluded),
        "short_items": sum(len(builder.schedule.short_items) for builder in builders.values()),
        "ranks": world.size,
        "device": device.type,
    }
    fixed = fixed_settings(job, values)
    checkpoint = world.first(lambda: folder.begin(values, overrides, fixed, splits, facts))

    learner = Learner(job.runner(network, world), job.optimizer, world, compile=job.model.compile) if network else None
    loop = Loop(folder.path, world, job.loader, builders, learner, job.epochs, job.checkpoint_every)
    if checkpoint:
        loop.restore(load_checkpoint(checkpoint))
    return loop


def _finish(job: Job, loop: Loop) -> dict[str, Any]:
    summary = write_summary(loop.run)
    builder = loop.builders["train"]
    if isinstance(job.collate, Crop) and loop.step:
        with suppress(UserError):  # a file that has gone by now must not cost a finished run its report
            whole = BatchBuilder(builder.schedule, builder.collate, builder.cache)
            draw_contact_sheet(whole, loop.step - 1, clips=4).save(loop.run / "batch.jpg", quality=90)
    log.info(f"{describe_summary(summary)}\nReport: {write_report(loop.run)}")
    return summary
