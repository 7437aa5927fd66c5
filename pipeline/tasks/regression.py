"""`task=regression`: a number for each item or row."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.catalog.labels import Labels, Number
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Evaluation, Results
from pipeline.tasks.row_evaluation import RowEvaluation


class Regression(Task):
    """Predicts the number that `data.target` names. A batch has it as `targets`, in float32, which keeps seven digits.
    If the target is a table's column, the loss measures the error in standard deviations of the training targets, so
    the learning rate need not change with their scale. If it is a NetCDF variable, the task predicts the value in a
    clip's last row, without rescaling. A missing value then counts as an error of 0, and the metric `present` is the
    fraction of values that are not missing. Divide an error by `present` to get the mean over those values.
    """

    headline = ("mae",)
    goal = None
    report_sections = ("scatter",)
    rate_on_video = 0.0003  # at the usual rate, a new model predicts the mean for 100 steps or more

    # Whether the loss is the `absolute` or the `squared` error, if the target is a column. With `absolute` the model
    # learns the median of the likely values, which gives the lowest `mae`. With `squared` it learns their mean.
    learnt_error: Literal["absolute", "squared"] = "absolute"

    def labels(self) -> Labels:
        return Number()

    def output_size(self, catalog: Catalog) -> int:
        row = catalog.layout(0)
        return math.prod(row["target"].shape) if row.names else 1

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        targets = spec.fields.get("targets")
        if not targets or not targets.shape:  # one number for each item. The targets of rows are not rescaled.
            network.head.add_module("units", Units())
        return network

    def initialize(self, network: Any, builder: BatchBuilder) -> None:
        catalog = builder.catalog
        if catalog.layout(0).names:
            return
        if "targets" not in catalog.columns:
            raise UserError("These items have no target. Name one with data.target, or only load them: model=none.")
        network.head.units.fit(_numbers(catalog, np.arange(len(catalog))))

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        outputs = outputs_of(network, batch)
        if batch.targets is None:  # new files have no targets
            return {"scores": outputs}
        of_items = batch.targets.ndim == 1
        targets = (batch.targets if of_items else batch.targets[:, -1]).reshape(outputs.shape).float()
        errors = (outputs - targets).masked_fill(targets.isnan(), 0)
        if of_items:
            standard = errors / network.head.units.deviation
            loss = (standard.abs() if self.learnt_error == "absolute" else standard.square()).mean(1)
            return {"loss": loss, "clip_mae": errors.abs().mean(1), "scores": outputs}
        present = 1 - targets.isnan().float().mean(1)
        return {"loss": errors.square().mean(1), "mae": errors.abs().mean(1), "present": present}

    def evaluation(self, catalog: Catalog) -> Evaluation:
        return RowEvaluation(catalog) if catalog.layout(0).names else Evaluation(catalog)

    def metrics(self, results: Results) -> dict[str, float]:
        from scipy.stats import spearmanr
        from sklearn.metrics import mean_absolute_error

        if not len(results.items):  # with a target for each row, items have no scores
            return results.means
        truth = _numbers(results.catalog, results.items)
        predicted = results.scores[:, 0]
        if np.isnan(truth).any():  # a test set without answers
            return {}
        if not np.isfinite(predicted).all():
            return results.means
        figures = {
            "mae": float(mean_absolute_error(truth, predicted)),
            "baseline_mae": float(np.abs(truth - truth.mean()).mean()),
        }
        if np.ptp(truth) and np.ptp(predicted):  # a constant has no ranks
            figures["spearman"] = float(spearmanr(truth, predicted).statistic)
        return results.means | figures

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        for truth, scores in zip(_numbers(results.catalog, results.items).tolist(), results.scores.tolist()):
            yield {"label": None if math.isnan(truth) else truth, "prediction": scores[0]}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return f"{prediction['prediction']:.7g}"


class Units(nn.Module):
    """The head's last layer. It scales outputs to the targets' units, so that earlier layers work near unit scale."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("deviation", torch.ones(()))

    def fit(self, numbers: np.ndarray) -> None:
        self.mean.fill_(numbers.mean())
        self.deviation.fill_(numbers.std() or abs(numbers.mean()) or 1)

    def forward(self, standard: Tensor) -> Tensor:
        return self.mean + self.deviation * standard


def _numbers(catalog: Catalog, items: np.ndarray) -> np.ndarray:
    return (
        np.asarray(catalog.columns["targets"][items]) if "targets" in catalog.columns else np.full(len(items), np.nan)
    )
