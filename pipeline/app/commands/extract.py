"""Writes each item's features, from a pretrained model or a run.

Each rank takes whole items, and writes its own files.
"""

import logging
import shlex
from argparse import ArgumentParser
from pathlib import Path

from pipeline.app.arguments import add_checkpoint, add_overrides, count, user_path
from pipeline.app.config import compose, resolved
from pipeline.app.predicting.extractor import Extractor
from pipeline.app.predicting.feature_folder import Extraction, listed_items
from pipeline.app.trained import Trained
from pipeline.errors import UserError
from pipeline.training.world import World

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=user_path, help="where the features go, as a .npy file for each item")
    add_overrides(parser)
    # Not "--run", which torchrun would take for its own --run-path.
    parser.add_argument(
        "--from",
        dest="run",
        type=user_path,
        help="take the backbone and all settings from this run, which overrides may change",
    )
    add_checkpoint(parser)
    clips = parser.add_mutually_exclusive_group()
    clips.add_argument(
        "--views",
        type=count,
        default=1,
        help="write one vector, the mean of this many clips spread over the item (default: 1, in the middle)",
    )
    clips.add_argument(
        "--every",
        type=int,
        metavar="FRAMES",
        help="write [rows, features], where row i is the clip that starts at frame i * FRAMES of the item",
    )
    parser.set_defaults(function=extract)


def extract(
    folder: Path, overrides: list[str], run: Path | None, checkpoint: str | None, views: int, every: int | None
) -> None:
    if checkpoint and not run:
        raise UserError("--checkpoint names one of a run's checkpoints. Add --from RUN.")
    world = World.current()
    trained = Trained(run, checkpoint, overrides) if run else None
    values = trained.values if trained else world.main_rank_first(lambda: resolved(compose(*overrides)))
    extractor = Extractor(values, trained.checkpoint if trained else None, views, every)
    whole_files = extractor.job.task.labels().rows_are_marks
    root, items = world.main_rank_first(lambda: listed_items(extractor.job, whole_files=whole_files))
    if failures := Extraction(extractor, root, items, world).fill(folder):
        heading = f"{len(failures):,} items have a damaged clip or features that are not finite, and were left out:"
        raise UserError("\n".join([heading, *failures]))
    log.info(f"Done. To train on them: experiment=descriptors data.root={shlex.quote(str(folder))}")
