"""What stored runs, and the other datasets of a mix, say about a dataset's items before it is loaded.

Items are recognised by the frames that they show, whatever their files are called and wherever those lie.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xxhash

from pipeline.catalog.copies.listed import NearCopies
from pipeline.catalog.items import Item
from pipeline.records import Catalog, IndexedFile
from pipeline.storage.folders import short_fingerprint

MARKED_FRAME = "marked_frame"  # the column of items that stand for one frame of their file
# Stands for the split of a name that a run before the parent trained on. That run may have had another dataset with the
# same names, so this keeps an item out of an automatic validation split, but proves nothing against one that was given.
EARLIER = "earlier"
ORIGIN = "made_from"  # in the details of an index, and in a line of items.jsonl


class Span(NamedTuple):
    """Some frames of one file."""

    fingerprint: str
    first: int
    stop: int
    path: str  # for messages
    origin: str = ""  # if Clipline made the file, what it was made from

    @classmethod
    def of(cls, file: IndexedFile, first: int, length: int, marked_frame: int | None, path: str) -> "Span":
        first, stop = shown_frames(first, length, marked_frame)
        return cls(file.fingerprint, first, stop, path, file.index.details.get(ORIGIN, ""))

    @classmethod
    def of_group(cls, number: int) -> "Span":
        """Returns a span for a stated group. As a file of one frame, a group can be stored in a `Footage`."""
        return cls(f"group {number:016x}", 0, 1, "")


def shown_frames(first: int, length: int, marked_frame: int | None) -> tuple[int, int]:
    """Returns the first frame that an item stands for, and the one after its last."""
    return (first, first + length) if marked_frame is None else (marked_frame, marked_frame + 1)


def name_of(path: str) -> str:
    """Returns a path without its suffix, which stays the same if the file is saved again in another format."""
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{0,4}$|\.3gp$", "", path)


def group_number(group: str) -> int:
    return xxhash.xxh3_64_intdigest(group.encode(errors="replace"))


def span_of(item: Item) -> Span:
    marked_frame = item.entry.values.get(MARKED_FRAME)
    return Span.of(item.stored, item.first, item.length, marked_frame, item.entry.path)


def spans_in(catalog: Catalog) -> Iterator[Span]:
    for item, (first, length) in enumerate(zip(catalog.firsts.tolist(), catalog.lengths.tolist())):
        yield Span.of(catalog.stored(item), first, length, marked_frame(catalog, item), catalog.path(item))


def marked_frame(catalog: Catalog, item: int) -> int | None:
    column = catalog.columns.get(MARKED_FRAME)
    return None if column is None else int(column[np.array([item])][0])


class Footage:
    """A set of spans, which can quickly find one that shares a frame with a given span."""

    def __init__(self, spans: Iterable[Span] = (), copies: NearCopies | None = None) -> None:
        """With `copies`, a file also shares frames with its near copies, wherever in them its span lies."""
        self.copies = copies or NearCopies()
        self.by_copies: dict[int | None, dict[str, Span]] = defaultdict(dict)
        self.by_file: dict[str, list[Span]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: span[1:3]):
            if (group := self.copies.group(span.fingerprint, span.origin)) is not None:
                self.by_copies[group][span.fingerprint] = span
            for file in filter(None, (span.fingerprint, span.origin)):
                earlier = self.by_file[file]
                if not earlier or span.stop > earlier[-1].stop:  # one that lies within an earlier span adds nothing
                    earlier.append(span)

    def __bool__(self) -> bool:
        return bool(self.by_file)

    def __iter__(self) -> Iterator[Span]:
        return (span for file in sorted(self.by_file) for span in self.by_file[file] if span.fingerprint == file)

    def has_file(self, span: Span) -> bool:
        return span.fingerprint in self.by_file

    def has_group(self, group: str | None) -> bool:
        return group is not None and self.has_file(Span.of_group(group_number(group)))

    def overlapping(self, span: Span) -> Span | None:
        for fingerprint in (span.fingerprint, short_fingerprint(span.fingerprint), span.origin):
            spans = self.by_file.get(fingerprint, ())
            # Of the spans that begin before this one ends, the last reaches furthest.
            count = bisect_left(spans, span.stop, key=lambda other: other.first)
            if count and spans[count - 1].stop > span.first:
                return spans[count - 1]
        near = self.by_copies.get(self.copies.group(span.fingerprint, span.origin), {})
        return next((other for fingerprint, other in near.items() if fingerprint != span.fingerprint), None)


# For each path and first frame, the split of each item that begins there, with the digest of the item's values.
Places = Mapping[tuple[str, int], Sequence[tuple[str, str | None]]]


@dataclass(frozen=True, eq=False)
class Known:
    places: Places = field(default_factory=dict)  # the splits that a run recorded, which replace the automatic split
    classes: Sequence[str] = ()  # the classes of that run
    # Whether the run began under an earlier release's rules. If so, `places` also overrules the data's own splits, and
    # checks that were added later only warn.
    as_begun: bool = False
    trained: Footage = field(default_factory=Footage)  # what the model's weights have learnt from already
    # For `continue_from`: the footage that the parent validated on, and the split of each of its files by `name_of` it.
    validated: Footage = field(default_factory=Footage)
    parent_splits: Mapping[str, str] = field(default_factory=dict)
    only_scores: bool = False  # whether the command only scores, so that items in `trained` are left out
    # For each split, the footage that the other datasets of a mix hold out.
    held_out: Mapping[str, Footage] = field(default_factory=dict)
    held_groups: Mapping[str, str] = field(default_factory=dict)  # the split of each group that those datasets hold out

    def within(self, name: str) -> "Known":
        """Returns a copy for one dataset of a mix, with only its places and without its name in their paths."""
        places = {
            (path.removeprefix(f"{name}/"), first): splits
            for (path, first), splits in self.places.items()
            if path.startswith(f"{name}/")
        }
        parent_splits = {
            path.removeprefix(f"{name}/"): split
            for path, split in self.parent_splits.items()
            if path.startswith(f"{name}/")
        }
        return replace(self, places=places, parent_splits=parent_splits)

    def parent_split(self, span: Span) -> str | None:
        """Returns the split that the parent run gave an item. A file that was mended is known by its name."""
        if self.trained.overlapping(span):
            return "train"
        return "val" if self.validated.overlapping(span) else self.parent_splits.get(name_of(span.path))

    def digest(self) -> str:
        """Returns a digest of all these facts, for the key of a saved catalog."""
        digest = xxhash.xxh3_128(ascii([self.classes, self.as_begun, self.only_scores]).encode())
        parts: list[Iterable[object]] = [
            self.places.items(),
            self.trained,
            self.validated,
            self.parent_splits.items(),
            self.held_groups.items(),
            *self.held_out.values(),
        ]
        for part in parts:
            digest.update(ascii(list(part)).encode())
        return digest.hexdigest()
