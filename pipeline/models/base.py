"""What `model=` selects. A model supplies a backbone, and `Network` puts normalisation before it and a head after."""

import inspect
import math
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.models.earlier_run import checkpoint_of, take_backbone
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.settings import Settings, Share, UserPath

Shape = tuple[int, ...]  # of one clip: (T, 3, H, W) for video


class Expects(Settings):
    """The input that a model's weights were trained on. The clip and collate YAML files take their defaults from it."""

    frames: PositiveInt = 8
    stride: PositiveInt = 1
    fps: PositiveFloat | None = None
    size: PositiveInt = 64
    center_fraction: Share = 0.875
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)  # of RGB values from 0 to 1
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.225, 0.225, 0.225)


class Network(nn.Module):
    """Takes `batch.inputs` as they are delivered."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, head: nn.Module, mean: Tensor, std: Tensor, features: int = 0) -> None:
        super().__init__()
        self.features = features  # the width of the backbone's output
        self.backbone, self.head = backbone, head
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With `lengths`, each clip is padding from that frame on."""
        clips = (inputs.float() - self.mean) / self.std
        if lengths is not None and getattr(self.backbone, "takes_lengths", False):
            features = self.backbone(clips, lengths)
        elif lengths is not None and not self.training:  # in training, a clip alone would skew a batch norm
            features = torch.cat([self.backbone(clip[None, :length]) for clip, length in zip(clips, lengths.tolist())])
        else:
            features = self.backbone(clips)
        with torch.autocast(inputs.device.type, enabled=False):  # bfloat16 has no number between 288 and 290
            return self.head(features.float())

    def train(self, mode: bool = True) -> Self:
        """A frozen batch norm keeps its statistics too."""
        super().train(mode)
        for module in self.modules():
            is_batch_norm = hasattr(module, "running_mean") and getattr(module, "affine", False)
            if is_batch_norm and not module.get_parameter("weight").requires_grad:
                module.eval()
        return self

    def standardize(self, inputs: Tensor) -> None:
        """Takes the mean and deviation of each feature from these inputs, ignoring missing values."""
        rows = inputs.double().flatten(0, 1)
        mean = rows.nanmean(0).nan_to_num()
        std = (rows - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean)
        # A feature that does not vary here may do so later, so it gets the spread of all of them.
        overall = (rows - rows.nanmean()).square().nanmean().sqrt()
        self.std.copy_(torch.where(std > 1e-6 * mean.abs(), std, overall if overall > 1e-6 * mean.abs().max() else 1))


class Model(Settings):
    takes_video: ClassVar[bool] = True
    trains: ClassVar[bool] = True
    free_on_resume = ("weights", "compile")

    expects: Expects = Expects()
    weights: UserPath | None = None  # an earlier run, or one of its checkpoints, whose backbone this one starts from
    dropout: Share = 0  # before the head
    freeze: list[str] = []  # parts of the backbone, such as "layer1"; "*" is all of it
    standardize: bool = False  # measure the mean and deviation on the first batch, in place of `expects`
    compile: bool = False

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        """A module from float `[B, *shape]` to `[B, features]`, and `features`.

        Unless it is `fresh`, a checkpoint is about to replace its weights, so none need fetching.
        """
        raise NotImplementedError

    def build(self, shape: Shape, outputs: int, *, fresh: bool = True) -> Network:
        is_video = len(shape) == 4 and shape[1] == 3
        if self.takes_video and not is_video:
            raise UserError(
                f"This model takes cropped video, and the clips are {list(shape)}. For arrays, use model=mlp."
            )
        earlier = self._earlier_checkpoint() if fresh else None
        backbone, features = self.backbone(shape, fresh and not earlier)
        for part in self.freeze:
            try:
                backbone.get_submodule("" if part == "*" else part).requires_grad_(False)
            except AttributeError:
                parts = ", ".join(name for name, _ in backbone.named_children())
                fix = "To train all of it, set 'model.freeze=[]'."
                raise UserError(f'model.freeze: the backbone has no part "{part}". It has: {parts}. {fix}') from None
        mean, std = torch.zeros(shape[1:]), torch.ones(shape[1:])
        if is_video and not self.standardize:
            mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (self.expects.mean, self.expects.std))
        head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(features, outputs))
        network = Network(backbone, head, mean, std, features)
        if earlier:
            take_backbone(network, load_checkpoint(earlier), earlier)
        return network

    def _earlier_checkpoint(self) -> Path | None:
        """A subclass that declares `weights` again is left to read whatever is not a run."""
        if isinstance(self.weights, Path) and (found := checkpoint_of(self.weights)):
            return found
        declaring = next(each for each in type(self).__mro__ if "weights" in inspect.get_annotations(each))
        if self.weights is None or declaring is not Model:
            return None
        if not self.weights.is_file():
            raise UserError(f"model.weights: {self.weights} is neither a run's folder nor a checkpoint.")
        return self.weights


class NoModel(Model):
    """Only loads the data, and times it."""

    trains = False


def channels_first(backbone: nn.Module) -> nn.Module:
    """Lets a module that takes `[B, 3, T, H, W]` take `[B, T, 3, H, W]`, and leaves its parts' names as they are."""
    backbone.register_forward_pre_hook(lambda module, inputs: inputs[0].transpose(1, 2))
    return backbone


class Tiny(Model):
    """Three 3D convolutions. Group norm treats each clip alone, so the number of ranks changes no gradient."""

    width: PositiveInt = 16

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        widths = [3, self.width, 2 * self.width, 4 * self.width]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Conv3d(before, after, 3, (1, 2, 2), padding=1), nn.GroupNorm(1, after), nn.ReLU()]
        return channels_first(nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())), widths[-1]


class MLP(Model):
    """Two layers on each row, then the mean over the clip's rows beside its last one. Missing values count as 0."""

    takes_video = False

    width: PositiveInt = 128

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        layers = nn.Linear(math.prod(shape[1:]), self.width), nn.ReLU(), nn.Linear(self.width, self.width), nn.ReLU()
        return _EachRow(*layers), 2 * self.width


class _EachRow(nn.Sequential):
    takes_lengths = True

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = super().forward(inputs.masked_fill(inputs.isnan(), 0).reshape(*inputs.shape[:2], -1))
        last = rows[:, -1] if lengths is None else rows[torch.arange(len(rows)), lengths - 1]
        return torch.cat([mean_row(rows, lengths), last], dim=1)


def mean_row(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """Of `[B, T, features]`, without the padding. The blank clip of a rank that has none has a length of 0."""
    if lengths is None:
        return rows.mean(1)
    is_padding = torch.arange(rows.shape[1], device=rows.device) >= lengths[:, None]
    return rows.masked_fill(is_padding[..., None], 0).sum(1) / lengths[:, None].clamp(min=1)
