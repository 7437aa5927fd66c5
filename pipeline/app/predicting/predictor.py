"""The object that a task's writer uses to run the network. `tasks.writers.Predictor` describes each member."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import Trained
from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.sampling.samplers.base import Sampler, Views
from pipeline.sampling.samplers.lanes import Lanes
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.tasks.evaluation import Evaluation
from pipeline.tasks.writers import PredictionRequest, Predictor
from pipeline.training.prediction import predict_batches
from pipeline.training.world import World


class RunPredictor(Predictor):
    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self.run = trained.run
        self.task = trained.job.task
        self.classes = trained.classes
        self.data = trained.job.source(training=False)
        self.clip = trained.job.clip.validation()
        self.model_columns = trained.job.model_columns

    def open(self, request: PredictionRequest, columns: Mapping[str, Any] = {}) -> NewFiles:
        return NewFiles(self._trained, request.paths, request.table, columns)

    def predict(self, catalog: Catalog, sampler: Sampler) -> Iterator[tuple[Receipt, np.ndarray]]:
        builder = self._trained.builder(catalog, sampler=sampler)
        runner = self._trained.runner(builder)
        for batch, values in predict_batches(runner, builder, self._trained.job.usable_loader(), progress="Predicting"):
            if len(batch):
                yield batch.receipt, values["scores"].numpy()

    def evaluate(self, catalog: Catalog, views: int = 1, crops: int = 1) -> Evaluation:
        return self._trained.score(catalog, views, crops, World()).whole

    def schedule(self, catalog: Catalog) -> Schedule:
        return self._trained.builder(catalog).schedule

    def predict_windows(self, catalog: Catalog, windows: Ints) -> Iterator[np.ndarray | None]:
        job = self._trained.job
        builder = self._trained.builder(catalog, sampler=Views() if isinstance(job.sampler, Lanes) else None)
        runner = self._trained.runner(builder)
        taken = {name: builder.fields[name] for name in job.model.taken_fields if name in builder.fields}
        for batch, values in predict_batches(runner, builder.changed(fields=taken), job.loader, windows=windows):
            damaged = {clip["slot"] for clip in batch.receipt.dropped}
            rows = iter(values["scores"].numpy() if len(batch) else ())
            for slot in range(len(batch) + len(damaged)):
                yield None if slot in damaged else next(rows)
