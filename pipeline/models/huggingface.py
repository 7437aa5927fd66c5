"""`model=huggingface`."""

import inspect
import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import Diagnostic, UserError
from pipeline.hub.fetching import VIDEO, change_config, config_of, fetching, plain_config, transformers
from pipeline.hub.pictures import read_processor
from pipeline.loading.collate.base import Collate
from pipeline.models.base import Expects, Shape
from pipeline.models.pretrained import EachFrame, Pretrained, departures
from pipeline.sampling.clips.base import Clip


class HuggingFace(Pretrained):
    """A video model of transformers, or an image model on each frame, with its own clip length, size and normalisation.
    It needs the `huggingface` extra. A clip's features are the mean of the tokens for V-JEPA 2 and VideoMAE, the class
    token for TimeSformer and ViViT, and the mean of the frames' features for an image model.
    """

    architecture: str = ""  # the model's config as JSON, so that a run can rebuild it alone. It is filled in for you.

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        config = config_of(name, "video", "image", "image-text")
        config = getattr(config, "vision_config", None) or config  # such as CLIP's half for images
        is_video = config.model_type in VIDEO
        with fetching(name) as source:
            auto = transformers().AutoVideoProcessor if is_video else transformers().AutoImageProcessor
            expects = read_processor(auto.from_pretrained(source, trust_remote_code=False), takes_video=is_video)
        if not expects:
            raise UserError(f"model.name: {name} takes patches of any shape, and not frames. Name one of a fixed size.")
        expects["frames"] = getattr(config, VIDEO[config.model_type]) if is_video else Expects().frames
        return {"architecture": json.dumps(plain_config(config.to_dict()), sort_keys=True), "expects": expects}

    def diagnose(self, clip: Clip, collate: Collate) -> list[Diagnostic]:
        is_video = json.loads(self.architecture or "{}").get("model_type") in VIDEO
        return departures(self, collate, clip.longest if is_video else None) if self.is_pretrained else []

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        described = plain_config(json.loads(self.architecture or self.published(self.name)["architecture"]))
        config = transformers().AutoConfig.for_model(**described)
        change_config(config, self.init_kwargs)
        if config.model_type in VIDEO:
            self._fit(config, shape)
        if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide most of each frame
            config.mask_ratio = 0.0

        options: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32}
        missing: set[str] = set()
        if fresh and self.pretrained and not self.weights:
            with fetching(self.name) as source:
                backbone, report = transformers().AutoModel.from_pretrained(
                    source, config=config, weights_only=True, output_loading_info=True, **options
                )
            missing = set(report["missing_keys"])
        else:
            backbone = transformers().AutoModel.from_config(config, **options)

        features = _adapt_video(backbone, shape) if config.model_type in VIDEO else self._adapt_image(backbone, shape)
        if lacking := [key for key, value in backbone.named_parameters() if key in missing and value.requires_grad]:
            raise UserError(f'model.name: the weights of {self.name} lack "{lacking[0]}", which would stay random.')
        if fresh and self.weights:
            self.load(backbone, dict)
        return backbone.train(), features

    def _fit(self, config: Any, shape: Shape) -> None:
        """Adapts the config to the clip's shape, or raises. A video model takes patch positions from its config."""
        frames, _, height, width = shape
        if config.model_type == "vjepa2":
            if height != width or height % config.patch_size:
                raise UserError(f"{self.name} takes squares. Set collate.size to a multiple of {config.patch_size}.")
            config.crop_size = config.image_size = height
            return
        if not np.array_equal(np.broadcast_to(config.image_size, 2), (height, width)):
            raise UserError(f"{self.name} has positions for one size only. Set collate.size={config.image_size}.")
        if config.model_type == "vivit" and frames != config.num_frames:
            raise UserError(f"{self.name} has positions for one length only. Set clip.frames={config.num_frames}.")
        together = int(np.ravel(getattr(config, "tubelet_size", 1))[0])
        if frames % together:
            raise UserError(f"{self.name} takes {together} frames at a time. Set clip.frames to a multiple of that.")
        if config.model_type == "videomae":
            config.num_frames = frames

    def _adapt_image(self, backbone: Any, shape: Shape) -> int:
        if hasattr(getattr(backbone, "pooler", None), "dense"):  # ViT's classifier skips this layer, so it is untrained
            backbone.pooler = None
        if "interpolate_pos_encoding" in inspect.signature(backbone.forward).parameters:
            backbone.register_forward_pre_hook(_at_any_size, with_kwargs=True)
        backbone.register_forward_hook(_image_features)
        EachFrame().attach(backbone)
        return self.probe_features(backbone, shape)


def _adapt_video(backbone: Any, shape: Shape) -> int:
    config = backbone.config
    if config.model_type == "timesformer":  # it stretches its stored positions to this many frames
        config.num_frames = shape[0]
    for unused in ("predictor", "pooler"):
        if hasattr(backbone, unused):
            setattr(backbone, unused, None)
    backbone.register_forward_pre_hook(_video_arguments, with_kwargs=True)
    backbone.register_forward_hook(_video_features)
    return int(config.hidden_size)


def _video_arguments(module: Any, inputs: tuple[Tensor], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if not np.array_equal(np.broadcast_to(module.config.image_size, 2), inputs[0].shape[-2:]):
        raise UserError(f"{module.config.model_type} takes frames of the one size that it was built for.")
    if module.config.model_type == "vjepa2":
        clips = inputs[0]
        if lacking := -clips.shape[1] % module.config.tubelet_size:  # otherwise the model would drop the odd frame
            clips = torch.cat([clips, *[clips[:, -1:]] * lacking], dim=1)
        return (clips,), options | {"skip_predictor": True}
    if inputs[0].shape[1] != module.config.num_frames:
        raise UserError(f"{module.config.model_type} takes clips of one length. Use clip=dense or clip=segments.")
    return inputs, options


def _video_features(module: Any, inputs: Any, output: Any) -> Tensor:
    tokens = output.last_hidden_state
    if module.config.model_type in ("timesformer", "vivit"):
        return tokens[:, 0]  # the class token
    if getattr(module.config, "use_mean_pooling", False):  # VideoMAE then leaves its last norm to the classifier
        return nn.functional.layer_norm(tokens.mean(1), tokens.shape[-1:])
    return tokens.mean(1)


def _at_any_size(module: Any, inputs: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return inputs, options | {"interpolate_pos_encoding": True}


def _image_features(module: Any, inputs: Any, output: Any) -> Tensor:
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    if hidden.ndim == 4:  # [B, C, H, W]
        return hidden.mean((2, 3))
    return hidden[:, 0] if hasattr(getattr(module, "embeddings", None), "cls_token") else hidden.mean(1)
