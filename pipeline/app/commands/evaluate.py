"""Evaluates a checkpoint on several views of each item."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from tabulate import tabulate

from pipeline.app.arguments import add_checkpoint, add_overrides, add_views, user_path
from pipeline.app.trained import Trained
from pipeline.catalog.sources.base import Splits
from pipeline.common.files import write_json
from pipeline.errors import UserError
from pipeline.records import Catalog
from pipeline.reporting.scores import shown_scores
from pipeline.runs.folder import FORMAT, Run, read_lines
from pipeline.runs.items import naming_corrections
from pipeline.seeding import derive
from pipeline.training.world import World

log = logging.getLogger(__name__)
Identity = tuple[str, int]  # of an item wherever it lies: its file's fingerprint, and its first frame


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run's folder")
    add_overrides(parser)
    parser.add_argument(
        "--split", choices=["train", "val", "test", "all"], help="the items to score (default: val, or all of new data)"
    )
    parser.add_argument(
        "--output", type=user_path, metavar="FOLDER", help="where the results go (default: under RUN/evaluations)"
    )
    add_views(parser)
    add_checkpoint(parser)
    parser.set_defaults(function=evaluate)


def evaluate(
    run: Path,
    overrides: list[str],
    views: int,
    crops: int,
    checkpoint: str | None,
    split: str | None,
    output: Path | None,
) -> None:
    world = World.current()
    trained = Trained(run, checkpoint, overrides)
    if not trained.job.task.averages_views:
        views = crops = 1
    with naming_corrections(trained.run):
        splits, split = world.main_rank_first(lambda: _load(trained, split, changed=bool(overrides)))
    catalog = splits[split]
    trained_on = _used(trained.run, "train") if trained.state["step"] else set()
    if seen := sum(identity in trained_on for identity in _identities(catalog)):
        log.warning(f"The model was trained on {seen:,} of these {len(catalog):,} items.")
    validation = trained.score(catalog, views, crops, world)
    figures = {**validation.finish(world), "excluded_items": len(splits.excluded), **validation.whole.counts}
    if world.rank:
        return
    if not validation.results:
        raise UserError(f"Every clip of the {split} split is damaged, so there is nothing to score.")

    per_class = trained.job.task.per_class(validation.results)
    if not output:
        mark = f"-{derive(*overrides) % 16**6:06x}" if overrides else ""
        output = trained.run.evaluations / f"{trained.checkpoint.stem}-{split}-{views}x{crops}{mark}"
    asked = {"checkpoint": str(trained.checkpoint), "split": split, "views": views, "crops": crops}
    write_json(
        output / "metrics.json", {"format": FORMAT, **asked, "overrides": overrides, **figures, "per_class": per_class}
    )
    validation.write_predictions(output)

    if per_class:
        rows = [{"class": name, **row} for name, row in per_class.items()]
        log.info(tabulate(rows, "keys", floatfmt=".3f", disable_numparse=[0]) + "\n")
    shown = map(str, shown_scores(figures, len(trained.classes)))
    log.info(f"{', '.join(shown)}\nWritten to {output}")


def _load(trained: Trained, split: str | None, *, changed: bool) -> tuple[Splits, str]:
    """By default the validation split. Of other data without one, a made-up share would mean nothing, so all of it."""
    data = trained.job.source(training=False)
    splits = data.load([split or "val"], classes=trained.classes)
    if split or splits.has_own_val or not changed:
        return splits, split or "val"
    if "val" in splits.catalogs and set(_identities(splits["val"])) == _used(trained.run, "val"):
        return splits, "val"
    return data.load(["all"], classes=trained.classes), "all"


def _used(run: Run, split: str) -> set[Identity]:
    return {(item["fingerprint"], item["first"]) for item in read_lines(run.items) if item["split"] == split}


def _identities(catalog: Catalog) -> list[Identity]:
    return [(catalog.stored(item).fingerprint, first) for item, first in enumerate(catalog.firsts.tolist())]
