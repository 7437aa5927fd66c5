"""A source's second stage: opening the entries' files, and then those of their further streams."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from pydantic import NonNegativeFloat, NonNegativeInt

from pipeline.catalog.indexes import Verdict, index_files
from pipeline.catalog.items import Item
from pipeline.catalog.reading import reading
from pipeline.catalog.sources.stages.listing import Lister
from pipeline.catalog.streams.columns import Locate, UnderRoot, column_track, kind_of
from pipeline.catalog.streams.numbers import NumberReader
from pipeline.catalog.streams.placing import Excluded, place_streams
from pipeline.common.files import home
from pipeline.errors import UserError
from pipeline.records import Reader, StreamKind
from pipeline.settings import UserPath
from pipeline.storage.base import AnyPath
from pipeline.video.reader import VideoReader


class Indexer(Lister):
    index_dir: UserPath | None = None  # where indexes are kept; null means under `$CLIPLINE_HOME`
    index_workers: NonNegativeInt | None = None  # how many processes index files; null means one for each core
    # The seconds allowed for indexing one file, for each member in the listing of an archive, and for one request with
    # its retries, so that a server that only trickles bytes cannot hang a run. 0 is no limit.
    timeout: NonNegativeFloat = 600

    def index_folder(self) -> Path:
        return self.index_dir or home() / "indexes"

    def verdicts(self, root: AnyPath, paths: Sequence[str]) -> dict[str, Verdict]:
        """Each file's index, or why it is unusable."""
        return self.index_with(root, self.reader_of(root), paths)

    def index_with(self, root: AnyPath, reader: Reader, paths: Sequence[str]) -> dict[str, Verdict]:
        return index_files(root, paths, reader, self.index_folder(), workers=self.index_workers, timeout=self.timeout)

    def reader_of(self, root: AnyPath) -> Reader:
        """The reader, for a dataset whose own files say which one it needs."""
        return self.reader()

    def camera_reader(self) -> Reader:
        """The reader of the videos in `streams`."""
        return VideoReader()

    def with_tracks(
        self, root: AnyPath, items: list[Item], names: Collection[str], locate: Locate
    ) -> tuple[list[Item], dict[str, StreamKind]]:
        """Gives each entry a track for each of these streams, and says how those are read."""
        offsets = self.offsets or {}
        clocks = self.clocks or {}
        for key, named in {"offsets": offsets.keys(), "clocks": clocks.keys()}.items():
            if unknown := named - {*self.streams, *self.stream_readers}:
                raise UserError(f'data.{key}: there is no stream "{min(unknown)}". Name it in data.streams.')
        kinds = {}
        for name in names:
            tracks = [column_track(item.entry, name, offsets.get(name, 0.0), locate) for item in items]
            if name not in self.streams:
                rules = self.stream_readers[name].stream_rules()
                tracks = [own._replace(path=rules.default_path(root, own.path)) for own in tracks]
            entries = [item.entry._replace(tracks={**item.entry.tracks, name: own}) for item, own in zip(items, tracks)]
            items = [item._replace(entry=entry) for item, entry in zip(items, entries)]
            if name in self.stream_readers:
                kinds[name] = StreamKind(self.stream_readers[name])
            else:
                log = NumberReader(encoding=self.encoding, clock=clocks.get(name), frames_from=self.frames_from)
                kinds[name] = kind_of(name, tracks, self.camera_reader(), log)
            for track in tracks:
                if outside := re.match(r"(\.\./)+[^/]+", track.path):  # as DAVIS's masks lie
                    reading().opened.add(root / outside[0])
        return items, kinds

    def with_streams(
        self, root: AnyPath, items: list[Item], only: Collection[str] | None = None, locate: Locate | None = None
    ) -> tuple[list[Item], Excluded]:
        """Opens the items' further streams: those that fields ask for, and all the others or `only` some."""
        if not items:
            return [], []
        names = [*(name for name in self.streams if only is None or name in only), *self.stream_readers]
        items, kinds = self.with_tracks(root, items, dict.fromkeys(names), locate or UnderRoot(root))
        return place_streams(items, kinds, partial(self.index_with, root))
