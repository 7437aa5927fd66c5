"""A writer formats a task's predictions for new files, for `clipline predict` and for `pipeline.load`."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from pipeline.catalog.sources.base import Source
from pipeline.common.files import json_line
from pipeline.common.spreadsheets import number_cell
from pipeline.errors import UserError
from pipeline.plans import Receipt
from pipeline.records import Catalog, Entry
from pipeline.runs.folder import Run
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.samplers.base import Sampler
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.tasks.evaluation import Evaluation


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """Holds what the user gave to `clipline predict`, or to `LoadedModel.predict`."""

    paths: list[Path]  # the files and folders
    table: Path | None = None  # the file of `--table`
    ask: str | None = None  # the text of `--ask`
    views: int = 1  # the clips to take of each file
    crops: int = 1  # the crops to take of each clip
    output: Path | None = None  # the file of `--output`
    as_json: bool = False  # says whether `--json` was given


class OpenedFiles(Protocol):
    """Holds the files of a request, indexed."""

    catalog: Catalog  # the usable files, without labels
    entries: list[Entry]  # each item's `start` and `end`, as the request's table gave them
    failures: dict[str, str]  # says why each unusable file failed, by its name. A writer may add to it.

    def name(self, item: int) -> str:
        """Returns an item's path as the user typed it."""

    def raise_failures(self) -> None:
        """Raises a `UserError` that lists the failures, if there are any. Call it after writing all the rest."""


class Predictor(Protocol):
    """Runs a trained network for a writer. Clips are read and cropped as they are in validation."""

    run: Run  # the run's folder
    task: Any  # the run's `Task`
    classes: list[str]  # the names of the classes, in the order of the network's outputs
    data: Source  # the run's `data`, set up to read the task's labels
    clip: Clip  # the run's clip, as validation takes it
    model_columns: list[str]  # the columns of a table that the model takes

    def open(self, request: PredictionRequest, columns: Mapping[str, Any] = {}) -> OpenedFiles:
        """Indexes the request's files, or the rows of its table. `columns` has values that all of them share."""

    def predict(self, catalog: Catalog, sampler: Sampler) -> Iterator[tuple[Receipt, np.ndarray]]:
        """Yields the receipt and the task's "scores" of each batch in one pass. It leaves damaged clips out."""

    def evaluate(self, catalog: Catalog, views: int = 1, crops: int = 1) -> Evaluation:
        """Scores several views of each item, and returns the task's evaluation of them."""

    def schedule(self, catalog: Catalog) -> Schedule:
        """Returns the schedule by which validation would take one clip of each item."""

    def predict_windows(self, catalog: Catalog, windows: Ints) -> Iterator[np.ndarray | None]:
        """Yields the "scores" of each window, or None for a damaged one. `windows` has `[N, T]` frame numbers of the
        catalog's only item.

        If the windows go from the file's front to its back, it is decoded only once.
        """


class PredictionWriter:
    """Writes one prediction for each file. For another format, a task's `prediction_writer` returns a subclass."""

    # Set it if `write` makes a CSV table. The command then takes `--output`, and refuses `--json` and `--ask`.
    writes_table: ClassVar[bool] = False
    hidden_keys: ClassVar[tuple[str, ...]] = ("label",)  # `records` leaves out these keys of the task's predictions

    def open(self, predictor: Predictor, request: PredictionRequest) -> OpenedFiles:
        """Opens the request's files. Override it to pass `request.ask` to the model as a column."""
        if request.ask is not None:
            raise UserError("--ask is for a run that answers questions, and this one does not. Leave it out.")
        return predictor.open(request)

    def records(self, predictor: Predictor, request: PredictionRequest) -> Iterator[dict[str, Any]]:
        """Yields the records of `LoadedModel.predict`: a file's "path", "prediction", and any "start" and "end"."""
        files = self.open(predictor, request)
        if len(files.catalog):
            evaluation = predictor.evaluate(files.catalog, request.views, request.crops)
            yield from self._records_of(predictor, files, evaluation)
        files.raise_failures()

    def write(self, predictor: Predictor, request: PredictionRequest) -> None:
        """Writes the output of `clipline predict`. By default it prints a line for each record."""
        for record in self.records(predictor, request):
            if request.as_json:
                sys.stdout.write(json_line(record).decode())
                continue
            times = [record[key] for key in ("start", "end") if key in record]
            cells = ["" if time is None else number_cell(time) for time in times]
            sys.stdout.write("\t".join([record["path"], *cells, predictor.task.describe(record)]) + "\n")

    def _records_of(self, predictor: Predictor, files: OpenedFiles, evaluation: Evaluation) -> Iterator[dict[str, Any]]:
        if evaluation.clips and not evaluation.scores:
            raise UserError(
                f"The task of {predictor.run} makes no prediction for a file as a whole. Use clipline evaluate."
            )
        for item in range(len(files.catalog)):
            if item not in evaluation.clips:
                files.failures[files.name(item)] = evaluation.reasons.get(files.catalog.path(item), "damaged")
        if not evaluation.scores:
            return
        results = evaluation.results()
        for item, scores, record in zip(results.items.tolist(), results.scores, predictor.task.predictions(results)):
            if np.isnan(scores).all():
                files.failures[files.name(item)] = "its scores are NaN, so its values or the weights are not finite"
                continue
            entry = files.entries[item]
            times = {} if entry.start is None and entry.end is None else {"start": entry.start, "end": entry.end}
            shown = {key: value for key, value in record.items() if key not in self.hidden_keys}
            yield {"path": files.name(item), **times, **shown}
