"""Builds a run's logged batches again from the files, and compares them."""

import logging
import sys
from argparse import ArgumentParser
from itertools import chain
from pathlib import Path

import torch
from tqdm import tqdm

from pipeline.app.arguments import add_overrides, user_path
from pipeline.app.config import saved_config
from pipeline.app.job import Job
from pipeline.catalog.sources.base import Splits, with_known
from pipeline.common.outputs import named_output
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.reporting.contact_sheet import draw_contact_sheet, save_picture
from pipeline.runs.code import changed_code
from pipeline.runs.compare import replay_difference
from pipeline.runs.folder import Run
from pipeline.runs.history import recorded_position
from pipeline.runs.items import items_difference
from pipeline.runs.known import known_to
from pipeline.runs.mapping_log import first_gap, read_steps
from pipeline.runs.migrations import about_earlier_release
from pipeline.training.world import World

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run's folder")
    add_overrides(parser)
    parser.add_argument("--step", type=int, help="build only this step (default: every step)")
    parser.add_argument(
        "--split", choices=["train", "val"], help="the split to build (default: train for one step, else both)"
    )
    parser.add_argument("--save", type=user_path, metavar="FILE.pt", help="save the step's tensors")
    parser.add_argument("--picture", type=user_path, metavar="FILE.png", help="draw the step's clips and crops")
    parser.set_defaults(function=replay)


def replay(
    run: Path, overrides: list[str], step: int | None, split: str | None, save: Path | None, picture: Path | None
) -> None:
    job = Job.of(saved_config(run, ["cache=none", *overrides]))
    if step is None and (save or picture):
        raise UserError("--save and --picture are for one batch. Add --step N.")
    if picture and (not job.collate.makes_pictures or picture.suffix.lower() not in (".png", ".jpg", ".jpeg")):
        raise UserError("--picture draws cropped video, as a .png or .jpg file. For anything else, use --save.")
    classes = Run(run).read_record()["classes"]
    splits = with_known(job.source(), known_to(Run(run))).load(classes=classes, strict=False)
    changed = items_difference(run, splits)
    if step is None:
        _require_whole_log(job, Run(run), splits)
    for name in [split or "train"] if split or step is not None else dict.fromkeys(["train", *splits.catalogs]):
        builder = job.builder(splits, name, World())
        logged = read_steps(run, name, step or 0)
        builder.schedule.order.keep_in(Run(run).weights)
        first = next(logged, None)
        # A run may have stopped before its first validation, or have only validated.
        if first is None and not split and step is None and (name == "val" or next(read_steps(run, "val"), None)):
            continue
        if first is None or step not in (None, first.step):
            raise UserError(f"{run} has no {name} step {step or 0} in its log. Steps count from 0.")
        if step is None:
            with job.usable_loader().open(builder, range(sys.maxsize)) as batches:
                steps = tqdm(chain([first], logged), f"Replaying {name}", unit="step", leave=False, disable=None)
                difference = replay_difference(steps, (batch.receipt for batch in batches))
        else:
            batch = builder[step]
            difference = replay_difference([first], [batch.receipt])
            if save:
                _save(batch, save, builder.catalog.mode_of_copies(save.parent))
            if picture:
                save_picture(draw_contact_sheet(builder, step, clips=32), picture, builder.catalog)
        if difference:
            raise UserError(f"The replay differs at {name} {difference}.\n{_cause(Run(run), changed)}")
        log.info(f"{name}: {'every logged step' if step is None else f'step {step}'} is rebuilt bit for bit.")
    if changed:
        log.warning(f"Since the run, {changed}.")


def _require_whole_log(job: Job, run: Run, splits: Splits) -> None:
    """Raises if the mapping log lacks a step that the metrics have. A step is always logged before its metrics."""
    for split, steps in zip(("train", "val"), recorded_position(run)):
        if split == "val" and split in splits.catalogs:
            steps *= job.builder(splits, split, World()).schedule.steps_per_epoch
        if (gap := first_gap(run.folder, split, steps)) is not None:
            raise UserError(f"{run.mappings / split} lacks step {gap}. Single steps can be replayed with --step.")


def _cause(run: Run, changed: str | None) -> str:
    if causes := list(filter(None, [changed, changed_code(run, ever=True)])):
        return f"Since the run, {', and '.join(causes)}.{about_earlier_release(run.read_record())}"
    return f"Compare your libraries with those in run.json.{about_earlier_release(run.read_record())}"


def _save(batch: Batch, path: Path, mode: int) -> None:
    content = {"targets": None, **batch.fields, "clips": batch.receipt.clips}
    with named_output(path, mode) as partial, open(partial, "wb") as file:
        torch.save({"format": 1, **content}, file)
