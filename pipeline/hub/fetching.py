"""Loads a model's config, processor and weights, and says what kind of model it is."""

import difflib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from pipeline.errors import UserError, brief, missing_extra

# Each video model, with the key of its config that says how many frames it was trained on.
VIDEO = {"vjepa2": "frames_per_clip", "videomae": "num_frames", "timesformer": "num_frames", "vivit": "num_frames"}
NO_PART_OF_THE_BACKBONE = {"id2label", "label2id", "architectures", "transformers_version", "dtype", "torch_dtype"}
LOADS_CODE = {"auto_map", "attn_implementation", "experts_implementation", "quantization_config"}
# Each kind of model, with the words that tell a user what it is and how to use it.
KINDS = {
    "video": "a video model that knows no text. Use it with model=huggingface",
    "image": "an image model that knows no text. Use it with model=huggingface",
    "image-text": "an image-text model, which matches pictures with texts. Use experiment=zero_shot or clipline search",
    "video-text": "a video-text model, which matches clips with texts. Use experiment=zero_shot or clipline search",
    "chat": "a vision-language model, which writes answers. Use experiment=chat",
    "other": "a model for text or sound, which takes no pictures. Name an image or video model",
}


def transformers() -> Any:
    """Imports the transformers package, or says how to install it."""
    try:
        import transformers
    except ImportError:
        raise missing_extra("huggingface", "transformers") from None
    return transformers


@contextmanager
def fetching(name: str) -> Iterator[str]:
    """Yields the name to load, and turns errors in the block into a `UserError`.

    It silences the warnings of transformers, which would list every weight of the old head as unexpected.
    """
    logging = transformers().logging
    before, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not os.isatty(2):
        logging.disable_progress_bar()
    try:
        yield os.path.expanduser(name)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"model.name: {name} needs another package. {' '.join(str(error).split())[:200]}") from None
    except Exception as error:  # the hub, the files and each processor have errors of their own
        raise UserError(
            f"model.name: {name} cannot be loaded ({brief(error)}). Name an image or video model that is built into "
            "transformers, on huggingface.co or in a folder with its config, processor and weights."
        ) from None
    finally:
        logging.set_verbosity(before)
        if had_bars:
            logging.enable_progress_bar()


def source_of(name: str) -> str:
    """Returns a local folder's absolute path, or a hub name unchanged, so that it works in any working folder."""
    folder = os.path.expanduser(name)
    return os.path.abspath(folder) if os.path.isdir(folder) else name


def config_of(name: str, *kinds: str) -> Any:
    """Loads the model's config. If the model is none of these `kinds`, it raises an error that says what it is."""
    with fetching(name) as source:
        config = transformers().AutoConfig.from_pretrained(source, trust_remote_code=False)
    if (kind := kind_of(config)) not in kinds:
        raise UserError(f"model.name: {name} is {KINDS[kind]}.")
    return config


def kind_of(config: Any) -> str:
    """Returns the kind of model that a config describes."""
    from transformers.models.auto import image_processing_auto, modeling_auto

    members = {
        "video": VIDEO,
        "video-text": ["xclip"],
        "image-text": modeling_auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        "chat": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        "image": image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES,
    }
    has_pictures = any(hasattr(config, key) for key in ("image_size", "num_channels", "vision_config"))
    return next(
        (kind for kind, types in members.items() if config.model_type in types), "image" if has_pictures else "other"
    )


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that are needed to rebuild the backbone, without any key that could load code."""
    left_out = NO_PART_OF_THE_BACKBONE | LOADS_CODE
    kept = {key: value for key, value in config.items() if key not in left_out and not str(key).startswith("_")}
    return {key: plain_config(value) if isinstance(value, dict) else value for key, value in kept.items()}


def change_config(config: Any, changes: Mapping[str, Any] | None) -> Any:
    """Sets each key in the config, its `vision_config` and its `text_config`, wherever that key exists."""
    halves = [getattr(config, name, None) for name in ("vision_config", "text_config")]
    for key, value in (changes or {}).items():
        owners = [part for part in (config, *halves) if part and key in plain_config(part.to_dict())]
        if not owners:
            close = difflib.get_close_matches(key, plain_config(config.to_dict()), 4, 0.4)
            raise UserError(
                f"model.init_kwargs: this model's config has no {key}. The nearest are: {', '.join(close)}."
            )
        for owner in owners:
            try:
                setattr(owner, key, value)
            except Exception as error:  # its checks have errors of their own
                raise UserError(f"model.init_kwargs: {key} cannot be {value} ({brief(error)}).") from None
    return config


@cache
def processor_of(source: str) -> Any:
    """Loads a model's processor, once in each process. Forked workers inherit it."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads would not survive a fork
    with fetching(source):
        return transformers().AutoProcessor.from_pretrained(source, trust_remote_code=False)
