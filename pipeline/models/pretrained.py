"""What the models with pretrained weights share, and how an image model takes video."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import Diagnostic, UserError, brief, missing_extra
from pipeline.loading.collate.base import Collate, Draw
from pipeline.models.base import Model, Shape
from pipeline.models.earlier_run import checkpoint_of
from pipeline.settings import UserPath


class Pretrained(Model):
    takes_video = True
    takes_kwargs = True

    name: str  # the model's name in its library. For `huggingface` it may be a folder.
    pretrained: bool = True  # whether to download its weights. Otherwise they start at random.
    # Weights to start from instead of the download: a state dict (`.pt`, `.pth` or `.safetensors`), or an earlier run's
    # backbone and normalisation. For a run it loads `best.pt`, unless you name another checkpoint file.
    weights: UserPath | None = None

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained or self.weights is not None

    def _earlier_checkpoint(self) -> Path | None:
        """Returns the run checkpoint that `weights` names. Any other file is a state dict, which `load` reads."""
        return checkpoint_of(self.weights) if isinstance(self.weights, Path) else None

    def with_kwargs(self, make: Callable[..., nn.Module], **options: Any) -> Any:
        """Calls a library's function for making this model, with `init_kwargs` as well."""
        try:
            return make(self.name, **options, **self.init_kwargs or {})
        except (TypeError, ValueError, AssertionError) as error:
            if not self.init_kwargs:
                raise
            raise UserError(f"model.init_kwargs: {self.name} does not take these ({brief(error)}).") from None

    def load(self, backbone: nn.Module, download: Callable[[], Mapping[str, Any]]) -> None:
        """Loads the backbone's weights from the file or the download. It ignores the weights of the original head."""
        if not self.weights and not self.pretrained:
            return
        try:
            state = self._read() if self.weights else download()
        except Exception as error:  # each hub and file format has errors of its own
            reason = brief(error)
            if self.weights:
                raise UserError(
                    f"model.weights: {self.weights} is not a readable state dict, nor a run ({reason})."
                ) from None
            raise UserError(
                f"The weights of {self.name} could not be downloaded ({reason}).\n"
                "Fetch them elsewhere and set model.weights=FILE, or set model.pretrained=false."
            ) from None
        for key, value in backbone.state_dict().items():
            if getattr(state.get(key), "shape", None) != value.shape and "num_batches_tracked" not in key:
                raise UserError(f'model.weights: {self.weights} is not for {self.name}: "{key}" is absent or differs.')
        backbone.load_state_dict(state, strict=False)

    def _read(self) -> Mapping[str, Any]:
        assert self.weights
        if self.weights.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(self.weights)
        return dict(torch.load(self.weights, map_location="cpu", weights_only=True))

    def probe_features(self, backbone: nn.Module, shape: Shape) -> int:
        """Runs a blank frame through an image model, and returns the width of its features.

        It also freezes the weights that get no gradient, because DDP would wait for them.
        """
        try:
            with torch.enable_grad():
                features = backbone.eval()(torch.zeros(1, 1, *shape[1:]))
                features.sum().backward()
        except (RuntimeError, ValueError, AssertionError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.name} gives no features for a frame of {shape[2]} x {shape[3]} ({brief(error)}). "
                "Change collate.size, or name an image model."
            ) from None
        for parameter in backbone.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        backbone.train().zero_grad()
        return features.shape[1]


def departures(model: Model, collate: Collate, frames: int | None, *, may_take_fewer: bool = False) -> list[Diagnostic]:
    """Warns if validation's clips differ from what the model's own processor makes.

    `frames` is the length of the run's clips, or None if the model takes any length.
    """
    expects = model.expects
    differences, keys = [], []
    if collate.delivered_size != (expects.size, expects.size):
        differences.append(f"it makes frames of {expects.size} x {expects.size}")
        keys.append(f"collate.size={expects.size}")
    size = (900, 1600)
    side = np.array(size if expects.whole_frame else (min(size), min(size))) * expects.center_fraction
    geometry = collate.validation().plan_geometry(size, size, Draw(0, 0, (*size, 3)))
    has_bars = geometry and geometry.place[:2] != (0, 0)
    if not geometry or has_bars or not np.allclose(geometry.box[2:], side, rtol=0.02):
        way = "stretches the frame" if expects.whole_frame else "cuts a square out of the middle"
        differences.append(f"it {way}")
        keys.append(f"collate=center_crop collate.whole_frame={str(expects.whole_frame).lower()}")
        keys.append(f"collate.center_fraction={expects.center_fraction:g}")
    if frames not in (None, expects.frames):
        differences.append(f"it takes {'up to ' * may_take_fewer}{expects.frames} frames, and this run {frames}")
        keys.append(f"clip.frames={expects.frames}")
    if model.standardize:
        differences.append("it has a mean and a deviation of its own")
        keys.append("model.standardize=false")
    text = (
        f"These settings depart from the model's own processor: {'; '.join(differences)}. To match it: {' '.join(keys)}"
    )
    return [Diagnostic(text)] if differences else []


def timm_with(name: str) -> Any:
    """Returns the timm package. Raises if it is not installed, or has no model of this name."""
    try:
        import timm
    except ImportError:
        raise missing_extra("timm", "timm") from None
    if not timm.is_model(name):
        raise UserError(f'model.name: timm has no model "{name}". Try resnet18.a1_in1k.')
    return timm


def timm_config(name: str) -> Any:
    timm = timm_with(name)
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise UserError(f'model.name: timm has no weights "{name}". For this model it has: {known}.') from None


def timm_published(name: str) -> dict[str, Any]:
    """Returns the input that timm's transforms make for these weights. Only the "center" `crop_mode` cuts a square."""
    config = timm_config(name)
    crop = {"center_fraction": min(config.crop_pct, 1.0), "whole_frame": config.crop_mode != "center"}
    return {"expects": {"size": config.input_size[-1], **crop, "mean": list(config.mean), "std": list(config.std)}}


class EachFrame:
    """The hooks that make an image model a video model. Inside it, a batch is `[B * T, C, H, W]`."""

    frames = 1

    def attach(self, backbone: nn.Module) -> None:
        backbone.register_forward_pre_hook(self.fold_time)
        backbone.register_forward_hook(self.average_time)

    def fold_time(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        self.frames = inputs[0].shape[1]
        return inputs[0].flatten(0, 1).contiguous(memory_format=torch.channels_last)

    def average_time(self, module: nn.Module, inputs: tuple[Tensor], features: Tensor) -> Tensor:
        return features.unflatten(0, (-1, self.frames)).mean(1)
