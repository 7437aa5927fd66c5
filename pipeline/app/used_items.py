"""The record of the items that a run used, and how the dataset has come to differ from it."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pipeline.catalog import Splits
from pipeline.files import read_json_lines
from pipeline.records import NO_LABEL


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
