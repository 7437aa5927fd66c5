"""Keeps what a model is trained on out of what it is scored on.

The first functions find the items that come from one source, which a split must keep together. The others check the
final splits, whether those are the data's own or automatic.
"""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pipeline.catalog.copies.listed import NearCopies
from pipeline.catalog.diagnostics import doubt
from pipeline.catalog.items import Item
from pipeline.catalog.known import Footage, span_of
from pipeline.catalog.reading import known, reading, stop_unless_begun
from pipeline.common.files import printable
from pipeline.errors import Diagnostic, UserError
from pipeline.records import Entry

LEFT_OUT = "left out"  # stands in for the split of an item that is in none
# If two splits share frames, the key loses its items, and the splits in the value keep theirs.
YIELDS_TO = {"train": ("val", "test"), "val": ("test",), "test": ()}
TO_ALLOW = "To accept scores that are too good, add data.allow_leaks=true."
SAMPLED_FILES = 50_000  # this many items show the names' pattern as well as all would
# How people name the parts of a recording: v_Jump_g01_c02.avi, and interview part 3.mp4.
PARTS = [
    r"(.*)_c\d+(?:\.\w+)*$",
    r"(?i)(?<![^/])([^/]+?)[-_. ]*(?:part|clip|seg|segment|chunk|scene|shot|cut)[-_ ]?\d+(?:\.\w+)*$",
]
NUMBERED = r"(.*)[-_ ]\d+(?:\.\w+)*$"  # cam4_012.mp4, but also cat_12.mp4, which only counts within its class


def grouped_by_pattern(entries: list[Entry], pattern: str) -> list[Entry]:
    """Groups entries by what the pattern captures. One whose path does not match keeps the group that it has."""
    matches = list(map(re.compile(pattern).search, (entry.path for entry in entries)))
    others = [entry.path for entry, match in zip(entries, matches) if not match or not match[1]]
    if len(others) == len(entries):
        raise UserError(f"data.group_pattern={pattern} captures nothing in any path, such as {printable(others[0])}.")
    if missed := [entry.path for entry, match in zip(entries, matches) if not match and entry.group is None]:
        stop_unless_begun(
            f"data.group_pattern does not match {len(missed):,} paths, such as {printable(missed[0])}, so their groups "
            "could be split. Correct it or, if they belong to no group, add |$ to its end."
        )
    return [entry._replace(group=match[1]) if match and match[1] else entry for entry, match in zip(entries, matches)]


def numbered_parts(
    entries: Sequence[Entry], strata: Sequence[str | None], *, across_folders: bool = False
) -> list[str | None]:
    """Returns the recording that each entry's name makes it a part of, or None. Stated groups are left alone.

    `across_folders` is for the data's own splits, which often have separate folders. It ignores folders, and names
    that merely end in a number, which are too weak a sign to overrule those splits.
    """
    names = [None if entry.group is not None else entry.recording or entry.path for entry in entries]
    if across_folders:
        names = [name and posixpath.basename(name) for name in names]
    # Without labels, the folder stands for the class. The names in it may be classes, so that needs more recordings.
    classes = [stratum or posixpath.dirname(name or "") for stratum, name in zip(strata, names)]
    least = 2 if any(strata) else 3
    for pattern in PARTS if across_folders else [*PARTS, NUMBERED]:
        if not _classes_with_parts(_sources(pattern, names[:SAMPLED_FILES]), names, classes, least):
            continue
        sources = _sources(pattern, names)
        if pattern != NUMBERED:
            return sources
        with_parts = _classes_with_parts(sources, names, classes, least)
        return [source if own_class in with_parts else None for source, own_class in zip(sources, classes)]
    return [None] * len(entries)


def _sources(pattern: str, names: Sequence[str | None]) -> list[str | None]:
    search = re.compile(pattern).search
    return [match[1] if name and (match := search(name)) else None for name in names]


def _classes_with_parts(
    sources: Sequence[str | None], names: Sequence[str | None], classes: Sequence[str], least: int
) -> set[str]:
    """Returns the classes in which at least `least` recordings have a part with the same ending, such as _c01.

    The numbers of parts start again in each recording, so real parts share their endings.
    """
    files = {(source, name, own_class) for source, name, own_class in zip(sources, names, classes) if source and name}
    sizes = Counter(source for source, _, _ in files)
    endings = Counter((own_class, name.rpartition(source)[2]) for source, name, own_class in files if sizes[source] > 1)
    return {own_class for (own_class, _), count in endings.items() if count >= least}


def with_copies_joined(
    items: Sequence[Item], groups: Sequence[str], near: NearCopies, *, exact: bool = True
) -> list[str]:
    """Joins the groups that hold near copies.

    If `exact`, it also joins those whose items share frames, or are cut from identical files and state no group.
    """
    joined_to: dict[str, str] = {}

    def final(group: str) -> str:
        while group in joined_to:
            group = joined_to[group]
        return group

    def join(one: int, other: int) -> None:
        first, last = sorted([final(groups[one]), final(groups[other])])
        if first != last:
            joined_to[last] = first

    by_file = defaultdict(list)
    for number, item in enumerate(items):
        by_file[item.stored.fingerprint].append(number)
    first_of: dict[int, int] = {}
    for number, span in enumerate(map(span_of, items) if near.numbers else ()):
        if (group := near.group(span.fingerprint, span.origin)) is not None:
            join(number, first_of.setdefault(group, number))
    for numbers in by_file.values() if exact else ():
        if len({groups[number] for number in numbers}) == 1:
            continue
        spans = {number: span_of(items[number]) for number in numbers}
        furthest, *later = sorted(numbers, key=spans.__getitem__)
        for number in later:
            if spans[number].first < spans[furthest].stop:
                join(number, furthest)
            furthest = number if spans[number].stop > spans[furthest].stop else furthest
        ungrouped = [number for number in numbers if items[number].entry.group is None]
        for number in ungrouped:
            if spans[number].path != spans[ungrouped[0]].path:
                join(number, ungrouped[0])
    return list(map(final, groups))


def without_copies(
    items: Sequence[Item], sides: list[str], of_others: Mapping[str, Footage], near: NearCopies
) -> tuple[list[str], list[Diagnostic]]:
    """Leaves out training items that share frames with validation or test, and validation items that do with test."""
    sides = list(sides)
    diagnostics = []
    held_out = {
        split: Footage(
            [*of_others.get(split, ()), *(span_of(item) for item, side in zip(items, sides) if side == split)], near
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
                diagnostics.append(doubt(text))
                continue
            for number, path, reason in copies:
                sides[number] = LEFT_OUT
                reading().leave_out(path, printable(f"it {reason}"))
            if split not in sides:
                diagnostics.append(doubt(f"{text} That leaves no {split} item. Mend the splits. {TO_ALLOW}"))
            else:
                diagnostics.append(Diagnostic(f"{text} They are left out, and excluded.jsonl names them."))
    in_training = (span_of(item) for item, side in zip(items, sides) if side == "train")
    if shared := {span.path for span in in_training if any(other.has_file(span) for other in held_out.values())}:
        text = f"{len(shared):,} files have stretches in training and in another split, such as {min(shared)}."
        diagnostics.append(Diagnostic(printable(text), logging.INFO))
    return sides, diagnostics


def with_groups_of_others(
    items: Sequence[Item], sides: list[str], held_groups: Mapping[str, str], *, can_move: bool
) -> tuple[list[str], list[Diagnostic]]:
    """Keeps a dataset of a mix from training on a group that another dataset holds out.

    With an automatic split, items of a validation group move to validation. Any other case gives an error.
    """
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
    return sides, [Diagnostic(text, logging.INFO)] if moved else []


def about_groups(entries: Sequence[Entry], fix: str) -> list[Diagnostic]:
    """Returns an error if the data's own splits put a stated group in training and in another split."""
    shared = _on_both_sides(entries, [entry.group for entry in entries])
    if not shared:
        return []
    group = min(shared)
    text = f'{len(shared):,} groups lie in training and in another split, such as "{group}": {shared[group]}.'
    return [doubt(printable(f"{text}\nPut each group into one split. {fix} {TO_ALLOW}"))]


def about_parts(entries: Sequence[Entry], strata: Sequence[str | None]) -> list[Diagnostic]:
    """Returns an error if the names show that the data's own splits separate the parts of a recording."""
    shared = _on_both_sides(entries, numbered_parts(entries, strata, across_folders=True))
    if not shared:
        return []
    text = f"{len(shared):,} recordings seem to have parts in training and in another split: {shared[min(shared)]}."
    fix = "Put each into one split. If these are separate recordings, add data.group_parts=false."
    return [doubt(printable(f"{text}\n{fix}"))]


def _on_both_sides(entries: Sequence[Entry], groups: Sequence[str | None]) -> dict[str, str]:
    """Returns each group that is in training and in another split, with an example for the message."""
    trained = {group: entry.path for entry, group in zip(entries, groups) if entry.split in (None, "train")}
    return {
        group: f"{trained[group]} is in train, and {entry.path} in {entry.split}"
        for entry, group in zip(entries, groups)
        if group is not None and entry.split in ("val", "test") and group in trained
    }
