"""What `model=` selects. A model supplies a backbone, and `Network` puts normalisation before it and a head after."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator
from torch import Tensor, nn

from pipeline.catalog.kept import BATCH_NAMES
from pipeline.catalog.known import Footage
from pipeline.errors import UserError
from pipeline.loading.collate.base import Collate
from pipeline.models.earlier_run import checkpoint_of, take_backbone
from pipeline.models.extra_inputs import WIDTH, extra_input
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run
from pipeline.runs.known import trained_in_checkpoint
from pipeline.sampling.clips.base import Clip
from pipeline.settings import Settings, Share, UserPath

Shape = tuple[int, ...]  # the shape of one clip's value, such as (T, 3, H, W) for video
Word = Annotated[str, Field(pattern=r"^\w*$")]  # a config may come from anyone, so it cannot name a file to load


class Expects(Settings):
    """The input that a model's weights were trained on. The clip and collate YAML files take their defaults from it."""

    frames: PositiveInt = 8  # the frames of a clip, and the default of `clip.frames`
    stride: PositiveInt = 1  # their spacing in frames, and the default of `clip.stride`
    fps: PositiveFloat | None = None  # their rate a second, and the default of `clip.fps`
    size: PositiveInt = 64  # the side of a frame, and the default of `collate.size`
    center_fraction: Share = 0.875  # the default of `collate.center_fraction`
    whole_frame: bool = False  # the default of `collate.whole_frame`
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)  # subtracted from RGB values from 0 to 1
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.225, 0.225, 0.225)  # then divides them


class Model(Settings):
    """A subclass supplies a backbone. Normalisation, the head, freezing and further inputs come with it."""

    takes_video: ClassVar[bool] = True
    takes_fields: ClassVar[tuple[str, ...]] = ("inputs", "lengths")  # the lengths only where a batch has them
    trains: ClassVar[bool] = True
    takes_kwargs: ClassVar[bool] = False  # whether it passes `init_kwargs` on
    reads_weight_files: ClassVar[bool] = False  # whether it loads a `weights` that is no run, as its library saves them
    saved_as: ClassVar[str] = ""  # the folder of a run that `save_for_others` fills, in place of `clipline export`
    free_on_resume = ("weights", "compile")

    expects: Expects = Expects()  # the input that the weights were trained on
    # An earlier run, whose backbone and normalisation this one starts from. It takes `best.pt`, unless you name a file
    # such as `RUN/checkpoints/last.pt`. The items that trained it are kept out of validation.
    weights: UserPath | None = None
    dropout: Share = 0  # the share of the features that is dropped before the head
    # Parts of the backbone that do not learn, such as `[conv1,layer1]`, or `['*']` for all of it. Their batch norms
    # keep their statistics. A wrong name gets a list of the parts.
    freeze: list[str] = []
    # Measures each input's mean and deviation on the first batch, in place of those of `expects` or an earlier run.
    standardize: bool = False
    compile: bool = False  # trains through `torch.compile`
    # Columns, fields or streams that the model takes beside the clip. Numbers are standardised, a column over the
    # training items and a field over the first batch, and an empty cell is marked as missing. They then go through two
    # small layers. Sound and another camera each get a small convolutional network. All join the backbone's features
    # before the head.
    extra_inputs: list[str] = []
    # Keyword arguments for the library that builds the backbone, as in `'model.init_kwargs={drop_path_rate: 0.1}'`. For
    # transformers, they are keys of the model's config. Each is a number, a list of numbers or a plain word.
    init_kwargs: dict[str, bool | int | float | list[int] | list[float] | Word | None] | None = None

    @field_validator("extra_inputs", mode="before")
    @classmethod
    def _check_extra_inputs(cls, names: Any) -> Any:
        names = names if isinstance(names, list | tuple) else [names]
        if own := next((name for name in names if name in BATCH_NAMES), None):
            raise ValueError(f'"{own}" is the batch\'s own, and cannot be a further input')
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _check_kwargs(self) -> Self:
        if self.init_kwargs and not self.takes_kwargs and type(self).__module__.startswith("pipeline."):
            raise ValueError("init_kwargs is for a library's model, and this one has only its own keys")
        return self

    @property
    def taken_fields(self) -> tuple[str, ...]:
        """The fields that training, `evaluate`, `predict`, `extract` and `export` give it."""
        return (*self.takes_fields, *self.extra_inputs)

    @property
    def has_weights(self) -> bool:
        """Whether a new network of it has learnt anything yet."""
        return self.weights is not None

    @property
    def is_pretrained(self) -> bool:
        """Whether it starts from published weights, which a high learning rate would destroy."""
        return False

    def trained_on(self) -> Footage:
        """What the run or the checkpoint that `weights` names has learnt from."""
        if not isinstance(self.weights, Path):
            return Footage()
        checkpoint = checkpoint_of(self.weights) or self.weights
        return trained_in_checkpoint(checkpoint) if checkpoint.is_file() else Footage()

    def takes_of(self, catalog: Catalog) -> tuple[str, ...]:
        """As `taken_fields`, with any fields whose names only the data knows, such as its cameras."""
        return self.taken_fields

    def fit_to(self, network: Network, catalog: Catalog) -> None:
        """May measure the training split, before a new network's first step."""

    def departures_in(self, clip: Clip, collate: Collate) -> list[str]:
        """A sentence for each way in which these differ from what the model's makers do."""
        return []

    def save_for_others(self, network: Network, run: Run) -> None:
        """May write the weights in the form of the model's own library, when a run has finished."""

    def network_for(
        self, shapes: Mapping[str, Shape], outputs: int, *, fresh: bool = True, holds: Mapping[str, str] = {}
    ) -> Network:
        """For fields whose clips have these shapes. `holds` says which of them are not plain numbers."""
        network = self.build(shapes["inputs"], outputs, fresh=fresh)
        if self.extra_inputs:
            network.takes = self.taken_fields
            network.extra_names = self.extra_inputs
            network.extras.extend(extra_input(holds.get(name), shapes[name]) for name in self.extra_inputs)
            network.features += WIDTH * len(self.extra_inputs)
            network.head = self._head(network.features, outputs)
        return network

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        """Returns a module from normalised float `[B, *shape]` to `[B, features]`, and the number of features.

        Unless it is `fresh`, a checkpoint is about to replace its weights, so none need fetching.
        """
        raise NotImplementedError

    def build(self, shape: Shape, outputs: int, *, fresh: bool = True) -> Network:
        is_video = len(shape) == 4 and shape[1] == 3
        if self.takes_video and not is_video:
            raise UserError(
                f"This model takes cropped video, and the clips are {list(shape)}. For arrays, use model=mlp."
            )
        backbone, features = self.backbone(shape, fresh and not self._earlier_checkpoint())
        self.freeze_parts(backbone)
        mean, std = torch.zeros(shape[1:]), torch.ones(shape[1:])
        if is_video and not self.standardize:
            mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (self.expects.mean, self.expects.std))
        network = Network(backbone, self._head(features, outputs), mean, std, features)
        if fresh:
            self.take_earlier_backbone(network)
        return network

    def _head(self, features: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Dropout(self.dropout), nn.Linear(features, outputs))

    def freeze_parts(self, backbone: nn.Module) -> None:
        for part in self.freeze:
            try:
                backbone.get_submodule("" if part == "*" else part).requires_grad_(False)
            except AttributeError:
                parts = ", ".join(name for name, _ in backbone.named_children())
                fix = "To train all of it, set 'model.freeze=[]'."
                raise UserError(f'model.freeze: the backbone has no part "{part}". It has: {parts}. {fix}') from None

    def take_earlier_backbone(self, network: Network) -> None:
        if earlier := self._earlier_checkpoint():
            take_backbone(network, load_checkpoint(earlier), earlier)

    def _earlier_checkpoint(self) -> Path | None:
        if isinstance(self.weights, Path) and (found := checkpoint_of(self.weights)):
            return found
        if self.weights is None or self.reads_weight_files:
            return None
        if not self.weights.is_file():
            raise UserError(f"model.weights: {self.weights} is neither a run's folder nor a checkpoint.")
        return self.weights


def channels_first(backbone: nn.Module) -> nn.Module:
    """Lets a module that takes `[B, 3, T, H, W]` take `[B, T, 3, H, W]`, and leaves its parts' names as they are."""
    backbone.register_forward_pre_hook(lambda module, inputs: inputs[0].transpose(1, 2))
    return backbone


def mean_row(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """Of `[B, T, features]`, without the padding. The blank clip of a rank that has none has a length of 0."""
    if lengths is None:
        return rows.mean(1)
    is_padding = torch.arange(rows.shape[1], device=rows.device) >= lengths[:, None]
    return rows.masked_fill(is_padding[..., None], 0).sum(1) / lengths[:, None].clamp(min=1)
