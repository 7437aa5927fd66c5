"""One job, from its config to its report. Every check comes before the first write to the run's folder."""

import logging
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.app.config import as_stored, as_yaml
from pipeline.app.console import console
from pipeline.app.job import Job
from pipeline.app.keys import named_modules
from pipeline.catalog.diagnostics import announce
from pipeline.catalog.kept import example_of
from pipeline.catalog.sources.base import Splits
from pipeline.catalog.splits import BadLimit
from pipeline.common.files import atomic
from pipeline.common.full_disk import writing
from pipeline.common.processes import keep_freed_memory
from pipeline.common.secrets import hidden, redacted
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.tuning import Tuning, scratch_for, tune
from pipeline.models.network import Network
from pipeline.reporting.advice import advise
from pipeline.reporting.contact_sheet import draw_contact_sheet
from pipeline.reporting.progress import Progress
from pipeline.reporting.report import write_report
from pipeline.reporting.sections import collect_sections
from pipeline.reporting.summary import describe_summary, write_summary
from pipeline.runs.checkpoints import latest_checkpoint, load_checkpoint
from pipeline.runs.folder import Run
from pipeline.runs.history import recorded_position, refuse_losing_history, require_history
from pipeline.runs.identity import describe_training_changes, fixed_settings
from pipeline.runs.record import RunStart, dataset_facts
from pipeline.tasks.classification import Classification
from pipeline.training.learner import Learner
from pipeline.training.loop import Loop
from pipeline.training.networks import build_network, describe_batches, new_network
from pipeline.training.stopping import StopRequest
from pipeline.training.world import World

log = logging.getLogger(__name__)


def train(
    values: dict[str, Any],
    run: Path,
    overrides: Sequence[str] = (),
    *,
    notes: Sequence[str] = (),
    how_to_resume: str | None = None,
) -> dict[str, Any]:
    """Runs the job that the resolved config describes, and returns its summary. `notes` are logged at the start."""
    keep_freed_memory()
    world = World.current()
    files = Run(world.on_main_rank(run.absolute))  # each rank resolves ${now:} for itself
    with ExitStack() as stack:
        start_log_file = stack.enter_context(console())
        for note in notes:
            log.info(note)
        job = Job.of(values)
        loop = _set_up(job, values, overrides, RunStart(files, job.resume), world, stack)
        world.on_main_rank(lambda: start_log_file(files.log))

        schedule = loop.builders["train"].schedule
        sizes = " and ".join(f"{len(builder.catalog):,} {split}" for split, builder in loop.builders.items())
        log.info(f"{files}: {sizes} items, {schedule.steps_per_epoch:,} steps an epoch, from step {loop.step:,}.")
        steps = job.epochs * schedule.steps_per_epoch
        classes = schedule.catalog.classes
        progress = Progress(loop.step, steps, shown=world.rank == 0, class_count=len(classes))
        in_this_folder = how_to_resume or f"resume=auto hydra.run.dir={shlex.quote(str(files))}"
        stack.enter_context(writing(f"The run in {files}", f"Free some space. To go on, add: {in_this_folder}"))
        with StopRequest() as stop, progress:
            try:
                loop.fit(stop, progress.show)
            except torch.OutOfMemoryError:
                raise UserError("The GPU is out of memory. Raise accumulate, which keeps the batch as it is.") from None
            stop.agree(world)
        if not loop.finished:
            how_to_resume = how_to_resume or f"resume={shlex.quote(str(files))}"
            log.warning(f"Stopped and saved at step {loop.step}. To go on, add: {how_to_resume}")
            stop.pass_on(world)
        summary = world.on_main_rank(lambda: _finish(job, loop))
        if stop.number:  # the signal came too late to stop this job, but a sweep must not start the next
            stop.pass_on(world)
        return summary


def _set_up(
    job: Job, values: dict[str, Any], overrides: Sequence[str], start: RunStart, world: World, stack: ExitStack
) -> Loop:
    device = world.device(job.device)
    world.on_main_rank(lambda: start.take(stack))
    source = job.training_source(start.earlier)
    splits = world.main_rank_first(source.load)
    builders = {split: job.builder(splits, split, world) for split in dict.fromkeys(["train", *splits.catalogs])}
    ranks_here = 1 + max(world.gather(world.local_rank))
    world.on_main_rank(lambda: job.loader.memory(builders.values(), ranks_here))  # refuses batches that cannot fit
    notes = _check_loading(job, builders)
    world.main_rank_first(lambda: job.cache.recount() if world.local_rank == 0 else 0)

    fixed = fixed_settings(job, values)
    values = _with_initial_weights(values, start.earlier)
    step = world.on_main_rank(lambda: _check_resume(job, start, as_stored(values), fixed, splits, builders))
    resuming = step is not None
    network = None
    if job.has_model:
        network = world.main_rank_first(lambda: _network(job, builders["train"], resuming=resuming))
        if job.epochs and not resuming:
            _check_learning(job, network, builders["train"])

    learner = Learner(job.runner(network, world), job.optimizer, world, compile=job.model.compile) if network else None
    loop = Loop(
        start.run,
        world,
        job.usable_loader(),
        builders,
        learner,
        job.epochs,
        job.checkpoint_every,
        job.callbacks,
        job.monitor,
        hidden(values),
        BadLimit() if source.known_items.as_begun else splits.bad_limit,
    )
    for callback in job.callbacks.values():
        callback.after_step_timing()  # raises if `step_timing` is misspelt
        callback.check(loop)

    has_own_checkpoint = world.on_main_rank(start.run.has_checkpoint)
    resumed = start.run if has_own_checkpoint else start.other
    if resumed and (checkpoint := world.on_main_rank(lambda: latest_checkpoint(resumed))):
        loop.restore(load_checkpoint(checkpoint))  # before the record changes, because the checkpoint may not fit

    tuning = _tune(job, loop)
    loop.loader, loop.builders = tuning.loader, tuning.builders
    memory = world.on_main_rank(lambda: loop.loader.memory(loop.builders.values(), ranks_here))

    facts: dict[str, Any] = {**dataset_facts(splits, builders.values()), "ranks": world.size, "device": device.type}
    notes += [diagnostic.text for diagnostic in splits.diagnostics if diagnostic.level >= logging.INFO]
    facts |= {
        "notes": redacted(notes),
        "fixed": fixed,
        "tuning": tuning.record or _earlier_tuning(start, loop),
        "splits": list(splits.listed),
    }
    description = (
        as_yaml(values),
        overrides,
        facts | _facts_for_reports(job, builders["train"]),
        splits,
        named_modules(values),
    )
    record = partial(start.record, *description, step=step or 0, inherited=source.known_items.trained)
    world.on_main_rank(lambda: _record_or_undo(start, record))
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"
    log.info(f"Device: {name}{f', on each of {world.size} ranks' if world.size > 1 else ''}. {memory}")
    if tuning.record:
        log.info(tuning.record["reason"])

    checkpoint = world.on_main_rank(lambda: latest_checkpoint(start.run, tidy=True))
    if checkpoint and not has_own_checkpoint:  # the other run may have advanced before it was copied
        loop.restore(load_checkpoint(checkpoint))
    return loop


def _tune(job: Job, loop: Loop) -> Tuning:
    """Settles what the config leaves to `auto`. The ranks on one machine share the first one's scratch file."""
    world = loop.world
    if not any(loop.steps_left().values()):
        return Tuning(loop.loader, dict(loop.builders), {})
    own = scratch_for(job.cache)
    first_here = world.gather(own.address if own else None)[world.rank - world.local_rank]
    return world.on_each_rank(lambda: tune(loop.loader, loop.builders, loop.steps_left(), Scratch.at(first_here)))


def _earlier_tuning(start: RunStart, loop: Loop) -> dict[str, Any]:
    """Returns what the run was last loaded with, if this start has nothing left to load."""
    return start.earlier.read_record().get("tuning", {}) if start.earlier and loop.finished else {}


def _network(job: Job, builder: BatchBuilder, *, resuming: bool) -> Network:
    if resuming:
        return build_network(job.model, job.task, describe_batches(job.task, builder), seed=job.seed)
    return new_network(job.model, job.task, builder)


def _record_or_undo(start: RunStart, record: Callable[[], None]) -> None:
    """Writes the run's record. If that fails for a new run, it removes the files, so the same command can run again."""
    run = start.run
    with writing(run), ExitStack() as undo:
        for path in [run.record, *run.description()] if not run.exists() and not start.other else ():
            undo.callback(path.unlink, missing_ok=True)
        record()
        undo.pop_all()


def _check_loading(job: Job, builders: dict[str, BatchBuilder]) -> list[str]:
    """Refuses what the loader cannot serve, and warns of whatever will differ from the settings."""
    notes = [text for text, _ in job.model.diagnose(builders["train"].schedule.clip, job.collate)]
    if not job.task.averages_views and "val" in builders:
        schedule = builders["val"].schedule
        if schedule.pass_size > len(schedule.catalog):
            raise UserError("This task validates on one clip of each item. Set sampler.val_clips_per_video=1.")
    for split, builder in builders.items():
        job.loader.check(builder)
        diagnostics = builder.diagnose()
        announce(diagnostic for diagnostic in diagnostics if diagnostic.level >= logging.ERROR)
        notes += [diagnostic.text for diagnostic in diagnostics if diagnostic.text not in notes]
        if short := len(builder.schedule.short_items):
            notes.append(f"{short:,} {split} items are shorter than the clip (clip.short={job.clip.short}).")
    if (
        isinstance(job.task, Classification)
        and job.task.mixes_clips
        and _has_lone_items(builders["train"], job.accumulate)
    ):
        notes.append(
            "Mixup and cutmix work within a rank's part of a batch, and a part holds clips of only one item. "
            "Raise batch_size, or lower accumulate or sampler.clips_together."
        )
    for note in notes:
        log.warning(note)
    return notes


def _has_lone_items(builder: BatchBuilder, accumulate: int) -> bool:
    items = builder.schedule[0].items
    parts = np.array_split(items, min(builder.world_size * accumulate, len(items)))
    return sum(len(set(part)) == 1 for part in parts) >= len(parts) / 2


def _check_learning(job: Job, network: Network, builder: BatchBuilder) -> None:
    """Refuses a new run that would learn the wrong thing, or next to nothing."""
    if any(weight.requires_grad and weight.element_size() < 4 for weight in network.parameters()):
        raise UserError(
            "Weights of 16 bits cannot learn, because most updates round to nothing. Keep those that learn in float32 "
            "(model.dtype=float32, which autocast still computes in bfloat16), or train LoRA with model.lora_rank=8."
        )
    unmirrored = [name for name, field in builder.fields.items() if field.forbids_flip]
    if job.collate.may_flip and unmirrored and not job.task.learns_from_pixels:
        raise UserError(f'A flip would mirror the cameras, and not the "{unmirrored[0]}". Set collate.flip=false.')


def _with_initial_weights(values: dict[str, Any], earlier: Run | None) -> dict[str, Any]:
    """Returns the config with the `model.weights` that the run started from. Raises if the user names other weights.

    A run with a checkpoint no longer reads that key, so the key only records where the run started.
    """
    if not earlier or not earlier.has_begun() or not earlier.has_checkpoint() or "weights" not in values["model"]:
        return values
    first, given = earlier.read_config()["model"].get("weights"), values["model"]["weights"]
    has_moved = first and not Path(first).exists()
    if given and not has_moved and (not first or Path(first).resolve() != Path(given).resolve()):
        raise UserError(
            f"This is not the run in {earlier}: model.weights was {first}, and is now {given}.\n"
            "Undo that, or start a new run."
        )
    return values | {"model": values["model"] | {"weights": first}}


def _check_resume(
    job: Job,
    start: RunStart,
    config: dict[str, Any],
    fixed: dict[str, Any],
    splits: Splits,
    builders: dict[str, BatchBuilder],
) -> int | None:
    """Returns the step of the checkpoint to resume from, or None if there is none.

    Raises if the checkpoint belongs to another run, or if its logs are incomplete.
    """
    start.refuse_another_run(config, fixed, splits)
    source = start.run if start.run.has_checkpoint() else start.other
    if not source or not (path := latest_checkpoint(source)):
        refuse_losing_history(start.run, 0, 0)
        return None
    checkpoint = load_checkpoint(path)
    step, epoch = checkpoint["step"], checkpoint["epoch"]
    if job.allow_log_gaps:
        recorded_position(source)  # raises at a damaged line, which would break the summary later
    else:
        require_history(source, {split: builder.schedule for split, builder in builders.items()}, step, epoch)
    if source is start.run:
        refuse_losing_history(source, step, epoch)
    # If no step is left to train, the run's scores would be recorded beside settings that did not produce them.
    if step > job.epochs * builders["train"].schedule.steps_per_epoch:
        raise UserError(f"{source} is past epoch {job.epochs} already. Raise epochs, or start a new run.")
    if epoch >= job.epochs and (changes := describe_training_changes(start.changes(config))):
        raise UserError(
            f"{source} has no step left in which to change {changes}. Undo that, raise epochs, or start a new run."
        )
    return step


def _facts_for_reports(job: Job, builder: BatchBuilder) -> dict[str, Any]:
    """Returns the facts that reports and `pipeline.load` need later, when the data or the task's class may be gone."""
    catalog = builder.catalog
    columns = {name: example_of(catalog, name) for name in job.model_columns if name in catalog.columns}
    streams = {
        name: {"layout": _layout_record(stream.files.layout(0)), "holds": stream.holds, "names": stream.names}
        for name, stream in catalog.streams.items()
    }
    return {
        "headline": job.task.headline,
        "goal": job.task.goal,
        "criterion": job.monitor.criterion(job.task),
        "steps_per_pass": builder.schedule.steps_per_pass,
        "sections": job.task.report_sections + job.sampler.sections,
        "advice": advise(builder, job.data),
        "example": {
            "layout": _layout_record(catalog.layout(0)),
            "length": int(catalog.lengths.max()),
            "rate": float(catalog.rates[0]),
            "columns": columns,
            "streams": streams,
            "main_name": catalog.main_name,
        },
        "batch": describe_batches(job.task, builder).to_record() if job.has_model else None,
        "extractor": job.data.feature_recipe(),
    }


def _layout_record(layout: np.dtype) -> Any:
    return np.dtype([("frame", layout)]).descr


def _finish(job: Job, loop: Loop) -> dict[str, Any]:
    summary = write_summary(loop.run)
    if loop.step and job.collate.makes_pictures:
        with suppress(UserError):  # a finished run gets its report even if a file has since gone
            sheet = draw_contact_sheet(loop.builders["train"].unshared(), loop.step - 1, clips=4)
            with atomic(loop.run.contact_sheet, mode=loop.schedule.catalog.mode_of_copies(loop.run.folder)) as path:
                sheet.save(path, "JPEG", quality=90)
    if loop.learner and "val" in loop.builders:
        val = loop.builders["val"].unshared()
        with suppress(UserError):
            first_step = max(loop.epoch - 1, 0) * val.schedule.steps_per_epoch
            collect_sections(loop.run, job.task.report_sections, val, first_step)
    if loop.learner:
        job.model.save_for_others(loop.learner.network, loop.run)
    log.info(describe_summary(summary))
    log.info(f"Report: {write_report(loop.run.folder)}")
    return summary
