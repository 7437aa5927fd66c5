"""`pipeline.load`: a run's trained model, for Python and notebooks."""

import os
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.app.predicting.files import NewFiles, predictions
from pipeline.app.trained import Trained, for_new_files
from pipeline.catalog.items import Item, Placed, make_catalog
from pipeline.records import Catalog, Entry, FileIndex, Frames, Reader, StoredIndex, StreamKind
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.training.world import World

Name = str | os.PathLike[str]
BLOCKS = 8  # along each axis of a made-up frame


class LoadedModel:
    """What `pipeline.load` returns."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self.classes: list[str] = trained.classes  # in the order of the network's outputs
        builder = trained.builder(stand_in(trained), views=1, crops=1, world=World())
        # An `nn.Module` in evaluation mode. It takes uint8 `[B, T, 3, H, W]`, any `lengths`, and other fields by name.
        self.network = trained.network = trained.runner(builder, World()).network.eval()

    def predict(
        self,
        paths: Name | Iterable[Name] = (),
        *,
        table: Name | None = None,
        views: int = 4,
        crops: int = 3,
        ask: str | None = None,
    ) -> list[dict[str, Any]]:
        """A record for each file, each file in a folder or each row of the table, with "path" and "prediction".

        `ask` is the question, for a run that answers questions. A run on boxes takes a folder of videos and a table of
        boxes, and gives a record for each second of the table.
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given and not table:
            return []
        table = Path(table).expanduser() if table else None
        if name := self._trained.job.task.own_records:
            module = import_module(name)
            return module.records(self._trained, [Path(each).expanduser() for each in given], table)
        files = NewFiles(self._trained, given, table, ask)
        records = list(predictions(self._trained, files, views, crops))
        files.raise_failures()
        return records


def load(
    run: Name, checkpoint: str | None = None, *, device: str | None = None, batch_size: int | None = None
) -> LoadedModel:
    """A run's trained model. `checkpoint` is "best", "last" or a file, and by default the best if there is one.

    `device` is "cpu" or "cuda", by default a GPU if there is one. `batch_size` is by default the run's.
    """
    given = {"device": device, "batch_size": batch_size}
    overrides = [f"{key}={value}" for key, value in given.items() if value is not None]
    return LoadedModel(for_new_files(Path(run).expanduser(), checkpoint, overrides))


class _Blocks(Reader):
    """Makes up frames of random blocks, with no file behind them."""

    frame: np.dtype

    def untouched(self, path: AnyPath, stamp: str) -> bool:
        return True

    def layout(self, index: FileIndex) -> np.dtype:
        return self.frame

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        # Noise would be plain grey once it is resized. Three pictures take turns, because a frame may be large.
        blocks = np.random.default_rng(0).integers(0, 256, (3, *[BLOCKS] * self.frame.ndim)).astype(self.frame.base)
        blocks = blocks / 256 if blocks.dtype.kind == "f" else blocks  # no louder than a sound can be
        spread = np.ix_(*(np.arange(size) * BLOCKS // size for size in self.frame.shape))
        pictures = [each[spread] for each in blocks]
        return Frames([pictures[number % len(pictures)] for number in frames], frames)


def _reader(described: dict[str, Any]) -> Reader:
    return _Blocks(frame=np.lib.format.descr_to_dtype(described["layout"])["frame"])


def stand_in(trained: Trained, index: FileIndex | None = None) -> Catalog:
    """One item like the run's, with no file behind it. That is all it takes to build the network, or to export it."""
    example = trained.run.read_record().get("example")
    if not example and not trained.job.collate.makes_pictures:  # the first release did not record one
        return trained.job.source(training=False).load(["all"], classes=trained.classes)["all"]
    example = example or {"layout": [["frame", "|u1", [64, 64, 3]]], "length": 1, "rate": 25}
    index = index or FileIndex(example["length"], rate=example["rate"])
    item = Item(Entry("example"), StoredIndex("", "", index), 0, index.length)
    streams = {
        name: Placed(StreamKind(_reader(stream), stream["holds"]), item, offset=0, in_step=True)
        for name, stream in example.get("streams", {}).items()
    }
    catalog = make_catalog(Path("/"), _reader(example), trained.classes, [item._replace(streams=streams)])
    return trained.with_example_columns(replace(catalog, main_name=example.get("main_name")))
