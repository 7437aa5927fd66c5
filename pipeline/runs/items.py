"""Compares the present dataset with the items that a run recorded."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pipeline.catalog.splits import Splits, item_records
from pipeline.common.files import read_json_lines
from pipeline.runs.folder import Run
from pipeline.runs.migrations import make_items_comparable

Items = list[dict[str, Any]]  # lines of items.jsonl


def items_difference(run: Path, splits: Splits) -> str | None:
    """Describes the first way in which the dataset differs from the one that the run used."""
    if _file_equals(Run(run).items, splits.item_lines()):
        return None
    before = list(read_json_lines(Run(run).items))
    now = list(item_records(splits))
    make_items_comparable(before, now)
    files_before, files_now = _by_file(before), _by_file(now)
    if gone := files_before.keys() - files_now.keys():
        return f"{min(gone)} is missing or unusable now ({len(gone)} such files)"
    if new := files_now.keys() - files_before.keys():
        return f"{min(new)} is new ({len(new)} such files)"
    for path, items in files_now.items():
        if files_before[path][0]["fingerprint"] != items[0]["fingerprint"]:
            return f"the contents of {path} changed"
    nothing: dict[str, Any] = {}
    for old, item in zip_longest(before, now, fillvalue=nothing):
        if old.get("path") != item.get("path") or old["split"] != item["split"]:
            return f"{(old or item)['path']} has another place in the splits"
        if old != item:
            return f"the {_changed_part(old, item)} of {old['path']} changed"
    return None


def _changed_part(old: dict[str, Any], item: dict[str, Any]) -> str:
    if old.get("values") != item.get("values"):
        return "tags, target or kept columns"
    streams, old_streams = item.get("streams", {}), old.get("streams", {})
    changed = [name for name in [*streams, *old_streams] if streams.get(name) != old_streams.get(name)]
    return f'stream "{changed[0]}"' if changed else "label, start or end"


def _file_equals(path: Path, content: Iterable[bytes]) -> bool:
    with open(path, "rb") as file:
        return all(file.read(len(part)) == part for part in content) and not file.read(1)


def _by_file(items: Items) -> dict[str, Items]:
    files = defaultdict(list)
    for item in items:
        files[item["path"]].append(item)
    return files
