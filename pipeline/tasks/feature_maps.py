"""Takes the intermediate feature maps of any backbone, for tasks that locate things in a frame."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.loading.batch_spec import BatchSpec
from pipeline.models.network import Network
from pipeline.plans import Size

STRIDES = (1, 2, 4, 8, 14, 16, 32)
MOST_EXTRA_TOKENS = 8  # such as a class token and registers, which come first


class MapNetwork(Network):
    """A network whose head takes feature maps. `stages` names the backbone's last module at each size, finest first.

    It finds the stages by running a blank clip. Each map is `[B, C, T, H, W]`, with its own T, H and W.
    """

    def __init__(self, plain: Network, spec: BatchSpec, *, finest_stride: int) -> None:
        if plain.extra_names or not plain.mean.ndim:
            raise UserError("This task takes a stock backbone, or a `Model` of yours, and no model.extra_inputs.")
        super().__init__(plain.backbone, nn.Identity(), plain.mean, plain.std)
        self.takes = ("inputs",)
        blank = torch.zeros(1, spec.input_shape[0], *spec.fields["inputs"].shape[1:])
        names = [name for name, _ in self.backbone.named_modules() if name]
        self.eval()
        with torch.no_grad():
            maps = self._outputs(blank, names)
        by_size = {feature_map.shape[-2:]: (name, feature_map.shape[1]) for name, feature_map in maps.items()}
        if not by_size:
            raise UserError("This model makes no map of features. Choose one with convolutions or patches.")
        sizes = sorted(by_size, reverse=True)
        sizes = [size for size in sizes if size[0] <= math.ceil(blank.shape[-2] / finest_stride)] or sizes[-1:]
        self.stages = [by_size[size][0] for size in sizes]
        self.widths = [by_size[size][1] for size in sizes]  # the channels of each map
        self._freeze_unused(blank)
        self.train()

    def _freeze_unused(self, blank: Tensor) -> None:
        """Freezes the weights that the maps do not depend on. Otherwise DDP would wait for their gradients."""
        trained = [weight for weight in self.backbone.parameters() if weight.requires_grad]
        if trained:
            with torch.enable_grad():
                total = torch.stack([feature_map.sum() for feature_map in self.maps(blank)]).sum()
                for parameter, gradient in zip(trained, torch.autograd.grad(total, trained, allow_unused=True)):
                    parameter.requires_grad_(gradient is not None)

    def maps(self, inputs: Tensor) -> list[Tensor]:
        """Normalises the clips, and returns the backbone's feature maps, finest first."""
        maps = self._outputs((inputs.float() - self.mean) / self.std, self.stages)
        return [maps[name] for name in self.stages]

    def _outputs(self, clips: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = {}

        def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            first = output[0] if isinstance(output, tuple) else output
            if isinstance(first, Tensor) and (laid_out := _as_map(first, clips)) is not None:
                maps.pop(name, None)  # keeps the dict in the order in which the modules last finished
                maps[name] = laid_out

        hooks = [self.backbone.get_submodule(name).register_forward_hook(partial(keep, name)) for name in names]
        try:
            self.run_backbone(clips)
        finally:
            for hook in hooks:
                hook.remove()
        return maps


def _as_map(output: Tensor, clips: Tensor) -> Tensor | None:
    """Reshapes a module's output to `[B, C, T, H, W]`, or returns None if it is not a feature map.

    The output may have its channels first or last, or be tokens. It may cover whole clips, single frames or pairs of
    frames.
    """
    count, frames = clips.shape[:2]
    height, width = clips.shape[-2:]
    sizes: list[Size] = [
        (to_whole(height / stride), to_whole(width / stride)) for stride in STRIDES for to_whole in (math.ceil, int)
    ]
    sizes = [size for size in sizes if size[0] * size[1] > 1]
    if output.ndim == 3:  # tokens, of patches of at least 8 pixels
        fitting = [
            (size, times)
            for size in sorted(sizes, key=lambda size: (height // size[0] not in (14, 16), -size[0]))
            for times in ([1] if output.shape[0] != count else [1, frames // 2, frames])
            if times and 8 * size[0] <= height and 0 <= output.shape[1] - times * math.prod(size) <= MOST_EXTRA_TOKENS
        ]
        if not fitting:
            return None
        size, times = fitting[0]
        output = output[:, -times * math.prod(size) :].unflatten(1, (times, *size)).movedim(-1, 1)
    elif output.ndim in (4, 5) and tuple(output.shape[-2:]) not in sizes and tuple(output.shape[-3:-1]) in sizes:
        output = output.movedim(-1, 1)
    if output.ndim == 4:
        output = output[:, :, None]
    rows = count, count * (frames - 1), count * frames
    if output.ndim != 5 or tuple(output.shape[-2:]) not in sizes or output.shape[0] not in rows:
        return None
    return output.unflatten(0, (count, -1)).movedim(1, 2).flatten(2, 3)


class Decoder(nn.Module):
    """Merges feature maps of `[B, C, H, W]`, from the coarsest to the finest, into `outputs` maps of any size.

    The coarsest map gets each position's coordinates and goes through dilated convolutions. So the output can depend on
    the whole frame, even with a shallow backbone.
    """

    def __init__(self, widths: Sequence[int], outputs: int, width: int) -> None:
        super().__init__()
        self.inlets = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in widths)
        self.place = nn.Conv2d(2, width, 1)
        self.around = nn.ModuleList(_layer(width, dilation) for dilation in (1, 2, 4, 1))
        self.last = nn.Sequential(_layer(width, 1), nn.Conv2d(width, outputs, 1))

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        joined = self.inlets[-1](maps[-1])
        axes = [torch.linspace(-1, 1, side, device=joined.device) for side in joined.shape[-2:]]
        joined = joined + self.place(torch.stack(torch.meshgrid(axes, indexing="ij"))[None])
        for layer in self.around:
            joined = joined + layer(joined)
        for at in reversed(range(len(maps) - 1)):
            joined = _resized(joined, maps[at].shape[-2:]) + self.inlets[at](maps[at])
        return self.last(_resized(joined, size))


def _layer(width: int, dilation: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, width, 3, 1, dilation, dilation), nn.GroupNorm(1, width), nn.ReLU())


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return nn.functional.interpolate(maps, tuple(size), mode="bilinear")
