"""`model=timm`."""

from typing import Any

from torch import nn

from pipeline.errors import UserError
from pipeline.models.base import Shape
from pipeline.models.pretrained import EachFrame, Pretrained, timm_with


class Timm(Pretrained):
    """Any of timm's image models on each of 8 frames, at the model's own size, with weights from huggingface.co. A
    clip's features are the mean of its frames'. It needs the `timm` extra.
    """

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        own = _pretrained_config(name)
        expects = {"size": own.input_size[-1], "center_fraction": min(own.crop_pct, 1.0)}
        return {"expects": expects | {"mean": list(own.mean), "std": list(own.std)}}

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        timm = timm_with(self.name)
        own = _pretrained_config(self.name)
        # A model with a position for each patch is built for the size, and timm resamples the downloaded positions.
        options = {"img_size": shape[-2:]} if own.fixed_input_size and shape[1:] != own.input_size else {}
        try:
            backbone = self.with_kwargs(timm.create_model, num_classes=0, **options)
        except (TypeError, ValueError, AssertionError):
            raise UserError(f"{self.name} does not take this size. Set collate.size={own.input_size[-1]}.") from None
        if fresh:
            self.load(backbone, lambda: self.with_kwargs(timm.create_model, pretrained=True, **options).state_dict())
        EachFrame().attach(backbone)
        return backbone, self.try_out(backbone, shape)


def _pretrained_config(name: str) -> Any:
    timm = timm_with(name)
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*")) or "none"
        raise UserError(f'model.name: timm has no weights "{name}". For this model it has: {known}.') from None
