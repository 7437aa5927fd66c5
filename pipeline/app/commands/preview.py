"""Draws the clips that a run would get at one step, with their labels and boxes."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import add_overrides, count, user_path
from pipeline.app.config import compose, resolved
from pipeline.app.job import Job
from pipeline.errors import UserError
from pipeline.reporting.contact_sheet import draw_contact_sheet, save_picture
from pipeline.training.world import World

log = logging.getLogger(__name__)
SUFFIXES = (".png", ".jpg", ".jpeg")
MOST_CLIPS = 64


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("picture", type=user_path, help="the .png or .jpg file to write")
    add_overrides(parser)
    parser.add_argument("--clips", type=count, default=8, help="how many of the batch, at most 64 (default: 8)")
    parser.add_argument("--step", type=int, default=0, help="whose batch is drawn (default: 0)")
    parser.add_argument(
        "--split", choices=["train", "val", "test"], default="train", help="the split to draw from (default: train)"
    )
    parser.set_defaults(function=preview)


def preview(picture: Path, overrides: list[str], clips: int, step: int, split: str) -> None:
    if picture.suffix.lower() not in SUFFIXES:
        raise UserError(f"{picture} must end in .png or .jpg. The picture comes before the overrides.")
    if not 0 <= step < 2**40 or clips > MOST_CLIPS:
        raise UserError(f"--step is a step of a run, from 0 on, and --clips is at most {MOST_CLIPS}.")
    job = Job.of(resolved(compose(*overrides)))
    if not job.collate.makes_pictures:
        raise UserError("Only cropped video can be drawn. Choose a cropping collate function, or use clipline check.")
    builder = job.builder(job.training_source().load([split]), split, World())
    sheet = draw_contact_sheet(builder, step, clips=clips)
    save_picture(sheet, picture, builder.catalog)
    log.info(f"Written to {picture}")
