"""One job, from its config to its report. Every check comes before the first write to the run's folder."""

import logging
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.app.config import as_stored, as_yaml
from pipeline.app.console import console
from pipeline.app.job import Job
from pipeline.app.keys import named_modules
from pipeline.app.starting.checkpoint import check_resume, find_checkpoint, settle, with_initial_weights
from pipeline.app.starting.checks import check_learning, check_loading
from pipeline.app.starting.continuing import describe_changes, for_these_classes, parent_checkpoint, refuse_known_copies
from pipeline.app.starting.networks import job_networks
from pipeline.catalog.kept import example_of
from pipeline.catalog.splits import BadLimit
from pipeline.common.files import atomic
from pipeline.common.full_disk import writing
from pipeline.common.processes import keep_freed_memory
from pipeline.common.secrets import hidden, redacted
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.cache.scratch import Scratch
from pipeline.loading.tuning import Tuning, scratch_for, tune
from pipeline.models.base import Model
from pipeline.reporting.advice import advise
from pipeline.reporting.contact_sheet import draw_contact_sheet
from pipeline.reporting.progress import Progress
from pipeline.reporting.report import write_report
from pipeline.reporting.sections import collect_sections
from pipeline.reporting.summary import describe_summary, write_summary
from pipeline.runs.checkpoints import latest_checkpoint, read_checkpoint
from pipeline.runs.folder import Run
from pipeline.runs.history import refuse_losing_history
from pipeline.runs.identity import fixed_settings
from pipeline.runs.record import RunStart, dataset_facts
from pipeline.runs.shards import whole
from pipeline.training.loop import Loop
from pipeline.training.networks import describe_batches, validated_name
from pipeline.training.not_finite import LossNotFinite, explain
from pipeline.training.other_scales import with_scales
from pipeline.training.runner import Runner
from pipeline.training.stopping import StopRequest
from pipeline.training.world import World

log = logging.getLogger(__name__)
CONTINUES = "This run continues from"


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
            except LossNotFinite as error:
                raise UserError(world.on_main_rank(partial(_about_loss, job, loop, error))) from None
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
    world.require_own_gpus(device)
    world.on_main_rank(lambda: start.take(stack))
    source = job.training_source(start.earlier)
    splits = world.main_rank_first(source.load)
    builders = {split: job.builder(splits, split, world) for split in dict.fromkeys(["train", *splits.catalogs])}
    ranks_here = 1 + max(world.gather(world.local_rank))
    world.on_main_rank(lambda: job.loader.memory(builders.values(), ranks_here))  # refuses batches that cannot fit
    notes = check_loading(job, builders, as_begun=source.known_items.as_begun)
    world.main_rank_first(lambda: job.cache.recount() if world.local_rank == 0 else 0)

    fixed = fixed_settings(job, values)
    values = with_initial_weights(values, start.earlier)
    config = as_stored(values)
    world.on_main_rank(lambda: start.refuse_another_run(config, fixed, splits))
    found = world.on_main_rank(lambda: find_checkpoint(start))
    parent = Run(job.continue_from) if job.continue_from and not found else None
    checkpoint = None
    if found:
        checkpoint = world.on_each_rank(lambda: job.parallel.read(found.path, world))
        position = checkpoint["step"], checkpoint["epoch"]
        world.on_main_rank(lambda: check_resume(job, start, config, found.run, position, builders))
    else:
        world.on_main_rank(lambda: refuse_losing_history(start.run, 0, 0))
    if parent:
        path = world.on_main_rank(lambda: parent_checkpoint(job, parent, config, fixed))
        changes = world.on_main_rank(lambda: describe_changes(parent, splits, config))
        if not job.data.allow_leaks:
            world.on_main_rank(lambda: refuse_known_copies(parent, splits))
        checkpoint = world.on_each_rank(lambda: job.parallel.read(path, world))
        notes.append(" ".join([f"{CONTINUES} step {checkpoint['step']:,} of {parent}.", *changes]))
        log.info(notes[-1])

    learner = None
    if job.has_model:
        is_new = not checkpoint or checkpoint["classes"] != splits.classes
        build = partial(job_networks, job, builders["train"], fitted=not found, pretrained=is_new)
        networks = world.main_rank_first(build)
        if parent and checkpoint:
            checkpoint = for_these_classes(checkpoint, job, networks, builders["train"])
            checkpoint, rescaled = with_scales(checkpoint, networks, validated_name(job.method, networks))
            if rescaled:
                notes.append("The scale of the inputs or the targets has changed a lot, so it is measured again.")
                log.info(notes[-1])
        if job.epochs and not found:
            check_learning(job, next(iter(networks.values())), builders["train"])
        learner = job.learner(networks, builders["train"], world)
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

    # This comes before the record changes, because the checkpoint may not fit.
    if checkpoint and parent:
        carried = [name for name, callback in job.callbacks.items() if callback.carries_over]
        loop.restore_learning(checkpoint | {"memory": {}}, carried)
    elif checkpoint:
        loop.restore(checkpoint)
    del checkpoint

    tuning = _tune(job, loop)
    loop.loader, loop.builders = tuning.loader, tuning.builders
    memory = world.on_main_rank(lambda: loop.loader.memory(loop.builders.values(), ranks_here))

    facts: dict[str, Any] = {**dataset_facts(splits, builders.values()), "ranks": world.size, "device": device.type}
    notes += [diagnostic.text for diagnostic in splits.diagnostics if diagnostic.level >= logging.INFO]
    facts |= {
        "fixed": fixed,
        "tuning": tuning.record or _earlier_tuning(start, loop),
        "splits": list(splits.listed),
        **_lineage(start, parent, notes),
    }
    description = (
        as_yaml(values),
        overrides,
        facts | _facts_for_reports(job, builders["train"]),
        splits,
        named_modules(values),
    )
    record = partial(
        start.record, *description, step=loop.step, inherited=source.known_items.trained, copies=job.data.copies
    )
    world.on_main_rank(lambda: _record_or_undo(start, record))
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"
    log.info(f"Device: {name}{f', on each of {world.size} ranks' if world.size > 1 else ''}. {memory}")
    if tuning.record:
        log.info(tuning.record["reason"])

    if found and (newer := world.on_main_rank(lambda: settle(start, found))):
        loop.restore(job.parallel.read(newer, world))
    return loop


def _lineage(start: RunStart, parent: Run | None, notes: list[str]) -> dict[str, Any]:
    """Returns the record's notes and the run's parent, which a resumed run takes from its earlier record."""
    before = start.earlier.read_record() if start.earlier and not parent else {}
    kept = [note for note in before.get("notes", []) if note.startswith(CONTINUES)]
    return {"continued_from": str(parent) if parent else before.get("continued_from"), "notes": redacted(kept + notes)}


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


def _record_or_undo(start: RunStart, record: Callable[[], None]) -> None:
    """Writes the run's record. If that fails for a new run, it removes the files, so the same command can run again."""
    run = start.run
    with writing(run), ExitStack() as undo:
        for path in [run.record, *run.description()] if not run.exists() and not start.other else ():
            undo.callback(path.unlink, missing_ok=True)
        record()
        undo.pop_all()


def _about_loss(job: Job, loop: Loop, error: LossNotFinite) -> str:
    builder = loop.builders["train"].unshared()

    @cache
    def sound_runner() -> Runner:
        network = next(iter(job_networks(job, builder).values()))
        return Runner(network, job.task, torch.device("cpu"), method=job.method)

    replay = f"clipline replay {shlex.quote(str(loop.run))} --step {error.step} --save batch.pt"
    return f"{explain(error, builder, sound_runner)}\nTo look at the batch:\n{replay}"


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


def _whole_network(job: Job, loop: Loop) -> Any:
    """Returns the model's network. If the ranks hold only slices, it builds one with the last checkpoint's weights."""
    assert loop.learner
    if not loop.learner.spread.is_sliced or type(job.model).save_for_others is Model.save_for_others:
        return loop.learner.network
    name, network = next(iter(job_networks(job, loop.builders["train"]).items()))
    if path := latest_checkpoint(loop.run):
        network.load_state_dict(whole(read_checkpoint(path)["networks"][name]))
    return network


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
        job.model.save_for_others(_whole_network(job, loop), loop.run)
    log.info(describe_summary(summary))
    log.info(f"Report: {write_report(loop.run.folder)}")
    return summary
