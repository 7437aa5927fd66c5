"""What `model=` selects. A model supplies a backbone, and `Network` puts normalisation before it and a head after."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator
from torch import Tensor, nn

from pipeline.catalog.kept import BATCH_NAMES
from pipeline.errors import Diagnostic, UserError
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.collate.base import Collate
from pipeline.models.earlier_run import checkpoint_of, named_part, take_backbone
from pipeline.models.extra_inputs import WIDTH, extra_input
from pipeline.models.network import Network
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run
from pipeline.sampling.clips.base import Clip
from pipeline.settings import Settings, Share, UserPath

Shape = tuple[int, ...]  # the shape of one clip's value, such as (T, 3, H, W) for video
Word = Annotated[str, Field(pattern=r"^\w*$")]  # a config may be untrusted, so a value cannot be a path


class Expects(Settings):
    """The input that a model's weights were trained on. The clip and collate YAML files take their defaults from it."""

    frames: PositiveInt = 8  # the frames of a clip, and the default of `clip.frames`
    stride: PositiveInt = 1  # the spacing of the frames, and the default of `clip.stride`
    fps: PositiveFloat | None = None  # the frames per second, and the default of `clip.fps`
    size: PositiveInt = 64  # the side of a frame, and the default of `collate.size`
    center_fraction: Share = 0.875  # the default of `collate.center_fraction`
    whole_frame: bool = False  # the default of `collate.whole_frame`
    mean: tuple[float, float, float] = (0.45, 0.45, 0.45)  # subtracted from RGB values from 0 to 1
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.225, 0.225, 0.225)  # divides the values after that


class Model(Settings):
    """The base class of models. A subclass supplies a backbone, and inherits normalisation, the head, freezing and
    extra inputs.
    """

    # Set it to true to refuse clips that are not cropped video, or to false for a model of arrays. By default the
    # backbone is given either kind, and its learning rate is that of a video model.
    takes_video: ClassVar[bool | None] = None
    # The network gets these fields. It gets "lengths" only where a batch has them.
    takes_fields: ClassVar[tuple[str, ...]] = ("inputs", "lengths")
    # Set it if the model passes `init_kwargs` on. Clipline's other models refuse that key.
    takes_kwargs: ClassVar[bool] = False
    # The name of the folder in a run that `save_for_others` writes. If it is set, `clipline export` and `extract`
    # refuse the model.
    saved_as: ClassVar[str] = ""
    free_on_resume = ("weights", "weights_part", "compile")

    expects: Expects = Expects()  # the input that the weights were trained on
    # An earlier run whose backbone and normalisation this run starts from. It loads `best.pt`, unless you name a file
    # such as `RUN/checkpoints/last.pt`. The items that the earlier run trained on are kept out of validation.
    weights: UserPath | None = None
    # The part of that run to take the backbone from: one of its method's networks, such as `student`, or a module
    # within one, such as `backbone.encoder`. Null takes the network that was validated.
    weights_part: str | None = None
    dropout: Share = 0  # the share of the features that is dropped before the head
    # Parts of the backbone that do not learn, such as `[conv1,layer1]`, or `['*']` for all of it. Their batch norms
    # keep their statistics. A wrong name gets a list of the parts.
    freeze: list[str] = []
    # Measures each input's mean and standard deviation on the first batch, and uses them instead of the values from
    # `expects` or an earlier run.
    standardize: bool = False
    compile: bool = False  # trains through `torch.compile`
    # Columns, fields or streams that the model takes in addition to the clip. Numbers are standardised and go through
    # two small layers, with empty cells marked as missing. A column's statistics come from the training items, and a
    # field's from the first batch. Sound and other cameras each get a small convolutional network. The results are
    # joined to the backbone's features before the head.
    extra_inputs: list[str] = []
    # Keyword arguments for the library that builds the backbone, as in `'model.init_kwargs={drop_path_rate: 0.1}'`. For
    # transformers, they are keys of the model's config. Each is a number, a list of numbers or a plain word.
    init_kwargs: dict[str, bool | int | float | list[int] | list[float] | Word | None] | None = None

    @field_validator("extra_inputs", mode="before")
    @classmethod
    def _check_extra_inputs(cls, names: Any) -> Any:
        names = names if isinstance(names, list | tuple) else [names]
        if reserved := next((name for name in names if name in BATCH_NAMES), None):
            raise ValueError(f'"{reserved}" is the batch\'s own, and cannot be a further input')
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _check_kwargs(self) -> Self:
        if self.init_kwargs and not self.takes_kwargs and type(self).__module__.startswith("pipeline."):
            raise ValueError("init_kwargs is for a library's model, and this one has only its own keys")
        return self

    @property
    def taken_fields(self) -> tuple[str, ...]:
        """Returns `takes_fields` and the user's `extra_inputs`."""
        return (*self.takes_fields, *self.extra_inputs)

    @property
    def is_pretrained(self) -> bool:
        """Says whether it starts from published weights, which a high learning rate would destroy."""
        return False

    def initialize(self, network: Network, builder: BatchBuilder) -> None:
        """May measure the training data, and set the network's first values. Only a new run calls it."""

    def diagnose(self, clip: Clip, collate: Collate) -> list[Diagnostic]:
        """Says how the clip or the collate function differs from what the model was trained with."""
        return []

    def save_for_others(self, network: Network, run: Run) -> None:
        """May write the weights in the form of the model's own library, when a run has finished."""

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        """Returns a module from normalised float `[B, *shape]` to `[B, features]`, and the number of features.

        If `fresh` is false, a checkpoint is about to replace the weights, so there is no need to download any.
        """
        raise NotImplementedError

    def build_network(self, spec: BatchSpec, *, load_pretrained: bool = True) -> Network:
        """Puts normalisation before the backbone, and a head after it. Override it to build another kind of network.

        If `load_pretrained` is false, a checkpoint is about to replace the weights, so there is no need to download
        any.
        """
        shapes = spec.shapes(self.taken_fields)
        self._require_numbers(spec)
        shape = spec.input_shape
        is_video = len(shape) == 4 and shape[1] == 3
        if self.takes_video and not is_video:
            is_ours = type(self).__module__.startswith("pipeline.")
            fix = "use model=mlp" if is_ours else f"set takes_video = False in {type(self).__name__}, or use model=mlp"
            raise UserError(f"This model takes cropped video, and the clips are {list(shape)}. For arrays, {fix}.")
        backbone, features = self.backbone(shape, load_pretrained and not self._earlier_checkpoint())
        self.freeze_parts(backbone)
        mean, std = torch.zeros(shape[1:]), torch.ones(shape[1:])
        if is_video and not self.standardize:
            mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (self.expects.mean, self.expects.std))
        network = Network(backbone, self._head(features, spec.outputs), mean, std, features)
        if load_pretrained:
            self.load_earlier_backbone(network)
        if self.extra_inputs:
            network.takes = self.taken_fields
            network.extra_names = self.extra_inputs
            network.extras.extend(extra_input(spec.fields[name].kind, shapes[name]) for name in self.extra_inputs)
            network.features += WIDTH * len(self.extra_inputs)
            network.head = self._head(network.features, spec.outputs)
        return network

    def _require_numbers(self, spec: BatchSpec) -> None:
        if text := next((name for name in self.extra_inputs if spec.fields[name].dtype == "object"), None):
            raise UserError(f'model.extra_inputs: "{text}" is not numbers. Number its values, or write a CustomModel.')

    def _head(self, features: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Dropout(self.dropout), nn.Linear(features, outputs))

    def freeze_parts(self, backbone: nn.Module) -> None:
        """Freezes the parts that `freeze` names. Call it if you override `build_network`."""
        for part in self.freeze:
            try:
                backbone.get_submodule("" if part == "*" else part).requires_grad_(False)
            except AttributeError:
                parts = ", ".join(name for name, _ in backbone.named_children())
                fix = "To train all of it, set 'model.freeze=[]'."
                raise UserError(f'model.freeze: the backbone has no part "{part}". It has: {parts}. {fix}') from None

    def load_earlier_backbone(self, network: Network) -> Mapping[str, Any]:
        """Loads the backbone of the run that `weights` names. It returns that run's state dict, or an empty one."""
        path = self._earlier_checkpoint()
        if not path:
            if self.weights_part:
                raise UserError("model.weights_part names a part of an earlier run. Add model.weights=RUN.")
            return {}
        state = named_part(load_checkpoint(path), self.weights_part, path)
        take_backbone(network, state, path)
        return state

    def _earlier_checkpoint(self) -> Path | None:
        if not isinstance(self.weights, Path):
            return None
        if checkpoint := checkpoint_of(self.weights):
            return checkpoint
        if not self.weights.is_file():
            raise UserError(f"model.weights: {self.weights} is neither a run's folder nor a checkpoint.")
        return self.weights


def channels_first(backbone: nn.Module) -> nn.Module:
    """Lets a module that takes `[B, 3, T, H, W]` take `[B, T, 3, H, W]`, and leaves its parts' names as they are."""
    backbone.register_forward_pre_hook(lambda module, inputs: inputs[0].transpose(1, 2))
    return backbone


def mean_row(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """Averages `[B, T, features]` over T, without the padding. A rank with no clips passes a blank one of length 0."""
    if lengths is None:
        return rows.mean(1)
    is_padding = torch.arange(rows.shape[1], device=rows.device) >= lengths[:, None]
    return rows.masked_fill(is_padding[..., None], 0).sum(1) / lengths[:, None].clamp(min=1)
