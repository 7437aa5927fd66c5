"""Clipline from Python: a whole run, or its batches in a loop of your own."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.app.resuming import job_values
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.tuning import tune
from pipeline.runs.folder import Run
from pipeline.runs.record import RunStart
from pipeline.training.world import World

log = logging.getLogger(__name__)


@contextmanager
def open_batches(
    config: DictConfig, split: str = "train", start_step: int = 0, *, rank: int = 0, world_size: int = 1
) -> Iterator[Iterator[Batch]]:
    """Opens one rank's batches from `start_step` to the end of `config.epochs`.

    The workers stop when the block ends.
    """
    if start_step < 0 or not 0 <= rank < world_size:
        raise UserError("start_step must not be negative, and rank must be from 0 to world_size - 1.")
    job = Job.of(resolved(config))
    builder = job.builder(job.training_source().load([split]), split, World(rank, world_size))
    job.cache.recount()
    steps = range(start_step, job.epochs * builder.schedule.steps_per_epoch)
    tuning = tune(job.usable_loader(), {split: builder}, {split: steps})
    if tuning.record:
        log.info(tuning.record["reason"])
    with tuning.loader.open(tuning.builders[split], steps) as batches:
        yield batches


def train(config: DictConfig, folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains as `clipline train` does, and writes the run to `folder`. Returns the run's summary."""
    from pipeline.app.train import train  # imports the reports

    path = Path(folder).expanduser()
    values, notes = job_values(config, RunStart(Run(path), config.get("resume")).earlier)
    return train(values, path, notes=notes)
