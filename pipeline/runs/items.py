"""The record of the items that a run used, and how the dataset has come to differ from it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.catalog.known.footage import MARKED_FRAME, ORIGIN
from pipeline.catalog.splits import Splits
from pipeline.catalog.splits import item_records as item_records
from pipeline.common import corrections
from pipeline.common.files import read_json_lines
from pipeline.errors import BadFile, Misread, UserError
from pipeline.records import Catalog
from pipeline.runs.folder import Run, read_lines
from pipeline.runs.mapping_log import read_steps
from pipeline.sampling.clips.dense import on_screen
from pipeline.storage.folders import is_same_content, short_fingerprint

OLD_RUN = "Start a new run, or go on with the version that is named in its run.json."
BY_CORRECTION = "by a correction to Clipline"
Items = list[dict[str, Any]]  # lines of items.jsonl


def items_difference(run: Path, splits: Splits) -> str | None:
    """The first way in which the dataset differs from the one that the run used, or the correction that caused it."""
    if _holds(Run(run).items, splits.item_lines()):
        return None
    before = list(read_json_lines(Run(run).items))
    now = list(item_records(splits))
    files_before, files_now = _by_file(before), _by_file(now)
    for item in now:
        _as_recorded(item, files_before.get(item["path"], []))
    known = _known_corrections(run, before)
    of_tables = splits.reading.corrections - known
    if gone := files_before.keys() - files_now.keys():
        path = min(gone)
        names = _why_unusable(files_before[path][0], splits) - known
        state = "unusable" if names else "missing or unusable"
        return _difference(f"{path} is {state} now ({len(gone)} such files)", names or of_tables)
    if new := files_now.keys() - files_before.keys():
        path = min(new)
        names = _why_usable(run, files_now[path][0]) - known
        return _difference(f"{path} is new ({len(new)} such files)", names or of_tables)
    for path, items in files_now.items():
        old_items = files_before[path]
        if old_items[0]["fingerprint"] != items[0]["fingerprint"]:
            return f"the contents of {path} changed"
        names = corrections.OF_TIMES.intersection(items[0].get("corrections", ())) - known
        if names and _spans(old_items) != _spans(items):
            return _difference(f"{path} gives other frames", names)
    nothing: dict[str, Any] = {}
    for old, item in zip_longest(before, now, fillvalue=nothing):
        if old | {"corrections": None} != item | {"corrections": None}:
            if old.get("path") != item.get("path") or old["split"] != item["split"]:
                return _difference(f"{(old or item)['path']} has another place in the splits", of_tables)
            what = "label, start or end"
            streams, old_streams = item.get("streams", {}), old.get("streams", {})
            for name in [*streams, *old_streams]:
                if streams.get(name) != old_streams.get(name):
                    what = f'stream "{name}"'
            if old.get("values") != item.get("values"):
                what = "tags, target or kept columns"
            return _difference(f"the {what} of {old['path']} changed", of_tables)
    return None


def _as_recorded(item: dict[str, Any], old_items: Items) -> None:
    """Takes out of an item's line what earlier releases did not record: its marked frame, and all of a fingerprint."""
    if not old_items:
        return
    old = old_items[0]
    for key in {MARKED_FRAME, ORIGIN} - old.keys():
        item.pop(key, None)
    recorded = [file["fingerprint"] for file in (old, *old.get("streams", {}).values())]
    if recorded == list(map(short_fingerprint, recorded)):
        for file in (item, *item.get("streams", {}).values()):
            file["fingerprint"] = short_fingerprint(file["fingerprint"])


def _holds(path: Path, content: Iterable[bytes]) -> bool:
    with open(path, "rb") as file:
        return all(file.read(len(part)) == part for part in content) and not file.read(1)


def corrections_since(run: Path, splits: Splits) -> str | None:
    """Describes the corrections that change the run's clips. Ask before a resume writes `items.jsonl` anew."""
    if not Run(run).items.exists() or corrections.WORDS.keys() <= set(Run(run).read_record().get("corrections", ())):
        return None
    return describe_corrections(run, splits, _known_corrections(run, list(read_json_lines(Run(run).items))))


def describe_corrections(run: Path, splits: Splits, known: Collection[str] = ()) -> str | None:
    """Describes the corrections, other than those `known`, that matter with this run's settings."""
    fixed = Run(run).read_record()["fixed"]
    paths = defaultdict(set)
    used = {item["path"] for item in read_json_lines(Run(run).items)}
    for catalog in splits.catalogs.values():
        for item in range(len(catalog)):
            for name in catalog.stored(item).index.corrections:
                if name not in known and catalog.path(item) in used and _changes_clips(name, catalog, item, fixed):
                    paths[name].add(catalog.path(item))
    found = [f"{corrections.WORDS[name]} ({min(each)}, of {len(each)} such files)" for name, each in paths.items()]
    if corrections.KEPT_VALUES in splits.reading.corrections and corrections.KEPT_VALUES not in known:
        found.append(corrections.WORDS[corrections.KEPT_VALUES])
    return f"a correction to Clipline changed its clips: {'; '.join(found)}" if found else None


def mixup_correction(run: Path) -> str | None:
    """Says so if, in a run that mixes clips, an earlier release has mixed any with another of its own item."""
    if corrections.MIXUP in Run(run).read_record().get("corrections", ()):
        return None
    neighbours = (pair for step in read_steps(run) for pair in pairwise(step.clips))
    if any(one["path"] == other["path"] for one, other in neighbours):
        return f"a correction to Clipline changed its training: {corrections.WORDS[corrections.MIXUP]}"
    return None


@contextmanager
def naming_corrections(run: Run | None) -> Iterator[None]:
    """Wraps the loading of a stored run's data, to explain a refusal of what an earlier release took."""
    try:
        yield
    except Misread as error:
        names = set(error.corrections or [corrections.UNCHECKED])
        if not run or names <= set(run.read_record().get("corrections", ())):
            raise
        cause = _difference("If the data is as it was when the run began, it is refused", names)
        raise UserError(f"{error}\n{cause}. {OLD_RUN}") from None


def _by_file(items: Items) -> dict[str, Items]:
    files = defaultdict(list)
    for item in items:
        files[item["path"]].append(item)
    return files


def _spans(items: Items) -> list[tuple[int, int]]:
    return sorted((item["first"], item["length"]) for item in items)


def _difference(what: str, names: set[str]) -> str:
    words = "; ".join(corrections.WORDS[name] for name in sorted(names))
    return f"{what}, {BY_CORRECTION}: {words}" if names else what


def _known_corrections(run: Path, items: Items) -> set[str]:
    """Names the corrections that the run last started with. Of the first release's, one stands for all."""
    recorded = any("corrections" in item for item in items)
    return {*(corrections.OF_FIRST_RELEASE if recorded else ()), *Run(run).read_record().get("corrections", ())}


def _why_unusable(old: dict[str, Any], splits: Splits) -> set[str]:
    """The corrections that leave out a file which the run used."""
    reason = next((reason for entry, reason in splits.excluded if entry.path == old["path"]), None)
    if reason == corrections.IN_ARCHIVE:
        return {corrections.CHECKSUM}
    if reason is None or not splits.catalogs:
        return set()
    catalog = next(iter(splits.catalogs.values()))
    if catalog.parts():  # whose paths are not those of files
        return set()
    try:
        if not is_same_content(old["fingerprint"], catalog.reader.fingerprint(catalog.root / old["path"])):
            return set()
        return corrections.OF_TIMES.intersection(catalog.reader.index(catalog.root / old["path"]).corrections)
    except (BadFile, OSError):
        return {corrections.COLOUR_MATRIX} if reason == corrections.NO_CONVERSION else set()


def _why_usable(run: Path, item: dict[str, Any]) -> set[str]:
    """The corrections that bring in a file which the run lacked, judged by the reason that it gave then."""
    excluded = read_lines(Run(run).excluded)
    reason = next((each["reason"] for each in excluded if each["path"] == item["path"]), None)
    if reason is None:
        possible = {corrections.PASSED_OVER}
    elif reason.startswith("not a video"):
        possible = {corrections.PASSED_OVER, corrections.CUT_OFF}
    elif reason.startswith(("truncated", "cannot be decoded")):
        possible = {corrections.CUT_OFF}
    else:
        possible = corrections.OF_TIMES if reason.startswith("no frame in its segment") else set()
    return possible.intersection(item.get("corrections", ()))


def _changes_clips(name: str, catalog: Catalog, item: int, fixed: dict[str, Any]) -> bool:
    """Whether a correction can change the clips of an item that has the same frame numbers as before."""
    fps = fixed.get("clip.fps")
    if name == corrections.DAMAGE:
        first, stop = catalog.firsts[item], catalog.firsts[item] + catalog.lengths[item]
        return any(begin < stop and first < end for begin, end in catalog.stored(item).index.details["damaged"])
    if name == corrections.UNEVEN and fps:
        times = catalog.times(item)
        rate = catalog.rates[item]
        for wanted in (times + frame / fps for frame in range(1, fixed["clip.frames"])):
            # The first release took the nearest frame, and ran on at the mean rate.
            beyond = np.rint(np.maximum(wanted - times[-1], 0) * rate)
            old = np.searchsorted((times[:-1] + times[1:]) / 2, wanted) + beyond
            new = on_screen(times, rate, wanted)
            if (old != new)[np.minimum(old, new) < len(times)].any():
                return True
    return name in corrections.OF_PIXELS or (name in corrections.OF_RATE and bool(fps))
