"""Refuses a job that cannot be loaded, or that would learn the wrong thing."""

import logging

import numpy as np
import torch

from pipeline.app.job import Job
from pipeline.catalog.diagnostics import announce
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.tasks.classification import Classification

log = logging.getLogger(__name__)


def check_loading(job: Job, builders: dict[str, BatchBuilder], *, as_begun: bool = False) -> list[str]:
    """Refuses what the loader cannot serve, and warns of whatever will differ from the settings."""
    notes = [text for text, _ in job.model.diagnose(builders["train"].schedule.clip, job.collate)]
    if not (job.task.averages_views and job.task.validates_views) and "val" in builders and not as_begun:
        schedule = builders["val"].schedule
        if schedule.pass_size > len(schedule.catalog):
            fix = (
                "Set sampler.val_clips_per_video=1."
                if job.sampler.val_clips_per_video > 1
                else "Use sampler=per_video."
            )
            raise UserError(f"This task validates on one clip of each item. {fix}")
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


def check_learning(job: Job, network: torch.nn.Module, builder: BatchBuilder) -> None:
    """Refuses a new run that would learn the wrong thing, or next to nothing."""
    if any(weight.requires_grad and weight.element_size() < 4 for weight in network.parameters()):
        raise UserError(
            "Weights of 16 bits cannot learn, because most updates round to nothing. Keep those that learn in float32 "
            "(model.dtype=float32, which autocast still computes in bfloat16), or train LoRA with model.lora_rank=8."
        )
    unmirrored = [name for name, field in builder.fields.items() if field.forbids_flip]
    if job.collate.may_flip and unmirrored and not job.task.learns_from_pixels:
        raise UserError(f'A flip would mirror the cameras, and not the "{unmirrored[0]}". Set collate.flip=false.')
