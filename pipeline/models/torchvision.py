"""`model=r3d_18` and its like."""

from torch import nn

from pipeline.errors import UserError
from pipeline.models.base import Shape, channels_first
from pipeline.models.pretrained import Pretrained


class Torchvision(Pretrained):
    """One of torchvision's video models, with weights from Kinetics-400."""

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        from torchvision import models

        names = [name for name in models.list_models(models.video) if name != "s3d"]  # whose head is a convolution
        if self.name not in names:
            raise UserError(f'model.name: "{self.name}" is not one of {", ".join(names)}.')
        if self.name.startswith("mvit") and shape != (16, 3, 224, 224):
            raise UserError(f"{self.name} takes only 16 frames of 224 x 224. Set clip.frames=16 collate.size=224.")
        backbone = self.with_kwargs(models.get_model, weights=None)
        head = "fc" if hasattr(backbone, "fc") else "head"
        *_, linear = getattr(backbone, head).modules()
        setattr(backbone, head, nn.Identity())
        if fresh:
            weights = models.get_model_weights(self.name).DEFAULT
            self.load(backbone, lambda: weights.get_state_dict(check_hash=True, weights_only=True))
        return channels_first(backbone), linear.in_features
