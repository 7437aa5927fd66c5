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
from pipeline.catalog.metadata import copy_metadata
from pipeline.catalog.sources.base import Source
from pipeline.catalog.sources.public import PublicDataset
from pipeline.errors import UserError
from pipeline.runs.identity import typed_keys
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
    parser.add_argument("--part", help="take the backbone from this part of the run, as model.weights_part does")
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
    folder: Path,
    overrides: list[str],
    run: Path | None,
    checkpoint: str | None,
    part: str | None,
    views: int,
    every: int | None,
) -> None:
    if (checkpoint or part) and not run:
        raise UserError("--checkpoint and --part choose among a run's weights. Add --from RUN.")
    if run and "model.weights_part" in typed_keys(overrides):
        raise UserError("With --from, name the part of that run as --part NAME.")
    world = World.current()
    trained = Trained(run, checkpoint, overrides) if run else None
    values = trained.values if trained else world.main_rank_first(lambda: resolved(compose(*overrides)))
    extractor = Extractor(values, trained.checkpoint if trained else None, views, every, part)
    whole_files = extractor.job.task.labels().rows_are_marks
    root, items = world.main_rank_first(lambda: listed_items(extractor.job, whole_files=whole_files))
    data = extractor.job.data
    keys = _table_overrides(data)
    has_places = (
        any(item.entry.group is not None or item.entry.split for item in items) or data.group_pattern or data.copies
    )
    failures = Extraction(extractor, root, items, world).fill(folder, keys if has_places else [])
    if data.use_metadata and not data.annotations:
        world.on_main_rank(lambda: copy_metadata(root, folder))
    if failures:
        heading = f"{len(failures):,} items have a damaged clip or features that are not finite, and were left out:"
        raise UserError("\n".join([heading, *failures]))
    overrides = ["experiment=descriptors", f"data.root={folder}", *keys, *([] if every else ["clip=row"])]
    log.info(f"Done. To train on them: {shlex.join(overrides)}")


def _table_overrides(data: Source) -> list[str]:
    """Returns the overrides that give the features the same labels, splits and groups as their videos."""
    if not (data.group_pattern or data.copies or (data.annotations and not isinstance(data, PublicDataset))):
        return []
    names = ("annotations", "rows", "classes", "encoding", "time_unit", "target", "group_pattern", "copies")
    keys = {name: getattr(data, name) for name in names if getattr(data, name) != Source.model_fields[name].default}
    keys |= {f"columns.{role}": name for role, name in data.columns if name}
    return [f"data.{key}={value}" for key, value in keys.items()]
