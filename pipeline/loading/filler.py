"""Fills a draft's rows, with one read for each item and stream. `cache=ahead` subclasses the filler."""

import sys
from collections.abc import Iterable

import numpy as np

from pipeline.errors import BadFile
from pipeline.loading.draft import Draft, RankShard
from pipeline.loading.pieces import InPieces, Pieces
from pipeline.loading.reads import ReadCallback, Reads
from pipeline.records import MAIN, Frames
from pipeline.seeding import Ints

MOST_HELD = 2**29  # bytes of frames at full size, in one worker


class Filler:
    def __init__(self, share: RankShard, reads: Reads) -> None:
        self.share = share
        self.reads = reads
        self.catalog = share.context.catalog

    def for_thread(self) -> "Filler":
        """Returns the filler for one of several threads. It shares with this one what forked workers would share."""
        return self

    def groups(self, draft: Draft) -> Iterable[Ints]:
        """Returns the groups of rows that share one read. It is called once for each step, before any `fill`."""
        return np.arange(len(draft.items))[:, None] if self.catalog.reader.by_clip else draft.rows_by_item()

    def fill(self, draft: Draft, rows: Ints, reading: ReadCallback) -> None:
        """Fills these rows, which all belong to one item. Raises `BadFile` if any of their frames is damaged."""
        for stream in draft.needs.streams:
            self._fill_stream(draft, rows, stream, reading)

    def _fill_stream(self, draft: Draft, rows: Ints, stream: str, reading: ReadCallback) -> None:
        item = int(draft.items[rows[0]])
        wanted, picks = draft.gather(rows, stream)
        room = self.room(item, stream)
        if len(wanted) <= room:
            draft.fill(rows, stream, self.read(item, stream, wanted, reading), picks)
        elif len(rows) > 1 and len(np.unique(picks[0])) <= room:
            for half in np.array_split(rows, 2):
                self._fill_stream(draft, half, stream, reading)
        else:
            pieces = Pieces(lambda numbers: self.read(item, stream, numbers, reading), wanted, max(room // 2, 1))
            data = InPieces(pieces, np.arange(len(wanted)), self.catalog.stream(stream).layout(item).shape)
            draft.fill(rows, stream, Frames(data, wanted, pieces.counts), picks)

    def read(self, item: int, stream: str, frames: Ints, reading: ReadCallback) -> Frames:
        if stream == MAIN:
            return self.reads.read(item, frames, reading)
        files = self.catalog.stream(stream)
        try:
            return Reads(files, self.reads.cache, self.reads.stopping).read(item, frames, reading)
        except BadFile as error:
            raise BadFile(error.path, f'its stream "{stream}", {files.path(item)}: {error.reason}') from None

    def room(self, item: int, stream: str = MAIN) -> int:
        """Returns how many of the item's frames may be in memory at once.

        There is a limit only for frames that will be resized, because no others can be read in pieces.
        """
        files = self.catalog.stream(stream)
        holds_pictures = stream == MAIN or self.catalog.streams[stream].holds == "pictures"
        if not (holds_pictures and self.share.context.collate.makes_pictures) or files.reader.by_clip:
            return sys.maxsize
        return max(MOST_HELD // files.layout(item).itemsize, 1)
