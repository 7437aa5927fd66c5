"""The one check of the final splits, whether the data gave them or they were made up."""

import logging
from collections.abc import Mapping, Sequence

from pipeline.catalog.items import Item
from pipeline.catalog.known.footage import Footage, span_of
from pipeline.catalog.leaks.groups import numbered_parts
from pipeline.catalog.reading import known, reading
from pipeline.catalog.remarks import Remark, doubt
from pipeline.common.files import printable
from pipeline.records import Entry

LEFT_OUT = "left out"  # in place of an item's split
YIELDS_TO = {"train": ("val", "test"), "val": ("test",), "test": ()}  # where two splits have the same frames
TO_ALLOW = "To accept scores that are too good, add data.allow_leaks=true."


def without_copies(
    items: Sequence[Item], sides: list[str], of_others: Mapping[str, Footage]
) -> tuple[list[str], list[Remark]]:
    """Leaves out the training items that share frames with validation or test items, and validation's with a test's."""
    sides = list(sides)
    remarks = []
    held_out = {
        split: Footage(
            [*of_others.get(split, ()), *(span_of(item) for item, side in zip(items, sides) if side == split)]
        )
        for split in ("val", "test")
    }
    for split, others in YIELDS_TO.items():
        for other in (other for other in others if held_out[other]):
            copies = []
            for number, item in enumerate(items):
                if sides[number] == split and (original := held_out[other].overlapping(span_of(item))):
                    copies.append((number, item.entry.path, f"has frames of the {other} item {original.path}"))
            if not copies:
                continue
            example = printable(" ".join(copies[0][1:]))
            text = f"{len(copies):,} {split} items are copies of {other} items, or overlap them: {example}."
            if known().as_begun:
                remarks.append(doubt(text))
                continue
            for number, path, reason in copies:
                sides[number] = LEFT_OUT
                reading().leave_out(path, printable(f"it {reason}"))
            if split not in sides:
                remarks.append(doubt(f"{text} That leaves no {split} item. Mend the splits. {TO_ALLOW}"))
            else:
                remarks.append(Remark(logging.WARNING, f"{text} They are left out, and excluded.jsonl names them."))
    in_training = (span_of(item) for item, side in zip(items, sides) if side == "train")
    if shared := {span.path for span in in_training if any(other.has_file(span) for other in held_out.values())}:
        text = f"{len(shared):,} files have stretches in training and in another split, such as {min(shared)}."
        remarks.append(Remark(logging.INFO, printable(text)))
    return sides, remarks


def with_groups_of_others(
    items: Sequence[Item], sides: list[str], held_groups: Mapping[str, str], *, can_move: bool
) -> tuple[list[str], list[Remark]]:
    """In a mix, no dataset trains on a group that another holds out. A made-up validation split takes such items in."""
    sides = list(sides)
    moved = 0
    for number, item in enumerate(items):
        group = item.entry.group
        if sides[number] != "train" or group is None or group not in held_groups:
            continue
        if held_groups[group] == "test" or not can_move:
            text = f'The group "{group}" has {item.entry.path} in train, and another dataset holds it out.'
            fix = "Put it into one split, or give groups that are not the same different names."
            return sides, [doubt(printable(f"{text} {fix} {TO_ALLOW}"))]
        sides[number] = "val"
        moved += 1
    text = f"{moved:,} more items go to validation, because another dataset validates on their group."
    return sides, [Remark(logging.INFO, text)] if moved else []


def about_groups(entries: Sequence[Entry], fix: str) -> list[Remark]:
    """Stops at a stated group that the data's own splits separate."""
    shared = _on_both_sides(entries, [entry.group for entry in entries])
    if not shared:
        return []
    group = min(shared)
    text = f'{len(shared):,} groups lie in training and in another split, such as "{group}": {shared[group]}.'
    return [doubt(printable(f"{text}\nPut each group into one split. {fix} {TO_ALLOW}"))]


def about_parts(entries: Sequence[Entry], strata: Sequence[str | None]) -> list[Remark]:
    """Stops at names that show the data's own splits to separate the parts of a recording."""
    shared = _on_both_sides(entries, numbered_parts(entries, strata, across_folders=True))
    if not shared:
        return []
    text = f"{len(shared):,} recordings seem to have parts in training and in another split: {shared[min(shared)]}."
    fix = "Put each into one split. If these are separate recordings, add data.group_parts=false."
    return [doubt(printable(f"{text}\n{fix}"))]


def _on_both_sides(entries: Sequence[Entry], groups: Sequence[str | None]) -> dict[str, str]:
    """Returns each such group, with an example in words."""
    trained = {group: entry.path for entry, group in zip(entries, groups) if entry.split in (None, "train")}
    return {
        group: f"{trained[group]} is in train, and {entry.path} in {entry.split}"
        for entry, group in zip(entries, groups)
        if group is not None and entry.split in ("val", "test") and group in trained
    }
