"""Which items come from one source, so that a split must keep them together, and the signs that it has not."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.catalog.items import Item
from pipeline.catalog.remarks import Remark
from pipeline.catalog.splitting import group_of
from pipeline.common.files import printable
from pipeline.errors import UserError
from pipeline.records import Entry

log = logging.getLogger(__name__)
LOOKED_AT = 50_000  # items, which show the names' pattern as well as all would
# How people name the parts of a recording: v_Jump_g01_c02.avi, interview part 3.mp4 and cam4_012.mp4.
PARTS = [
    r"(.*)_c\d+",
    r"(?i)([^/]+?)[-_. ]*(?:part|clip|seg|segment|chunk|scene|shot|cut)[-_ ]?\d+(?:\.\w+)*$",
    r"(.*)[-_ ]\d+(?:\.\w+)*$",
]


def grouped_by_pattern(entries: list[Entry], pattern: str) -> list[Entry]:
    """Groups entries by what the pattern captures. One whose path does not match keeps the group that it has."""
    matches = list(map(re.compile(pattern).search, (entry.path for entry in entries)))
    others = [entry.path for entry, match in zip(entries, matches) if not match or not match[1]]
    if len(others) == len(entries):
        raise UserError(f"data.group_pattern={pattern} captures nothing in any path, such as {printable(others[0])}.")
    if others:
        log.warning(f"data.group_pattern captures nothing in {len(others):,} paths, such as {printable(others[0])}.")
    return [entry._replace(group=match[1]) if match and match[1] else entry for entry, match in zip(entries, matches)]


def with_copies_together(items: Sequence[Item]) -> list[Item]:
    """Joins the groups that hold identical files."""
    joined_to: dict[str, str] = {}

    def final(group: str) -> str:
        while group in joined_to:
            group = joined_to[group]
        return group

    first_with: dict[str, str] = {}
    for item in items:
        own = final(group_of(item.entry))
        other = final(first_with.setdefault(item.stored.fingerprint, own))
        if own != other:
            joined_to[max(own, other)] = min(own, other)
    return [item._replace(entry=item.entry._replace(group=final(group_of(item.entry)))) for item in items]


def about_leaks(items: Sequence[Item], are_held_out: Sequence[bool]) -> list[Remark]:
    """Warns of signs that a made-up split leaks. Names are only looked at where the user has given no groups."""
    found = [("are identical to", "data.group_copies=true", _copies(items, are_held_out))]
    if all(item.entry.group is None for item in items):
        sides = {item.entry.path: is_held_out for item, is_held_out in zip(items[:LOOKED_AT], are_held_out)}
        labels = {item.entry.path: item.entry.label for item in items[:LOOKED_AT]}
        for pattern in PARTS:
            if pairs := _parts(pattern, sides, labels):
                fix = f"data.group_pattern='\"{pattern}\"'"
                found.append(("seem to be cut from the same recording as", fix, pairs))
                break
    return [
        Remark(
            logging.WARNING,
            f"{len(pairs):,} validation files {how} a training file, such as {printable(pairs[0][0])} and "
            f"{printable(pairs[0][1])}, so the scores will be too good. To keep them on one side, add: {fix}",
        )
        for how, fix, pairs in found
        if pairs
    ]


def _copies(items: Sequence[Item], are_held_out: Sequence[bool]) -> list[tuple[str, str]]:
    trained = {item.stored.fingerprint: item.entry.path for item, held in zip(items, are_held_out) if not held}
    held_out = {item.entry.path: item.stored.fingerprint for item, held in zip(items, are_held_out) if held}
    return [(path, trained[mark]) for path, mark in held_out.items() if trained.get(mark, path) != path]


def _parts(pattern: str, sides: dict[str, bool], labels: dict[str, str | None]) -> list[tuple[str, str]]:
    """Pairs validation files with a training file of their source. cat_1 and cat_2 only count by their class."""
    sources = defaultdict(list)
    for path, match in zip(sides, map(re.compile(pattern).search, sides)):
        if match:
            sources[match[1]].append(path)
    several = {source: paths for source, paths in sources.items() if len(paths) > 1}
    # Parts are numbered afresh in each source, so two sources of one class share an ending.
    # Without labels, a folder stands for the class, and in it the names may be the classes: that takes more sources.
    endings = Counter(
        (labels[path] or posixpath.dirname(path), path.rpartition(source)[2])
        for source, paths in several.items()
        for path in paths
    )
    if max(endings.values(), default=0) < (2 if any(labels.values()) else 3):
        return []
    pairs = []
    for paths in several.values():
        if trained := next((path for path in paths if not sides[path]), None):
            pairs += [(path, trained) for path in paths if sides[path]]
    return pairs
