"""What makes two jobs the same run: the items, and the settings that decide the batches and the weights' shapes."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pipeline.app.job import Job
from pipeline.catalog import Splits
from pipeline.files import read_json_lines
from pipeline.records import NO_LABEL

ROOT_KEYS = ("seed", "batch_size", "drop_last", "steps_per_epoch", "val_steps_per_epoch")


def fixed_settings(job: Job, values: dict[str, Any]) -> dict[str, Any]:
    """The keys that may not change when a run is resumed, with their values."""
    fixed, reader = {key: getattr(job, key) for key in ROOT_KEYS}, job.data.reader()
    for group in ("sampler", "clip", "model", "collate"):
        unnamed = {key: value for key, value in getattr(job, group) if isinstance(value, int | float | str | None)}
        keys = unnamed | values[group]  # a YAML file need not name every field
        fixed |= {f"{group}.{key}": value for key, value in keys.items() if key not in ("weights", "compile")}
    fixed |= {f"{group}._target_": values[group]["_target_"] for group in ("task", "optimizer")}
    shown = {name for name, field in type(reader).model_fields.items() if field.repr}  # as in the cache's key
    return fixed | {f"data.{key}": value for key, value in reader.model_dump(mode="json", include=shown).items()}


def settings_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A key that only one side has belongs to another choice, which its `_target_` shows, or to a later release."""
    changed = [key for key in before if key in now and before[key] != now[key]]
    return [f"{key.removesuffix('._target_')} was {before[key]}, and is now {now[key]}" for key in changed]


def item_records(splits: Splits) -> Iterator[dict[str, Any]]:
    """The lines of `items.jsonl`."""
    for split, catalog in splits.catalogs.items():
        for item, label in enumerate(catalog.labels.tolist()):
            yield {
                "split": split,
                "path": catalog.path(item),
                "label": None if label == NO_LABEL else splits.classes[label],
                "first": int(catalog.firsts[item]),
                "length": int(catalog.lengths[item]),
                "fingerprint": catalog.stored(item).fingerprint,
            }


def items_difference(run: Path, splits: Splits) -> str | None:
    """The first way in which the dataset differs from the one that the run used."""
    before, now = list(read_json_lines(run / "items.jsonl")), list(item_records(splits))
    paths_before, paths_now = ({item["path"] for item in items} for items in (before, now))
    if gone := paths_before - paths_now:
        return f"{min(gone)} is missing or unusable now ({len(gone)} such files)"
    if new := paths_now - paths_before:
        return f"{min(new)} is new ({len(new)} such files)"
    nothing: dict[str, Any] = {}
    for old, item in zip_longest(before, now, fillvalue=nothing):
        if old != item:
            if old.get("path") != item.get("path") or old["split"] != item["split"]:
                return f"{(old or item)['path']} has another place in the splits"
            what = "contents" if old["fingerprint"] != item["fingerprint"] else "label, start or end"
            return f"the {what} of {old['path']} changed"
    return None
