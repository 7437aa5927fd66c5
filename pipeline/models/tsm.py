"""`model=tsm`: a temporal shift over a timm image model."""

import re
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.models.base import Shape
from pipeline.models.pretrained import EachFrame, Pretrained, timm_published, timm_with


class TemporalShift(Pretrained):
    """TSM (Lin, Gan and Han, 2019): a timm ResNet whose blocks borrow channels from the neighbouring frames. It starts
    from the weights of an image model, on 8 frames at 7.5 a second. It needs the `timm` extra.
    """

    shift_share: Annotated[float, Field(ge=0, le=0.5)] = 0.125  # the share of the channels that is shifted each way
    shift_before: re.Pattern[str] = re.compile(r"layer\d+\.\d+\.conv1")  # matches the modules whose input is shifted

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        return timm_published(name)

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        timm = timm_with(self.name)
        backbone: Any = self.with_kwargs(timm.create_model, num_classes=0)
        if fresh:
            self.load(backbone, lambda: self.with_kwargs(timm.create_model, pretrained=True).state_dict())
        shifted = [module for name, module in backbone.named_modules() if self.shift_before.fullmatch(name)]
        if not shifted:
            raise UserError(
                f"model.shift_before matches no module of {self.name}. Name each block's first convolution."
            )
        shift = Shift(self.shift_share)
        shift.attach(backbone)
        for module in shifted:
            module.register_forward_pre_hook(shift.shift)
        return backbone, getattr(backbone, "head_hidden_size", backbone.num_features)


class Shift(EachFrame):
    def __init__(self, share: float) -> None:
        self.share = share

    def shift(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        clips = inputs[0].movedim(1, -1).unflatten(0, (-1, self.frames))  # channels stay last in memory
        count = int(clips.shape[-1] * self.share)
        edge = torch.zeros_like(clips[:, :1])
        later = torch.cat([clips[:, 1:, ..., :count], edge[..., :count]], dim=1)
        earlier = torch.cat([edge[..., :count], clips[:, :-1, ..., count : 2 * count]], dim=1)
        return torch.cat([later, earlier, clips[..., 2 * count :]], dim=-1).flatten(0, 1).movedim(-1, 1)
