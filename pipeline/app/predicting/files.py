"""Files that a run has never seen, given one by one or as the rows of a table."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.app.job import Job
from pipeline.app.predicting.extractor import Extractor
from pipeline.app.predicting.tables import ROOT, Anywhere, entries_of_table, from_root
from pipeline.app.trained import Trained
from pipeline.catalog.diagnostics import announce
from pipeline.catalog.indexes import index_files
from pipeline.catalog.items import Item, make_catalog, usable_items
from pipeline.catalog.kept import kept_column
from pipeline.catalog.sources.base import Source, with_streams
from pipeline.catalog.streams.placing import about_streams
from pipeline.common.files import home, write_array
from pipeline.errors import UserError
from pipeline.records import Catalog, Entry, Reader


class NewFiles:
    """Indexes new files as a catalog without labels. `failures` has the reason for each file that is unusable."""

    def __init__(
        self,
        trained: Trained,
        given: Iterable[str | os.PathLike[str]],
        table: Path | None = None,
        columns: Mapping[str, Any] = {},
    ) -> None:
        self.trained = trained
        self.given = columns  # the values that all files share
        self.failures: dict[str, str] = {}
        self.names: dict[str, str] = {}  # maps each entry's path to the path as the user typed it
        paths = list(map(Path, given))
        data = trained.job.data
        if bool(paths) == bool(table):
            raise UserError("Name either the files to predict, or a table of them with --table.")
        reader, entries = self._entries(data, trained.job.model_columns, paths, table)
        recipe = trained.run.read_record().get("extractor") or data.feature_recipe()
        if recipe is not None and not any(entry.path.lower().endswith(reader.suffixes) for entry in entries):
            items = self._extract_features(recipe, paths, table)
        else:
            items = self._with_streams(trained.job, self._indexed(reader, entries, home() / "indexes"), table)
            self.entries = [item.entry for item in items]
        self.catalog = self._catalog(reader, items)

    def _entries(
        self, data: Source, columns: list[str], paths: Sequence[Path], table: Path | None
    ) -> tuple[Reader, list[Entry]]:
        """Returns a reader and the files' entries. For a mix, it picks the reader whose suffixes match the most files.

        So one call handles one kind of file.
        """
        readers = data.readers()
        columns = [name for name in columns if name not in self.given]
        if columns and not table:
            named = ", ".join(columns)
            raise UserError(
                f"This model also takes {named}. Give a table with the columns path, {named}: --table FILE."
            )
        candidates = []
        for reader in readers:
            if table:
                entries, names = entries_of_table(
                    table, data.typical_member(), reader, columns, self.trained.example_columns
                )
            else:
                names = {from_root(file): str(file) for file in _with_folders_opened(paths, reader)}
                entries = [Entry(path) for path in names]
            self.names |= names
            candidates.append((reader, [entry._replace(values={**entry.values, **self.given}) for entry in entries]))
        return max(candidates, key=lambda pair: sum(entry.path.lower().endswith(pair[0].suffixes) for entry in pair[1]))

    def _indexed(self, reader: Reader, entries: Sequence[Entry], folder: Path) -> list[Item]:
        paths = [entry.path for entry in entries]
        verdicts = index_files(ROOT, paths, reader, folder, workers=None, timeout=self.trained.job.data.timeout)
        items, excluded = usable_items(entries, verdicts, reader)
        self.failures |= {self.names[entry.path]: reason for entry, reason in excluded}
        return items

    def _with_streams(self, job: Job, items: list[Item], table: Path | None) -> list[Item]:
        """Adds the streams that the model takes or that a field reads, and records the items that lack one."""
        data = job.source(training=False).typical_member().model_copy(update={"index_dir": None})
        finder = Anywhere(table or Path(), data, data.readers()[0])
        items, excluded = with_streams(
            data, ROOT, items, job.model.taken_fields, lambda cell, entry: finder.beside(cell)
        )
        announce(about_streams(items))
        self.failures |= {self.names[entry.path]: reason for entry, reason in excluded}
        return items

    def _extract_features(self, recipe: dict[str, Any], paths: Sequence[Path], table: Path | None) -> list[Item]:
        """Returns the new videos' features as items. They are extracted in the same way as the training features."""
        if not recipe:
            raise UserError(
                f"{self.trained.job.data.root} does not say how to make features of new files. "
                "Give the clipline extract command that made it once more: it decodes nothing again."
            )
        extractor = Extractor.of_recipe(recipe)
        columns = list(dict.fromkeys([*extractor.job.model_columns, *self.trained.job.model_columns]))
        reader, entries = self._entries(extractor.job.data, columns, paths, table)
        videos = self._with_streams(extractor.job, self._indexed(reader, entries, home() / "indexes"), table)
        self.scratch = tempfile.TemporaryDirectory(prefix="clipline-features-")  # deleted with this object
        features = dict(extractor.features(ROOT, reader, videos, recipe["digest"]) if videos else ())
        made: dict[str, Entry] = {}  # each file of features, with the entry of its video
        for number, video in enumerate(videos):
            name = self.names[video.entry.path]
            if number not in features:
                self.failures[name] = "damaged, or too short for the extractor"
                continue
            file = Path(self.scratch.name, f"{number}.npy")
            write_array(file, features[number])
            made[from_root(file)] = video.entry
            self.names[from_root(file)] = name
        entries = [Entry(path, values=entry.values) for path, entry in made.items()]
        items = self._indexed(self.trained.job.data.reader(), entries, Path(self.scratch.name, "indexes"))
        self.entries = [made[item.entry.path] for item in items]
        return items

    def _catalog(self, reader: Reader, items: Sequence[Item]) -> Catalog:
        examples = self.trained.example_columns
        columns = {}
        for name, example in examples.items() if items else ():
            columns[name] = kept_column([item.entry.values[name] for item in items])
            values = columns[name][np.array([0])]
            if "numbers" in example and (isinstance(values, list) or values[0].shape != np.shape(example["numbers"])):
                raise UserError(f'The column "{name}" must hold numbers, such as {str(example["numbers"])[:60]}.')
        catalog = make_catalog(ROOT, reader, self.trained.classes, items, columns)
        return replace(catalog, wide_columns=frozenset(name for name in examples if examples[name].get("wide")))

    def name(self, item: int) -> str:
        return self.names[self.catalog.path(item)]

    def raise_failures(self) -> None:
        if self.failures:
            raise UserError("\n".join(f"{name}: {reason}." for name, reason in self.failures.items()))


def _with_folders_opened(paths: Sequence[Path], reader: Reader) -> list[Path]:
    files = []
    for path in paths:
        inside = [path / name for name in reader.find(path)] if path.is_dir() else []
        files += inside or [path]
    return files
