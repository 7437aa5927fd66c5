"""`continue_from=RUN`: a new run takes over all that its parent has learnt, on data that may have changed."""

import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from pipeline.app.job import Job
from pipeline.catalog.copies.listed import NearCopies, read_groups
from pipeline.catalog.known import MARKED_FRAME, Footage, name_of, spans_in
from pipeline.catalog.splits import Splits, item_records
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.runs.checkpoints import latest_checkpoint
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.identity import changed_settings, describe_training_changes, is_within, settings_differences
from pipeline.runs.known import trained_in
from pipeline.runs.migrations import make_items_comparable
from pipeline.training.networks import build_network, describe_batches, method_networks, validated_name
from pipeline.training.other_classes import with_classes

KEPT = ("model", "task", "optimizer", "method")  # the groups whose fixed settings decide what the state means
Item = dict[str, Any]  # a line of items.jsonl


def parent_checkpoint(job: Job, parent: Run, config: dict[str, Any], fixed: dict[str, Any]) -> Path:
    """Returns the parent's latest checkpoint. Raises if this job's settings could not take it over."""
    path = latest_checkpoint(parent)
    if not path or not job.has_model:
        raise UserError(
            f"continue_from needs a model, and a run with a checkpoint. {parent} has none to give this job."
        )
    record, before = parent.read_record(), parent.read_config()
    differences = settings_differences(record["fixed"], {key: fixed[key] for key in fixed if is_within(key, KEPT)})
    for key, (was, now) in changed_settings(before, config).items():
        if key.startswith("data.") and key.endswith((".fold", ".split_seed")):
            differences.append(f"{key} was {was}, and is now {now}, but items keep their splits")
    if differences:
        raise UserError(f"This job cannot continue from {parent}: {'; '.join(differences)}.\n{_repeat(parent)}")
    return path


def _repeat(parent: Run) -> str:
    return (
        f"Repeat that run's overrides ({parent.first_overrides()}), or keep only its backbone with model.weights=RUN."
    )


def refuse_known_copies(parent: Run, splits: Splits) -> None:
    """Raises if an audit of the parent found that a validation item is a near copy of what it was trained on."""
    audits = [parent.audit, Run(parent.folder.parent).audit] if "val" in splits.catalogs else []  # a sweep has one too
    for path in sorted(path for audit in audits for path in audit.glob("copies-*.yaml")):
        trained = Footage(trained_in(parent), NearCopies(read_groups(path)))
        if span := next(filter(trained.overlapping, spans_in(splits["val"])), None):
            raise UserError(
                f"{printable(span.path)} would be validated, and the audit found that {parent} was trained on a "
                f"copy of it. Add {shlex.quote(f'data.copies={path.absolute()}')}, or delete that group from the list."
            )


def for_these_classes(
    checkpoint: dict[str, Any], job: Job, networks: dict[str, nn.Module], builder: BatchBuilder
) -> dict[str, Any]:
    """Returns the checkpoint with its heads matched to the job's classes."""
    classes = builder.catalog.classes
    if checkpoint["classes"] == classes:
        return checkpoint
    more = replace(builder.catalog, classes=[*classes, "one more"])
    spec = replace(describe_batches(job.task, builder), classes=more.classes, outputs=job.task.output_size(more))
    wider = method_networks(job.method, build_network(job.model, job.task, spec, seed=job.seed), spec, seed=job.seed)
    optimizers = job.method.optimizers(networks, job.optimizer)
    return with_classes(checkpoint, classes, networks, wider, optimizers, validated_name(job.method, networks))


def describe_changes(parent: Run, splits: Splits, config: dict[str, Any]) -> list[str]:
    """Returns a sentence for each way in which this run differs from its parent. Raises if they share no item."""
    before, now = list(read_lines(parent.items)), list(item_records(splits))
    make_items_comparable(before, now)
    pairs, removed, added = _paired(before, now)
    if not pairs:
        raise UserError(f"This data has no item of {parent}. {_repeat(parent)}")
    old_classes = parent.read_record()["classes"]
    # A digest of tags changes with the list of classes, whether or not the item's own tags have.
    has_same_columns = old_classes == splits.classes or "labels" not in splits["train"].columns
    changes = {
        "labels changed": [
            f"{item['path']}, from {old['label']} to {item['label']}"
            for old, item in pairs
            if old["label"] != item["label"]
        ],
        "items with other tags, numbers or columns": [
            item["path"] for old, item in pairs if has_same_columns and old.get("values") != item.get("values")
        ],
        "items with other frames": [
            item["path"] for old, item in pairs if any(old.get(key) != item.get(key) for key in ("first", "length"))
        ],
        "files with other contents": [item["path"] for old, item in pairs if old["fingerprint"] != item["fingerprint"]],
        "items moved from validation to training": [
            item["path"] for old, item in pairs if old["split"] != item["split"] == "train"
        ],
        "items added to training": [item["path"] for item in added if item["split"] == "train"],
        "items added to validation": [item["path"] for item in added if item["split"] == "val"],
        "items removed from training and validation": [item["path"] for item in removed],
        "classes added": [name for name in splits.classes if name not in old_classes],
        "classes removed": [name for name in old_classes if name not in splits.classes],
    }
    sentences = [
        f"{what.capitalize()}: {len(names):,}, such as {printable(names[0])}."
        for what, names in changes.items()
        if names
    ]
    if not has_same_columns:
        sentences.append("The items' tags were not compared, because the list of classes has changed.")
    if settings := describe_training_changes(changed_settings(parent.read_config(), config)):
        sentences.append(f"Settings changed: {settings}.")
    return sentences or ["Nothing has changed."]


def _paired(before: list[Item], now: list[Item]) -> tuple[list[tuple[Item, Item]], list[Item], list[Item]]:
    """Pairs the items that agree in most, and then in less and less. Also returns the rest of both lists."""
    before, now = ([item | {"name": name_of(item["path"])} for item in items] for items in (before, now))
    place = ["first", MARKED_FRAME]
    pairs = []
    for keys in (["path", "fingerprint", *place], ["fingerprint", *place], ["name", *place], ["name", "label"]):
        waiting = defaultdict(list)
        for old in reversed(before):
            waiting[tuple(map(old.get, keys))].append(old)
        unpaired = []
        for item in now:
            if olds := waiting[tuple(map(item.get, keys))]:
                pairs.append((olds.pop(), item))
            else:
                unpaired.append(item)
        before, now = [old for olds in waiting.values() for old in olds], unpaired
    return pairs, before, now
