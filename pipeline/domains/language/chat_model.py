"""`model=chat`."""

import logging
import re
from collections.abc import Mapping
from typing import Any, Literal

import torch
import xxhash
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pipeline.errors import Diagnostic, UserError, missing_extra
from pipeline.hub.fetching import change_config, config_of, fetching, processor_of, source_of, transformers
from pipeline.hub.pictures import read_processor
from pipeline.hub.prompts import model_inputs
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.collate.base import Collate
from pipeline.models.base import Model
from pipeline.models.network import Network
from pipeline.models.pretrained import departures
from pipeline.runs.checkpoints import load_checkpoint
from pipeline.runs.folder import Run
from pipeline.sampling.clips.base import Clip

log = logging.getLogger(__name__)
ANY_SIZE = {"size": 448, "center_fraction": 1.0, "whole_frame": True}  # a multiple of the usual patches, 28 and 32
MOST_FRAMES = 64
BASE = "base_digest"  # the checkpoint's key for the digest of the base model
_untraced_inputs = torch.compiler.disable(model_inputs)  # the processor is plain Python, and slow to compile


class Chat(Model):
    """A vision-language model of transformers that takes video, such as SmolVLM2, for `task=chat`. Checkpoints hold
    only the weights that learn, so a run goes on needing the model itself. It needs the `chat` extra.
    """

    takes_fields = ("inputs", "times", "tokens")
    takes_kwargs = True
    saved_as = "adapter"

    name: str  # its name on huggingface.co, or its folder
    source: str = ""  # the same as `name`, but a folder is made absolute. It is filled in for you.
    # The rank of LoRA on the linear layers of the language model. With 0, all weights learn, apart from `freeze`.
    lora_rank: NonNegativeInt = 8
    lora_alpha: PositiveFloat = 16  # LoRA's updates are scaled by this over the rank. `dropout` also applies to LoRA.
    dtype: Literal["float32", "bfloat16"] = "float32"  # the base model's type. LoRA's weights are float32.
    max_tokens: PositiveInt = 8192  # the model's token limit, and the default of `fields.tokens.max_tokens`
    recompute: bool = False  # turns on activation checkpointing, which saves memory by recomputing each layer

    @classmethod
    def published(cls, name: str) -> dict[str, Any]:
        config = config_of(name, "chat")
        processor = processor_of(source_of(name))
        if not getattr(processor, "video_processor", None) or not processor.chat_template:
            raise UserError(f"model.name: {name} is made for single images, or has no chat template. Try SmolVLM2.")
        with fetching(name):
            expects = read_processor(processor.video_processor, takes_video=True) or dict(ANY_SIZE)
        expects["frames"] = processor.video_processor.num_frames or MOST_FRAMES
        room = min(config.get_text_config().max_position_embeddings, processor.tokenizer.model_max_length, 2**15)
        return {"source": source_of(name), "expects": expects, "max_tokens": room}

    @property
    def is_pretrained(self) -> bool:
        return True

    def diagnose(self, clip: Clip, collate: Collate) -> list[Diagnostic]:
        return departures(self, collate, clip.longest, may_take_fewer=True)

    def build_network(self, spec: BatchSpec, *, load_pretrained: bool = True) -> Network:
        shapes = spec.shapes(["inputs", "times", "input_ids", "attention_mask"])
        if self.extra_inputs or self.standardize:
            raise UserError("model=chat takes no model.extra_inputs or model.standardize. Put words in the question.")
        source = self.source or source_of(self.name)
        config = change_config(config_of(source, "chat"), self.init_kwargs)
        with fetching(source):
            model = transformers().AutoModelForImageTextToText.from_pretrained(
                source, config=config, trust_remote_code=False, weights_only=True, dtype=getattr(torch, self.dtype)
            )
        if self.recompute:
            model.activation_checkpointing_enable()
        self.freeze_parts(model)
        network = ChatNetwork(self._with_lora(model) if self.lora_rank else model, source)
        network.takes = tuple(shapes)
        if load_pretrained:
            network.require_same_base(self.load_earlier_backbone(network))
        return network.train()

    def _with_lora(self, model: Any) -> nn.Module:
        try:
            import peft
        except ImportError:
            raise missing_extra("chat", "peft") from None
        decoder = model.get_decoder()
        prefix = next(name for name, module in model.named_modules() if module is decoder)
        layers = {name.rpartition(".")[2] for name, module in decoder.named_modules() if isinstance(module, nn.Linear)}
        pattern = rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(layers))})"
        options = {"r": self.lora_rank, "lora_alpha": self.lora_alpha, "lora_dropout": self.dropout}
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=pattern, **options))  # type: ignore[arg-type]

    def save_for_others(self, network: Any, run: Run) -> None:
        if checkpoint := run.best_checkpoint():
            network.load_state_dict(load_checkpoint(checkpoint)["model"])
            options = {"save_embedding_layers": False} if self.lora_rank else {}  # otherwise peft would query the hub
            network.backbone.save_pretrained(run.folder / self.saved_as, **options)
            processor_of(network.source).save_pretrained(run.folder / self.saved_as)
            log.info(f"{run.folder / self.saved_as} has the weights of {checkpoint.name}, for plain transformers.")


class ChatNetwork(Network):
    """Wraps the chat model. Its state dict holds only the trainable weights, and a digest of the frozen ones."""

    backbone: Any

    def __init__(self, model: nn.Module, source: str) -> None:
        super().__init__(model, nn.Sequential(), torch.zeros(()), torch.ones(()))
        self.source = source
        self.base_digest = self._digest_frozen()

    def _digest_frozen(self) -> int:
        """Returns a digest of the frozen weights. They are rounded to bfloat16, so it is the same for any `dtype`."""
        digest = xxhash.xxh3_64()
        for _, weight in sorted(self.named_parameters()):
            if not weight.requires_grad:
                digest.update(weight.to(torch.bfloat16).flatten().view(torch.uint8).numpy().data)
        return digest.intdigest() >> 1

    def require_same_base(self, state: Mapping[str, Any]) -> None:
        """Raises if the state was trained on another base model. Checkpoints of 0.3 have no digest, and always pass."""
        if int(state.get(BASE, self.base_digest)) != self.base_digest:
            raise UserError(
                f"{self.source} is not the base model that this run was trained on: its weights have changed. "
                "Put that one back, or name its folder with model.name=FOLDER model.source=FOLDER."
            )

    def _frozen(self) -> set[str]:
        return {name for name, value in self.named_parameters(remove_duplicate=False) if not value.requires_grad}

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        frozen = self._frozen()
        state = {name: value for name, value in super().state_dict(*arguments, **options).items() if name not in frozen}
        return state | {BASE: torch.tensor(self.base_digest)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        self.require_same_base(state_dict)
        current = super().state_dict()
        learnt = {name: value for name, value in state_dict.items() if name != BASE}
        return super().load_state_dict({name: current[name] for name in self._frozen()} | learnt, strict, assign)

    def forward(  # type: ignore[override]
        self, inputs: Tensor, *, times: Tensor, input_ids: Tensor, attention_mask: Tensor, places: Tensor | int = 0
    ) -> Tensor:
        """Returns the logits at `places`, by default at all positions. Those can take more memory than the model."""

        arguments = _untraced_inputs(self.source, inputs, times, input_ids, attention_mask)
        return self.backbone(**arguments, logits_to_keep=places, use_cache=False).logits

    def answer(self, clip: Tensor, times: Tensor, prompt: Tensor, most_tokens: int) -> Tensor:
        """Generates the tokens that follow one clip's prompt, by greedy decoding."""
        arguments = model_inputs(self.source, clip[None], times[None], prompt[None], torch.ones_like(prompt[None]))
        return self.backbone.generate(**arguments, max_new_tokens=most_tokens, do_sample=False)[0, len(prompt) :]
