"""What an item shows, whatever its file is called and wherever that lies."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pipeline.catalog.items import Item
from pipeline.records import Catalog
from pipeline.storage.folders import short_fingerprint

MARKED_FRAME = "marked_frame"  # the column of items that stand for one frame of their file


class Span(NamedTuple):
    """Some frames of one file."""

    fingerprint: str
    first: int
    stop: int
    path: str  # for messages

    @classmethod
    def of(cls, fingerprint: str, first: int, length: int, marked_frame: int | None, path: str) -> "Span":
        if marked_frame is None:
            return cls(fingerprint, first, first + length, path)
        return cls(fingerprint, marked_frame, marked_frame + 1, path)


def span_of(item: Item) -> Span:
    marked_frame = item.entry.values.get(MARKED_FRAME)
    return Span.of(item.stored.fingerprint, item.first, item.length, marked_frame, item.entry.path)


def spans_in(catalog: Catalog) -> Iterator[Span]:
    for item, (first, length) in enumerate(zip(catalog.firsts.tolist(), catalog.lengths.tolist())):
        yield Span.of(catalog.stored(item).fingerprint, first, length, marked_frame(catalog, item), catalog.path(item))


def marked_frame(catalog: Catalog, item: int) -> int | None:
    column = catalog.columns.get(MARKED_FRAME)
    return None if column is None else int(column[np.array([item])][0])


class Footage:
    """Many spans, among which it quickly finds one that shares a frame with another."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.by_file: dict[str, list[Span]] = defaultdict(list)
        for span in sorted(spans):
            earlier = self.by_file[span.fingerprint]
            if not earlier or span.stop > earlier[-1].stop:  # one that lies within an earlier span adds nothing
                earlier.append(span)

    def __bool__(self) -> bool:
        return bool(self.by_file)

    def __iter__(self) -> Iterator[Span]:
        return (span for spans in self.by_file.values() for span in spans)

    def has_file(self, span: Span) -> bool:
        return span.fingerprint in self.by_file

    def overlapping(self, span: Span) -> Span | None:
        for fingerprint in (span.fingerprint, short_fingerprint(span.fingerprint)):
            spans = self.by_file.get(fingerprint, ())
            # Of the spans that begin before this one ends, the last reaches furthest.
            count = bisect_left(spans, span.stop, key=lambda other: other.first)
            if count and spans[count - 1].stop > span.first:
                return spans[count - 1]
        return None
