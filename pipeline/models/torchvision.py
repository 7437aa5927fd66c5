"""`model=r3d_18` and its like."""

from typing import Any

from torch import nn

from pipeline.errors import UserError
from pipeline.models.base import Shape, channels_first
from pipeline.models.pretrained import Pretrained

# The clip length and frame rate at which torchvision evaluated each family. Its ResNets take 16 frames at 15 fps.
CLIPS = {"mvit": (16, 7.5), "swin3d": (32, 15)}


class Torchvision(Pretrained):
    """One of torchvision's video models, with weights from Kinetics-400."""

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        transforms = _weights(name).transforms()
        frames, fps = next((clip for family, clip in CLIPS.items() if name.startswith(family)), (16, 15))
        size = transforms.crop_size[0]
        expects = {"frames": frames, "fps": fps, "size": size, "center_fraction": size / transforms.resize_size[0]}
        return {"expects": expects | {"mean": list(transforms.mean), "std": list(transforms.std)}}

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        from torchvision import models

        weights = _weights(self.name)
        if self.name.startswith("mvit") and shape != (16, 3, 224, 224):
            raise UserError(f"{self.name} takes only 16 frames of 224 x 224. Set clip.frames=16 collate.size=224.")
        backbone = self.with_kwargs(models.get_model, weights=None)
        head = "fc" if hasattr(backbone, "fc") else "head"
        *_, linear = getattr(backbone, head).modules()
        setattr(backbone, head, nn.Identity())
        if fresh:
            self.load(backbone, lambda: weights.get_state_dict(check_hash=True, weights_only=True))
        return channels_first(backbone), linear.in_features


def _weights(name: str) -> Any:
    from torchvision import models

    names = [name for name in models.list_models(models.video) if name != "s3d"]  # s3d's head is a convolution
    if name not in names:
        raise UserError(f'model.name: "{name}" is not one of {", ".join(names)}.')
    return models.get_model_weights(name).DEFAULT
