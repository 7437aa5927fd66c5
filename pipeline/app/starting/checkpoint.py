"""Finds the checkpoint that a job resumes, and checks that it may. The checkpoint is summed once and loaded once."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.app.job import Job
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.runs.checkpoints import latest_checkpoint, set_aside_newer
from pipeline.runs.folder import Run
from pipeline.runs.history import recorded_position, refuse_losing_history, require_history
from pipeline.runs.identity import describe_training_changes
from pipeline.runs.record import RunStart


class Found(NamedTuple):
    run: Run  # the job's own, or the one that `resume` names
    path: Path
    stamps: list[tuple[str, int]]  # of that run's checkpoints, when this one was found


def find_checkpoint(start: RunStart) -> Found | None:
    run = start.run if start.run.has_checkpoint() else start.other
    if not run:
        return None
    stamps = _stamps(run)
    path = latest_checkpoint(run)
    return Found(run, path, stamps) if path else None


def _stamps(run: Run) -> list[tuple[str, int]]:
    return sorted(
        (entry.name, entry.stat().st_mtime_ns) for entry in os.scandir(run.checkpoints) if entry.name.endswith(".pt")
    )


def settle(start: RunStart, found: Found) -> Path | None:
    """Sets the run's damaged checkpoints aside, once it has been recorded and any other run has been copied.

    If that other run has saved meanwhile, this returns the checkpoint to load in place of the one that was found.
    """
    newer = (
        latest_checkpoint(start.run)
        if found.run.folder != start.run.folder and _stamps(found.run) != found.stamps
        else None
    )
    set_aside_newer(start.run, (newer or found.path).stem)
    return newer


def with_initial_weights(values: dict[str, Any], earlier: Run | None) -> dict[str, Any]:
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


def check_resume(
    job: Job,
    start: RunStart,
    config: dict[str, Any],
    source: Run,
    position: tuple[int, int],
    builders: dict[str, BatchBuilder],
) -> None:
    """Raises if the logs are incomplete up to the checkpoint's step and epoch, or if this job cannot go on there."""
    step, epoch = position
    parent = source.read_record().get("continued_from")
    if job.continue_from and (not parent or Path(parent).resolve() != job.continue_from.resolve()):
        raise UserError(
            f"{source} did not continue from {job.continue_from}, which starts a new run. "
            "Leave out resume, and choose another folder."
        )
    if job.allow_log_gaps:
        recorded_position(source)  # raises at a damaged line, which would break the summary later
    else:
        require_history(source, {split: builder.schedule for split, builder in builders.items()}, step, epoch)
    if source.folder == start.run.folder:
        refuse_losing_history(source, step, epoch)
    # If no step is left to train, the run's scores would be recorded beside settings that did not produce them.
    if step > job.epochs * builders["train"].schedule.steps_per_epoch:
        raise UserError(f"{source} is past epoch {job.epochs} already. Raise epochs, or start a new run.")
    if epoch >= job.epochs and (changes := describe_training_changes(start.changes(config))):
        raise UserError(
            f"{source} has no step left in which to change {changes}. Undo that, raise epochs, or start a new run."
        )
