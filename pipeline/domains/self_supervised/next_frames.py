"""`task=next_frames`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Results


class NextFrames(Task):
    """Without labels, draws the frames that follow a clip. It needs `fields=[future]`, and a model that keeps every
    pixel, such as `forecaster`.

    The network gives each pixel's change from the clip's last frame. Errors are of values from 0 to 1.
    """

    headline = ("mse",)
    learns_from_pixels = True
    goal = None
    report_sections = ()

    def labels(self) -> Labels:
        return NoLabels()

    def output_size(self, catalog: Catalog) -> int:
        return 3

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if "future" not in spec.fields:
            raise UserError("task=next_frames needs the frames that follow each clip. Add fields=[future].")
        head = nn.Linear(network.features, 3 * spec.fields["future"].shape[0])
        nn.init.zeros_(head.weight)  # so that training starts from the copy
        nn.init.zeros_(head.bias)
        network.head = head
        return network

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        outputs = outputs_of(network, batch)
        change = (batch["future"].float() - batch.inputs[:, -1:]) / 255
        if outputs.shape[1:-1] != change.shape[-2:]:
            raise UserError("task=next_frames needs a model with features for every pixel, such as model=forecaster.")
        predicted = outputs.movedim(-1, 1).reshape(change.shape)
        errors = [difference.square().flatten(1).mean(1) for difference in (predicted - change, change)]
        return {"loss": errors[0], "mse": errors[0], "copy_mse": errors[1], "scores": torch.stack(errors, dim=1)}

    def metrics(self, results: Results) -> dict[str, float]:
        """`copy_mse`, the error of simply repeating the last frame, is the baseline."""
        if "copy_mse" not in results.means:  # a subclass's own step
            return results.means
        return results.means | {"baseline_mse": results.means["copy_mse"]}

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Each item's error, which is high where something unexpected happens."""
        for error, copy_error in results.scores.tolist():
            yield {"prediction": {"mse": error, "copy_mse": copy_error}}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return "\t".join(f"{name} {value:.4g}" for name, value in prediction["prediction"].items())
