"""`model=video_text`."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.errors import Diagnostic, UserError
from pipeline.hub.fetching import (
    change_config,
    config_of,
    fetching,
    kind_of,
    plain_config,
    processor_of,
    source_of,
    transformers,
)
from pipeline.hub.pictures import read_processor
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.collate.base import Collate
from pipeline.models.base import Expects, Model, Shape, mean_row
from pipeline.models.network import Network
from pipeline.models.pretrained import departures
from pipeline.sampling.clips.base import Clip

OF_TEXT = ("text_model", "text_projection", "logit_bias")  # a bias that all classes share changes no probability
TEXTS_AT_ONCE = 64


class VideoText(Model):
    """A model of transformers that puts clips and texts into one space: CLIP, SigLIP or the like on each frame, or
    X-CLIP on the whole clip. Its features are the clip's embedding. It needs the `huggingface` extra.
    """

    takes_video = True
    takes_kwargs = True

    name: str  # its name on huggingface.co, or its folder
    architecture: str = ""  # the model's config as JSON, so that a run can rebuild it alone. It is filled in for you.

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        config = config_of(name, "image-text", "video-text")
        with fetching(name):
            expects = read_processor(processor_of(source_of(name)).image_processor, takes_video=False)
        if not expects:
            raise UserError(f"model.name: {name} takes patches of any shape, and not frames. Name one of a fixed size.")
        expects["frames"] = getattr(config.vision_config, "num_frames", Expects().frames)
        return {"architecture": json.dumps(plain_config(config.to_dict()), sort_keys=True), "expects": expects}

    @property
    def is_pretrained(self) -> bool:
        return True

    @property
    def sees_motion(self) -> bool:
        return kind_of(self._config()) == "video-text"

    def diagnose(self, clip: Clip, collate: Collate) -> list[Diagnostic]:
        return departures(self, collate, None)

    def _config(self) -> Any:
        described = plain_config(json.loads(self.architecture or self.published(self.name)["architecture"]))
        with fetching(self.name):
            return change_config(transformers().AutoConfig.for_model(**described), self.init_kwargs)

    def _full_model(self, *, load_pretrained: bool) -> Any:
        options = {"trust_remote_code": False, "dtype": torch.float32}
        with fetching(self.name) as source:
            if load_pretrained:
                return transformers().AutoModel.from_pretrained(
                    source, config=self._config(), weights_only=True, **options
                )
            from transformers.initialization import no_init_weights

            with no_init_weights():
                return transformers().AutoModel.from_config(self._config(), **options)

    def backbone(self, shape: Shape, fresh: bool) -> tuple[nn.Module, int]:
        vision = self._config().vision_config
        if shape[2:] != (vision.image_size,) * 2:
            raise UserError(f"{self.name} has positions for one size only. Set collate.size={vision.image_size}.")
        whole = self._full_model(load_pretrained=fresh)
        backbone = ClipEmbedder(whole) if self.sees_motion else FrameEmbedder(whole)
        with torch.no_grad():
            try:
                clips, _ = backbone.eval()(torch.zeros(1, shape[0] if self.sees_motion else 1, *shape[1:]))
            except (AttributeError, TypeError):
                raise UserError(f"model.name: {self.name} gives no embedding of a frame. Try SigLIP 2.") from None
        return backbone.train(), clips.shape[1]

    def build_network(self, spec: BatchSpec, *, load_pretrained: bool = True) -> Network:
        if self.extra_inputs:
            raise UserError("model=video_text takes no model.extra_inputs. Use model=huggingface.")
        plain = super().build_network(spec, load_pretrained=load_pretrained)
        return Matcher(plain, self)

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Returns `[len(texts), features]` embeddings. SigLIP pools the last position, so texts are padded in full."""
        whole = self._full_model(load_pretrained=True).eval()
        room = whole.config.text_config.max_position_embeddings
        processor = processor_of(source_of(self.name))
        # SigLIP was trained on lower case, but its tokenizer keeps capitals.
        if whole.config.model_type.startswith("siglip"):
            texts = [text.lower() for text in texts]
        for text in texts:
            if (count := len(processor.tokenizer(text, verbose=False)["input_ids"])) > room:
                raise UserError(f'"{text[:40]}..." has {count:,} tokens, and {self.name} takes {room}. Shorten it.')
        tokens = processor(text=list(texts), padding="max_length", max_length=room, return_tensors="pt")
        parts = zip(*(values.split(TEXTS_AT_ONCE) for values in tokens.values()))
        return torch.cat([whole.get_text_features(**dict(zip(tokens, part))).pooler_output for part in parts])


class FrameEmbedder(nn.Module):
    """An image-text model without its text encoder. A clip's embedding is the mean of its frames' embeddings."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.model = whole
        for name in OF_TEXT:
            setattr(whole, name, None)

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        frames = self.model.get_image_features(pixel_values=clips.flatten(0, 1)).pooler_output
        return normalize(mean_row(normalize(frames.float()).unflatten(0, clips.shape[:2]), lengths)), None

    def adapted(self, texts: Tensor, patches: Tensor | None) -> Tensor:
        return texts


class ClipEmbedder(FrameEmbedder):
    """X-CLIP, which also adapts each text to the patches of each clip."""

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        model = self.model
        if clips.shape[1] != (frames := model.config.vision_config.num_frames):
            raise UserError(f"This model takes exactly {frames} frames. Set clip.frames={frames}.")
        output = model.get_video_features(pixel_values=clips)
        patches = model.prompts_visual_layernorm(output.last_hidden_state[:, 1:]) @ model.prompts_visual_projection
        return normalize(output.pooler_output.float()), patches.unflatten(0, clips.shape[:2]).mean(1)

    def adapted(self, texts: Tensor, patches: Tensor | None) -> Tensor:
        return texts + self.model.prompts_generator(texts, patches)


class Matcher(Network):
    """Passes the clip's embedding to its head. After a call of `match`, it compares the embedding with texts."""

    backbone: FrameEmbedder
    texts: Tensor | None

    def __init__(self, plain: Network, settings: VideoText) -> None:
        super().__init__(plain.backbone, plain.head, plain.mean, plain.std, plain.features)
        self.settings = settings
        self.register_buffer("texts", None)
        self._train_only_for_texts(False)

    def match(self, count: int) -> None:
        """Makes the network output a logit for each of `count` texts. The caller then puts their embeddings in `texts`.

        Training learns `shifts`, an offset for each embedding, in units of the embedding's norm.
        """
        self.head = nn.Sequential()
        self.texts = torch.ones(count, self.features)
        self.shifts = nn.Parameter(torch.zeros_like(self.texts))
        self._train_only_for_texts(True)
        self.settings.freeze_parts(self.backbone)

    def _train_only_for_texts(self, on: bool) -> None:
        """Freezes or unfreezes the weights that only text matching uses, as DDP would wait for unused ones."""
        for name, parameter in self.backbone.model.named_parameters():
            if name.startswith(("logit_scale", "prompts_")):
                parameter.requires_grad_(on)

    def forward(self, inputs: Tensor, lengths: Tensor | None = None, **extras: Tensor) -> Tensor:
        clips, patches = self.backbone((inputs.float() - self.mean) / self.std, lengths)
        if self.texts is None:
            with torch.autocast(inputs.device.type, enabled=False):
                return self.head(clips)
        texts = self.texts + self.shifts * self.texts.norm(dim=1, keepdim=True)
        texts = normalize(self.backbone.adapted(texts.expand(clips.shape[0], -1, -1), patches).float(), dim=2)
        return self.backbone.model.logit_scale.exp() * (clips[:, None] * texts).sum(2)
