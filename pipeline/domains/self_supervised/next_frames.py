"""`task=next_frames`, with the field `future` and `model=forecaster`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pipeline.catalog.labels import Labels, NoLabels
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.fields.pixels import Pixels
from pipeline.models.base import Model, Shape
from pipeline.models.network import Network
from pipeline.plans import BatchPlan
from pipeline.records import Catalog
from pipeline.sampling.clips.base import Clip
from pipeline.sampling.schedule import Schedule
from pipeline.seeding import Ints
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Results


class FutureFrames(Pixels):
    """The frames that follow the inputs, at the same spacing and in the same box. Only starts that leave room for them
    are drawn. It needs `clip=dense`.
    """

    length: Annotated[int, Field(ge=1, le=10_000)] = 2  # how many frames follow

    def reach(self, clip: Clip) -> Clip:
        if not clip.is_dense:
            raise UserError("The frames that follow a clip need an even spacing and one length. Use clip=dense.")
        return clip.model_copy(update={"frames": clip.longest + self.length})

    def frames(self, plan: BatchPlan, schedule: Schedule) -> tuple[Ints, np.ndarray]:
        clip = self.reach(schedule.clip_at(plan.step))
        frames, padded = schedule.frames(clip, plan.items, plan.starts, plan.step)
        return frames[:, -self.length :], padded


class Forecaster(Model):
    """Convolutions at full size over the clip's last frames, for `task=next_frames`.

    The features are `[B, H, W, width]`.
    """

    takes_video = True

    width: PositiveInt = 32  # the channels of each layer
    history: PositiveInt = 3  # how many of the clip's last frames it sees

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        frames = min(self.history, shape[0])
        layers = [nn.Conv2d(3 * frames, self.width, 5, padding=2), nn.ReLU()]
        for dilation in (2, 1):
            layers += [nn.Conv2d(self.width, self.width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
        return _LastFrames(frames, nn.Sequential(*layers)), self.width


class _LastFrames(nn.Module):
    def __init__(self, frames: int, layers: nn.Module) -> None:
        super().__init__()
        self.frames = frames
        self.layers = layers

    def forward(self, clips: Tensor) -> Tensor:
        recent = clips[:, -self.frames :]
        channels = torch.cat([recent[:, -1:], recent.diff(dim=1)], dim=1).flatten(1, 2)
        return self.layers(channels.contiguous(memory_format=torch.channels_last)).movedim(1, -1)


class NextFrames(Task):
    """Learns without labels to predict the frames that follow a clip. It needs `fields=[future]`, and a model with
    features for every pixel, such as `forecaster`.

    The network predicts each pixel's change from the clip's last frame. Errors are measured on values from 0 to 1.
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
        nn.init.zeros_(head.weight)  # training starts by predicting a copy of the last frame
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
        if "copy_mse" not in results.means:  # a subclass's `step` may leave it out
            return results.means
        return results.means | {"baseline_mse": results.means["copy_mse"]}

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        return {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Yields each item's error, which is high where something unexpected happens."""
        for error, copy_error in results.scores.tolist():
            yield {"prediction": {"mse": error, "copy_mse": copy_error}}

    def describe(self, prediction: Mapping[str, Any]) -> str:
        return "\t".join(f"{name} {value:.4g}" for name, value in prediction["prediction"].items())
