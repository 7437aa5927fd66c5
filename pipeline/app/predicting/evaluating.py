"""`clipline evaluate`: chooses the items that a run may be scored on, scores them, and writes the results."""

import json
import logging
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from pipeline.app.predicting.comparing import compare_validations, describe_comparison, describe_intervals
from pipeline.app.trained import Trained
from pipeline.catalog.known import Footage, Known, spans_in
from pipeline.catalog.sources.base import Splits, with_known
from pipeline.catalog.splits import TRAINED_ON
from pipeline.common.files import printable, write_json
from pipeline.common.secrets import redacted
from pipeline.errors import UserError
from pipeline.reporting.scores import shown_scores
from pipeline.runs.folder import FORMAT, Run, read_lines
from pipeline.runs.identity import SPLIT_KEYS, is_within, typed_keys
from pipeline.runs.known import recorded_spans, with_places
from pipeline.sampling.samplers.lanes import Lanes
from pipeline.seeding import derive
from pipeline.training.intervals import intervals_of
from pipeline.training.validation import Validation
from pipeline.training.world import World

log = logging.getLogger(__name__)
WHICH_DATA = ("data", "root", "roots", "annotations", "rows", "sources", "episodes")  # the keys that name other data


def evaluate(
    run: Path,
    overrides: list[str],
    views: int,
    crops: int,
    checkpoint: str | None,
    split: str | None,
    output: Path | None,
    against: Path | None = None,
) -> None:
    world = World.current()
    if against and checkpoint not in (None, "best", "last"):
        raise UserError("With --against, --checkpoint is best or last, because each run has files of its own.")
    checkpoint = checkpoint or ("last" if against else None)  # best.pt was picked on the validation items
    trained = Trained(run, checkpoint, overrides)
    other = against and Trained(against, checkpoint, overrides)
    if other and trained.job.task.labels() != other.job.task.labels():
        raise UserError("The two runs have different tasks, so their scores cannot be compared.")
    if output:
        _require_own_files(output)
    task = trained.job.task
    if not (task.averages_views and task.validates_views) or isinstance(trained.job.sampler, Lanes):
        views = crops = 1
    validation, figures, scored_split = _score(trained, overrides, views, crops, split, world)
    other_validation = other and _score(other, overrides, views, crops, split, world)[0]
    split = scored_split
    if world.rank:
        return

    assert validation.results
    per_class = task.per_class(validation.results)
    intervals = intervals_of(validation)
    spread: dict[str, Any] = {"groups": intervals.groups, "intervals": intervals.bounds}
    if other_validation:
        spread["against"] = {"run": str(against), **compare_validations(validation, other_validation)}
    if not output:
        given = [*overrides, *([str(against.resolve())] if against else [])]
        mark = f"-{derive(*given) % 16**6:06x}" if given else ""
        output = trained.run.evaluations / f"{trained.checkpoint.stem}-{split}-{views}x{crops}{mark}"
    asked = {
        "checkpoint": str(trained.checkpoint),
        "step": trained.state["step"],
        "split": split,
        "views": views,
        "crops": crops,
    }
    write_json(
        output / "metrics.json",
        {"format": FORMAT, **asked, "overrides": redacted(overrides), **figures, **spread, "per_class": per_class},
    )
    validation.write_predictions(output)

    if per_class:
        rows = [{"class": name, **row} for name, row in per_class.items()]
        log.info(tabulate(rows, "keys", floatfmt=".3f", disable_numparse=[0]) + "\n")
    shown = map(str, shown_scores(figures, len(trained.classes)))
    log.info(f"{', '.join(shown)}\n{describe_intervals(task, intervals, figures)}")
    source = f"The weights are those of {trained.checkpoint.name}, from step {asked['step']:,}."
    if trained.checkpoint == trained.run.checkpoint("best") and split == "val":
        source += " It was picked as the best on validation, so this score is optimistic. --checkpoint last is not."
    log.info(source)
    if other_validation:
        log.info(describe_comparison(task, spread["against"]))
    log.info(f"Written to {output}")


def _score(
    trained: Trained, overrides: list[str], views: int, crops: int, asked: str | None, world: World
) -> tuple[Validation, dict[str, Any], str]:
    """Returns the finished validation, its figures, and the name of the split that was scored."""
    recipes = [trained.run.read_record().get("extractor") or {}, trained.job.data.feature_recipe() or {}]
    if len({recipe["digest"] for recipe in recipes if "digest" in recipe}) > 1:
        raise UserError("Another network made these features than the run's own. Extract them with the same weights.")
    splits, split = world.main_rank_first(lambda: _load(trained, asked, typed_keys(overrides)))
    left_out = sum(row.reason == TRAINED_ON for row in splits.reading.left_out)
    if left_out and split not in splits.catalogs:
        raise UserError("The model was trained on all of these items. To score them all the same, add --split all.")
    catalog = splits[split]
    if seen := sum(trained.trained_on.overlapping(span) is not None for span in spans_in(catalog)):
        log.warning(f"The model was trained on {seen:,} of these {len(catalog):,} items.")
    validation = trained.score(catalog, views, crops, world)
    figures = {**validation.finish(world), "excluded_items": len(splits.excluded), **validation.whole.counts}
    figures |= {name: count for name, count in [("trained_on_items", seen), ("left_out_items", left_out)] if count}
    if not validation.results:
        raise UserError(f"Every clip of the {split} split is damaged, so there is nothing to score.")
    validation.require_enough(splits.bad_limit, split)
    return validation, figures, split


def _require_own_files(output: Path) -> None:
    """Raises if writing to the folder would replace files that are not from an earlier evaluation."""
    metrics, files = output / "metrics.json", Run(output)
    with suppress(OSError, ValueError, AttributeError):
        if {"format", "checkpoint", "views"} <= json.loads(metrics.read_bytes()).keys():
            return
    if existing := next(filter(Path.exists, [metrics, files.predictions, files.scores]), None):
        raise UserError(f"{existing} is not from clipline evaluate, and would be replaced. Choose another --output.")


def _load(trained: Trained, split: str | None, typed: Collection[str]) -> tuple[Splits, str]:
    """Returns the loaded splits and the name of the one to score. Only `train` and `all` include trained-on items."""
    run = trained.run
    data = trained.job.source(training=False)
    unseen = Known(trained=trained.trained_on, only_scores=True, classes=trained.classes)
    known = Known(classes=trained.classes) if split in ("train", "all") else unseen
    data_keys = {part for key in typed if is_within(key, ["data"]) for part in key.split(".")[1:] or [key]}

    if data_keys.intersection(WHICH_DATA):
        # Load all items that the model has not seen, to find out whether this is the run's own data or new data.
        rest = with_known(data, replace(unseen, as_begun=True)).load(["all"], classes=trained.classes, strict=False)
        if rest.has_own_val or not _has_only_moved(rest, run, trained.trained_on):
            split = split or ("val" if rest.has_own_val else "all")  # an automatic split of new data would mean nothing
            splits = with_known(data, known).load([split], classes=trained.classes)
            if split in ("val", "all") and _holds_training_items(rest, run):
                splits = _with_lost_items(splits, run, "val", split)
            return splits, split
    if other_split := data_keys.intersection(SPLIT_KEYS):
        raise UserError(f"data.{min(other_split)} cannot change the splits of a run's own data. Leave it out.")
    split = split or "val"
    splits = with_known(data, with_places(run, known)).load([split], classes=trained.classes)
    return _with_lost_items(splits, run, split, split), split


def _holds_training_items(rest: Splits, run: Run) -> bool:
    """Says whether most of the run's training items are here under the same paths, which means it is the run's data."""
    paths = {printable(span.path) for span in recorded_spans(run, "train")}
    return len(paths & _trained_paths(rest)) > len(paths) / 2


def _trained_paths(splits: Splits) -> set[str]:
    return {row.path for row in splits.reading.left_out if row.reason == TRAINED_ON}


def _has_only_moved(rest: Splits, run: Run, trained_on: Footage) -> bool:
    """Says whether the data has only moved: its unseen items are the run's validation split and any test split."""
    if "all" not in rest.catalogs:
        return False
    validated = {span.path for span in recorded_spans(run, "val") if not trained_on.overlapping(span)}
    footage = Footage(recorded_spans(run, "val"))
    spans = list(spans_in(rest["all"]))
    in_validation = [span for span in spans if footage.overlapping(span)]
    has_all = bool(validated) and validated <= {span.path for span in in_validation}
    return has_all and (len(in_validation) == len(spans) or "test" in rest.listed)


def _with_lost_items(splits: Splits, run: Run, own_split: str, split: str) -> Splits:
    """Counts items of the run's `own_split` that are now missing or unusable towards the bad-file limit of `split`."""
    recorded = Counter(printable(item["path"]) for item in read_lines(run.items) if item["split"] == own_split)
    present = Counter(printable(span.path) for catalog in splits.catalogs.values() for span in spans_in(catalog))
    trained = _trained_paths(splits)
    lost = sum(count for path, count in (recorded - present).items() if path not in trained)
    if not lost:
        return splits
    log.warning(f"{lost:,} of the run's {recorded.total():,} {own_split} items are missing or unusable now.")
    share = max(lost / recorded.total(), splits.bad_limit.unusable.get(split, 0))
    replace(splits.bad_limit, unusable={own_split: share}).check(own_split, 0, 0)
    return replace(splits, bad_limit=replace(splits.bad_limit, unusable={split: share}))
