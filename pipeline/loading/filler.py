"""Fills a draft's rows, with one read for each item. A cache of finished clips has a subclass of its own."""

import sys
from collections.abc import Iterable

import numpy as np

from pipeline.loading.draft import Draft, Share
from pipeline.loading.pieces import InPieces, Pieces
from pipeline.loading.reads import Reading, Reads
from pipeline.records import Frames
from pipeline.seeding import Ints

MOST_HELD = 2**29  # bytes of frames at full size, in one worker


class Filler:
    def __init__(self, share: Share, reads: Reads) -> None:
        self.share = share
        self.reads = reads
        self.catalog = share.context.catalog

    def groups(self, draft: Draft) -> Iterable[Ints]:
        """The rows that each read serves. It is called once for each step, before any `fill`."""
        return np.arange(len(draft.items))[:, None] if self.catalog.reader.by_clip else draft.rows_by_item()

    def fill(self, draft: Draft, rows: Ints, reading: Reading) -> None:
        """Fills these rows, which are of one item. Raises `BadFile` if a frame of any is damaged."""
        item = int(draft.items[rows[0]])
        wanted, picks = draft.gather(rows)
        room = self.room(item)
        if len(wanted) <= room:
            draft.fill(rows, self.reads.read(item, wanted, reading), picks)
        elif len(rows) > 1 and len(np.unique(picks[0])) <= room:
            for half in np.array_split(rows, 2):
                Filler.fill(self, draft, half, reading)
        else:
            pieces = Pieces(lambda numbers: self.reads.read(item, numbers, reading), wanted, max(room // 2, 1))
            data = InPieces(pieces, np.arange(len(wanted)), self.catalog.layout(item).shape)
            draft.fill(rows, Frames(data, wanted, pieces.counts), picks)

    def room(self, item: int) -> int:
        """How many of the item's frames may be held at once. Only those that are to be resized can come in pieces."""
        if not self.share.context.collate.makes_pictures or self.catalog.reader.by_clip:
            return sys.maxsize
        return max(MOST_HELD // self.catalog.layout(item).itemsize, 1)
