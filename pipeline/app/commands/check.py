"""Indexes and describes a dataset, without training."""

import logging
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.app.arguments import add_no_copies, add_overrides, user_path
from pipeline.app.auditing.copies import report_copies
from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.catalog.diagnostics import announce
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.tuning import tune
from pipeline.reporting.advice import advise
from pipeline.reporting.contact_sheet import draw_contact_sheet, draw_marks, save_picture
from pipeline.reporting.dataset import describe_dataset
from pipeline.reporting.stream_chart import draw_streams
from pipeline.training.world import World

log = logging.getLogger(__name__)
PICTURE = Path("outputs/streams.png")
CLIPS = 4


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser)
    parser.add_argument(
        "--picture",
        type=user_path,
        metavar="FILE.png",
        help=f"where a few clips of data with further streams or marks are drawn (default: {PICTURE}, or marks.png)",
    )
    add_no_copies(parser)
    parser.set_defaults(function=check)


def check(overrides: list[str], picture: Path | None = None, no_copies: bool = False) -> None:
    job = Job.of(resolved(compose(*overrides)))
    splits = job.training_source().load(("train", "val", "test"), strict=False)
    log.info(describe_dataset(splits))
    if about_labels := job.task.labels().describe(splits.catalogs):
        log.info(about_labels)
    if any(diagnostic.level >= logging.ERROR for diagnostic in splits.diagnostics):
        announce([diagnostic for diagnostic in splits.diagnostics if diagnostic.level >= logging.ERROR])
    builders = {split: job.builder(splits, split, World()) for split in splits.catalogs}
    for split, builder in builders.items():
        schedule = builder.schedule
        announce(builder.diagnose())
        short = [schedule.catalog.path(item) for item in schedule.short_items[:3]]
        log.info(
            f"{split}: {schedule.pass_size:,} clips a pass, {schedule.steps_per_epoch:,} steps an epoch, "
            f"{len(schedule.short_items):,} items too short for the clip"
            + (f" (clip.short={job.clip.short}), such as {', '.join(short)}" if short else "")
        )
        if split == "train" and (about_order := schedule.order.describe()):
            log.info(f"\n{about_order}\n")
    if "train" in builders and job.has_model:
        announce(job.model.diagnose(builders["train"].schedule.clip, job.collate))
        try:
            job.task.output_size(splits["train"])
        except UserError as error:
            log.warning(f"Training would stop. {error}")
    if in_a_run := {split: builder for split, builder in builders.items() if split != "test"}:
        job.loader.memory(in_a_run.values())  # refuses batches that cannot fit, before any is built
        steps = {split: range(job.epochs * builder.schedule.steps_per_epoch) for split, builder in in_a_run.items()}
        tuning = tune(job.usable_loader(), in_a_run, steps)
        log.info(" ".join([tuning.loader.memory(tuning.builders.values()), tuning.record.get("reason", "")]).strip())
    if "train" in builders and (suggestions := advise(builders["train"], job.data)):
        log.info("\n- ".join(["\nIf training waits for data, these fit here:", *suggestions]))
    first = next(iter(builders.values()), None)
    has_marks = any(field.follows_pixels for field in job.fields.values())
    if first and job.collate.makes_pictures and has_marks:
        picture = picture or PICTURE.with_name("marks.png")
        save_picture(draw_marks(first, clips=CLIPS), picture, first.catalog)
        log.info(f"\n{picture} shows the marks on a few clips. Points are numbered in the order of the table.")
    elif first and job.collate.makes_pictures and (picture or first.catalog.streams):
        _draw(first, picture or PICTURE)
    if not no_copies:  # this comes last, because it may take long
        log.info(f"\n{report_copies(job.data, splits.catalogs, PICTURE.parent)[1]}")


def _draw(builder: BatchBuilder, picture: Path) -> None:
    clips = draw_contact_sheet(builder, 0, clips=CLIPS)
    sheet = Image.fromarray(np.concatenate([np.asarray(draw_streams(builder, clips.width)), np.asarray(clips)]))
    save_picture(sheet, picture, builder.catalog)
    log.info(f"\n{picture} shows the streams side by side. If one runs early or late, set data.offsets.")
