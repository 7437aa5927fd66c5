"""`model=timm`."""

from typing import Any

from torch import nn

from pipeline.errors import Diagnostic, UserError
from pipeline.loading.collate.base import Collate, Draw
from pipeline.models.base import Shape
from pipeline.models.pretrained import EachFrame, Pretrained, timm_config, timm_published, timm_with
from pipeline.sampling.clips.base import Clip


class Timm(Pretrained):
    """Any of timm's image models on each of 8 frames, at the model's own size, with weights from huggingface.co. A
    clip's features are the mean of its frames'. It needs the `timm` extra.
    """

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        return timm_published(name)

    def diagnose(self, clip: Clip, collate: Collate) -> list[Diagnostic]:
        size = (900, 1600)
        geometry = collate.validation().plan_geometry(size, size, Draw(0, 0, (*size, 3)))
        if timm_config(self.name).crop_mode != "border" or (geometry and geometry.place[:2] != (0, 0)):
            return []
        text = f"{self.name} was trained on frames between bars, and not stretched. To match it: collate=pad"
        return [Diagnostic(text)]

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        timm = timm_with(self.name)
        config = timm_config(self.name)
        # A model with a position for each patch is built for the size, and timm resamples the downloaded positions.
        options = {"img_size": shape[-2:]} if config.fixed_input_size and shape[1:] != config.input_size else {}
        try:
            backbone = self.with_kwargs(timm.create_model, num_classes=0, **options)
        except (TypeError, ValueError, AssertionError):
            raise UserError(f"{self.name} does not take this size. Set collate.size={config.input_size[-1]}.") from None
        if fresh:
            self.load(backbone, lambda: self.with_kwargs(timm.create_model, pretrained=True, **options).state_dict())
        EachFrame().attach(backbone)
        return backbone, self.probe_features(backbone, shape)
