"""Which items come from one source, so that a split must keep them together."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.catalog.items import Item
from pipeline.catalog.known.footage import span_of
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.records import Entry

log = logging.getLogger(__name__)
LOOKED_AT = 50_000  # items, which show the names' pattern as well as all would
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
    if others:
        log.warning(f"data.group_pattern captures nothing in {len(others):,} paths, such as {printable(others[0])}.")
    return [entry._replace(group=match[1]) if match and match[1] else entry for entry, match in zip(entries, matches)]


def numbered_parts(
    entries: Sequence[Entry], strata: Sequence[str | None], *, across_folders: bool = False
) -> list[str | None]:
    """Returns the recording that each entry's name makes it a part of, or None. Stated groups are left alone.

    Given splits often have folders of their own, and a plain number says too little to overrule them.
    """
    names = [None if entry.group is not None else entry.recording or entry.path for entry in entries]
    if across_folders:
        names = [name and posixpath.basename(name) for name in names]
    # Without labels, a folder stands for the class, and in it the names may be the classes: that takes more recordings.
    classes = [stratum or posixpath.dirname(name or "") for stratum, name in zip(strata, names)]
    least = 2 if any(strata) else 3
    for pattern in PARTS if across_folders else [*PARTS, NUMBERED]:
        if not _classes_with_parts(_sources(pattern, names[:LOOKED_AT]), names, classes, least):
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
    """Parts are numbered afresh in each recording, so several recordings of one class share an ending."""
    files = {(source, name, own_class) for source, name, own_class in zip(sources, names, classes) if source and name}
    sizes = Counter(source for source, _, _ in files)
    endings = Counter((own_class, name.rpartition(source)[2]) for source, name, own_class in files if sizes[source] > 1)
    return {own_class for (own_class, _), count in endings.items() if count >= least}


def with_copies_joined(items: Sequence[Item], groups: Sequence[str]) -> list[str]:
    """Joins the groups whose items share frames, or are cut from identical files and state no group."""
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
    for numbers in by_file.values():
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
