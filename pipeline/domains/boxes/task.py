"""`task=boxes`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.domains.boxes.frame_map import MarkedBoxes, average_precisions, baseline_map
from pipeline.domains.boxes.predictions import BoxesWriter
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.settings import Share
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.class_scores import by_name
from pipeline.tasks.evaluation import Results
from pipeline.tasks.feature_maps import MapNetwork
from pipeline.tasks.on_device import numbers_like
from pipeline.tasks.writers import PredictionWriter

COARSEST = 10**6  # a stride so large that only the backbone's last map is used
NEEDS = "task=boxes needs data=boxes and fields=[boxes]. Use experiment=boxes."


class Boxes(Task):
    """Any number of actions for each given box, from the clip around its second. It needs `data=boxes` and
    `fields=[boxes]`, and takes any backbone. `map` is AVA's frame mAP, with the true boxes as the detections.
    """

    headline = ("map",)
    goal = "map"
    report_sections = (f"{__package__}.report.BoxExamples",)
    averages_views = False

    cells: PositiveInt = 7  # the side of RoIAlign's grid for a box. The head takes the maximum over it.
    threshold: Share = 0.5  # the probability from which an action is predicted
    # `map` counts only this many of a frame's best pairs of a box and an action, as AVA does. 0 counts all.
    rows_per_frame: NonNegativeInt = 50

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        if not catalog.classes:
            raise UserError("These boxes have no actions. AVA's table has them in its seventh column.")
        return len(catalog.classes)

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "box_is_pad" not in spec.fields:
            raise UserError(NEEDS)
        return BoxClassifier(network, spec, self.cells)

    def initialize(self, network: Network, builder: BatchBuilder) -> None:
        if "box_count" not in builder.catalog.columns:
            raise UserError(NEEDS)

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        logits = outputs_of(network, batch)
        is_box = ~batch["box_is_pad"]
        losses = binary_cross_entropy_with_logits(logits, batch["box_labels"], reduction="none").mean(2)
        loss = (losses * is_box).sum(1) / is_box.sum(1).clamp(min=1)
        return {"loss": loss, "scores": logits.sigmoid() * is_box[..., None]}

    def metrics(self, results: Results) -> dict[str, float]:
        if not (table := self.per_class(results)):
            return {}
        return results.means | {
            "map": float(np.mean([row["average_precision"] for row in table.values()])),
            "baseline_map": baseline_map(list(_frames(results)), self.rows_per_frame),
        }

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        frames = list(_frames(results))
        counts = np.concatenate([frame.truth for frame in frames]).sum(axis=0)
        return {
            results.catalog.classes[number]: {"boxes": int(counts[number]), "average_precision": precision}
            for number, precision in average_precisions(frames, self.rows_per_frame).items()
        }

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Yields a record for each marked frame: its boxes in the file's pixels, their actions and their scores."""
        classes = np.array(results.catalog.classes)
        seconds = results.catalog.columns["second"][results.items]
        for item, second, frame in zip(results.items.tolist(), seconds, _frames(results)):
            boxes = [
                {
                    "box": box.round(2).tolist(),
                    "label": classes[truth].tolist(),
                    "actions": classes[scores >= self.threshold].tolist(),
                    "scores": by_name(scores, results.catalog.classes),
                }
                for box, truth, scores in zip(*frame)
            ]
            yield {"item": item, "second": float(second), "prediction": boxes}

    def prediction_writer(self) -> PredictionWriter:
        return BoxesWriter()


def _frames(results: Results) -> Iterator[MarkedBoxes]:
    for boxes, scores in zip(results.catalog.columns["boxes"][results.items], np.nan_to_num(results.scores)):
        truth = np.array([np.isin(np.arange(scores.shape[1]), box[4:]) for box in boxes])
        yield MarkedBoxes(np.array([box[:4] for box in boxes]), truth, scores[: len(boxes)])


class BoxClassifier(MapNetwork):
    """Takes the clips and `[B, N, 4]` boxes, and gives `[B, N, classes]`. It is SlowFast's head: the last map's mean
    over time, RoIAlign, and the maximum.
    """

    def __init__(self, plain: Network, spec: BatchSpec, cells: int) -> None:
        super().__init__(plain, spec, finest_stride=COARSEST)
        self.takes = ("inputs", "boxes")
        self.cells = cells
        dropouts = [module for module in plain.head.modules() if isinstance(module, nn.Dropout)]
        self.head = nn.Sequential(*dropouts, nn.Linear(self.widths[-1], len(spec.classes)))

    def forward(self, inputs: Tensor, lengths: Tensor | None = None, **extras: Tensor) -> Tensor:
        from torchvision.ops import roi_align

        features = self.maps(inputs)[-1].mean(2).float()
        boxes = extras["boxes"]
        with torch.autocast(inputs.device.type, enabled=False):
            scale = numbers_like([features.shape[at] / inputs.shape[at] for at in (-1, -2, -1, -2)], boxes)
            owners = torch.arange(boxes.shape[0], device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
            regions = torch.cat([owners, boxes * scale], dim=2).flatten(0, 1)
            pooled = roi_align(features, regions, self.cells, sampling_ratio=2, aligned=True).amax((2, 3))
            return self.head(pooled).unflatten(0, boxes.shape[:2])
