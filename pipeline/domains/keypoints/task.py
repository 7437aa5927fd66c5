"""`task=keypoints`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.domains.keypoints.predictions import PointsWriter
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.tasks.base import Task
from pipeline.tasks.evaluation import Results
from pipeline.tasks.feature_maps import Decoder, MapNetwork
from pipeline.tasks.on_device import numbers_like
from pipeline.tasks.writers import PredictionWriter

STRIDE = 4  # pixels of the delivered frame for each cell of a heatmap
NEAR = 2.5  # cells around a heatmap's peak, over which the point is averaged
NEEDS = "task=keypoints needs data=keypoints and fields=[points]. Use experiment=keypoints."


class Keypoints(Task):
    """Finds named points in the middle frame of a clip, with a heatmap for each. It needs `data=keypoints` and
    `fields=[points]`, and takes any backbone. `error` is the mean distance from the marks, in the files' own pixels.
    """

    headline = ("error",)
    goal = "error"
    report_sections = (f"{__package__}.report.PointExamples",)
    averages_views = False

    width: PositiveInt = 48  # the channels of the layers between the backbone and the heatmaps
    sigma: PositiveFloat = 0.7  # the standard deviation of the target heatmap, in cells of 4 x 4 pixels

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        return max(len(catalog.classes), 1)

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "to_full_size" not in spec.fields or not spec.classes:
            raise UserError(NEEDS)
        return PointFinder(network, spec, self.width)

    def initialize(self, network: Network, builder: BatchBuilder) -> None:
        if "points" not in builder.catalog.columns:
            raise UserError(NEEDS)

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        logits = network(batch.inputs, as_heatmaps=True)
        sides = numbers_like(batch.inputs.shape[:-3:-1], logits)
        points = batch["points"][:, batch.inputs.shape[1] // 2]
        is_seen = ((points >= 0) & (points <= sides)).all(2)
        distances = _squared_distances(points.nan_to_num() / sides, logits)
        targets = (-distances / (2 * self.sigma**2)).softmax(2)
        losses = -(targets * logits.flatten(2).log_softmax(2)).sum(2)
        values = {"loss": (losses * is_seen).sum(1) / is_seen.sum(1).clamp(min=1)}
        if not network.training:
            with torch.autocast(logits.device.type, enabled=False):
                peaks = _peaks(logits, sides)
                back = batch["to_full_size"]
                places = peaks[..., :2] @ back[:, :2, :2].mT + back[:, None, :2, 2]
            values["scores"] = torch.cat([places, peaks[..., 2:]], dim=2)
        return values

    def metrics(self, results: Results) -> dict[str, float]:
        """Returns the mean error in pixels. The baseline always predicts the mean pose."""
        if "points" not in results.catalog.columns:
            return {}
        truth = np.ma.masked_invalid(results.catalog.columns["points"][results.items])
        errors = {"error": truth - np.nan_to_num(results.scores[..., :2]), "baseline_error": truth - truth.mean(axis=0)}
        return results.means | {name: float(_lengths(offsets).mean()) for name, offsets in errors.items()}

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        truth = np.ma.masked_invalid(results.catalog.columns["points"][results.items])
        errors = zip(results.catalog.classes, _lengths(truth - results.scores[..., :2]).T)
        return {
            name: {"items": int(distances.count()), "error": float(distances.mean())}
            for name, distances in errors
            if distances.count()
        }

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Yields each point's x, y and likelihood for each item. For a file without marks, it uses the middle frame."""
        catalog = results.catalog
        frames = catalog.columns.get("marked_frame", (catalog.lengths - 1) // 2)[results.items]
        for item, frame, points in zip(results.items.tolist(), frames, results.scores.astype(float).round(3).tolist()):
            yield {"item": item, "frame": int(frame), "prediction": dict(zip(catalog.classes, points))}

    def prediction_writer(self) -> PredictionWriter:
        return PointsWriter()


class PointFinder(MapNetwork):
    """Gives `[B, K, 3]`: each point's x and y in the delivered frame, and its likelihood."""

    def __init__(self, plain: Network, spec: BatchSpec, width: int) -> None:
        super().__init__(plain, spec, finest_stride=STRIDE)
        self.head = Decoder(self.widths, len(spec.classes), width)

    def forward(self, inputs: Tensor, *, as_heatmaps: bool = False) -> Tensor:  # type: ignore[override]
        """With `as_heatmaps`, it returns the logits of the heatmaps, `[B, K, H, W]`, which the loss needs."""
        middles = [feature_map[:, :, feature_map.shape[2] // 2] for feature_map in self.maps(inputs)]
        logits = self.head(middles, [-(-side // STRIDE) for side in inputs.shape[-2:]]).float()
        if as_heatmaps:
            return logits
        return _peaks(logits, numbers_like([inputs.shape[-1], inputs.shape[-2]], logits))


def _cells(logits: Tensor) -> Tensor:
    """Returns the x and y of each cell's middle, `[cells, 2]`, as fractions of the frame."""
    down, across = ((torch.arange(side, device=logits.device) + 0.5) / side for side in logits.shape[-2:])
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=2).flatten(0, 1)


def _squared_distances(shares: Tensor, logits: Tensor) -> Tensor:
    """Returns the squared distance from each of `[B, K, 2]` positions to every cell, measured in cells."""
    cells = numbers_like([logits.shape[3], logits.shape[2]], logits)
    return ((shares[:, :, None] - _cells(logits)) * cells).square().sum(3)


def _peaks(logits: Tensor, sides: Tensor) -> Tensor:
    """Returns the probability-weighted mean position near each heatmap's peak, and the total probability there."""
    chances = logits.flatten(2).softmax(2)
    near = chances * (_squared_distances(_cells(logits)[chances.argmax(2)], logits) <= NEAR**2)
    likelihoods = near.sum(2, keepdim=True)
    return torch.cat([(near[..., None] * _cells(logits)).sum(2) / likelihoods * sides, likelihoods], dim=2)


def _lengths(differences: np.ma.MaskedArray) -> np.ma.MaskedArray:
    return np.ma.hypot(differences[..., 0], differences[..., 1])
