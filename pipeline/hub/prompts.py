"""Turns a conversation about a clip into a vision-language model's inputs, with its own template and processor."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from pipeline.errors import UserError
from pipeline.hub.fetching import processor_of
from pipeline.hub.pictures import read_processor

VIDEO_MARK = "<video>"  # where the clip stands in a turn's text
IGNORE_INDEX = -100  # the label that transformers ignores in the loss, for tokens outside the answers
TICKS = 1_000_000  # ticks in a second

Turn = dict[str, str]  # its "role" and "content"


class UnusableExample(Exception):
    """One example cannot be given to the model."""


def video_options(source: str, size: Sequence[int], times: Sequence[float], end: float) -> dict[str, Any]:
    """Returns options that stop a processor from sampling frames itself, and from making up their times.

    A processor computes a frame's time as its number divided by a constant rate. So we describe a video with a million
    frames a second, from which our frames were taken. That gives the right times for uneven timing too.
    """
    ticks = [round(time * TICKS) for time in times]
    spacing = (ticks[-1] - ticks[0]) / (len(ticks) - 1) if ticks[-1] > ticks[0] else TICKS
    # Some models take the spacing of the frames from `total_num_frames`, and others the length from `duration`.
    metadata = {"total_num_frames": spacing * len(ticks), "fps": TICKS, "frames_indices": ticks, "duration": end}
    is_resized = tuple(size) == (native_size(source),) * 2
    return {"do_sample_frames": False, "video_metadata": [metadata], **({"do_resize": False} if is_resized else {})}


@cache
def native_size(source: str) -> int | None:
    """Returns the side length of the frames that the model takes, or None if it varies."""
    expects = read_processor(processor_of(source).video_processor, takes_video=True)
    return expects and expects["size"]  # type: ignore[return-value]


def tokenise(
    source: str, turns: Sequence[Turn], size: Sequence[int], times: Sequence[float], end: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a conversation's tokens and their labels.

    If the last turn is a question, the tokens end where the answer would begin.
    """
    processor = processor_of(source)
    if sum(turn["content"].count(VIDEO_MARK) for turn in turns) > 1:
        raise UnusableExample(f"its text has {VIDEO_MARK} more than once")
    for turn in turns:
        text = turn["content"].replace(VIDEO_MARK, "")
        if special := next((token for token in _special_tokens(source) if token in text), None):
            raise UnusableExample(f'its text has "{special}", which the model would take for one of its own marks')
    blank = torch.zeros(len(times), 3, *size, dtype=torch.uint8)  # the tokens depend on its shape alone
    messages = _messages(turns, blank)
    options = video_options(source, size, times, end) | {"do_rescale": False, "do_normalize": False}
    is_open = turns[-1]["role"] != "assistant"
    made = processor.apply_chat_template(
        messages, add_generation_prompt=is_open, tokenize=True, return_dict=True, processor_kwargs=options
    )
    tokens = np.array(made["input_ids"][0])
    labels = np.full(len(tokens), IGNORE_INDEX)
    # The clip comes before every answer, so positions counted from the end do not depend on its many tokens.
    for from_end, token in _answer_tokens(processor, messages, is_open):
        if tokens[from_end] != token:
            raise UserError(f"The answers cannot be found among the tokens of {source}, so it cannot be trained here.")
        labels[from_end] = token
    return tokens, labels


@cache
def _special_tokens(source: str) -> list[str]:
    return [token.content for token in processor_of(source).tokenizer.added_tokens_decoder.values() if token.special]


def _messages(turns: Sequence[Turn], clip: torch.Tensor) -> list[dict[str, Any]]:
    """Converts turns to chat messages. The clip replaces `<video>` in the first question, or else goes at its start."""
    messages: list[dict[str, Any]] = [
        {"role": turn["role"], "content": [{"type": "text", "text": turn["content"]}]} for turn in turns
    ]
    first = next(number for number, turn in enumerate(turns) if turn["role"] == "user")
    before, _, after = turns[first]["content"].rpartition(VIDEO_MARK)
    texts = [[{"type": "text", "text": text.strip()}] if text.strip() else [] for text in (before, after)]
    messages[first]["content"] = [*texts[0], {"type": "video", "video": clip}, *texts[1]]
    return messages


def _answer_tokens(processor: Any, messages: list[dict[str, Any]], is_open: bool) -> list[tuple[int, int]]:
    """Returns the position and ID of each answer's tokens, including its end token. Positions count from the end."""
    text = processor.apply_chat_template(messages, add_generation_prompt=is_open)
    spans = []
    for number in [number for number, message in enumerate(messages) if message["role"] == "assistant"]:
        prompt = processor.apply_chat_template(messages[:number], add_generation_prompt=True)
        answered = processor.apply_chat_template(messages[: number + 1]).rstrip()
        if not (answered.startswith(prompt) and text.startswith(answered)):
            raise UnusableExample(
                "the model's template rewrites its earlier turns, so give each question a row of its own"
            )
        spans.append((len(prompt), len(answered)))
    plain = processor.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    places = range(-len(plain["input_ids"]), 0)
    return [
        (place, token)
        for place, token, (start, stop) in zip(places, plain["input_ids"], plain["offset_mapping"])
        if any(begin < max(stop, start + 1) and start < end for begin, end in spans)
    ]


def model_inputs(
    source: str, inputs: torch.Tensor, times: torch.Tensor, input_ids: torch.Tensor, attention_mask: torch.Tensor
) -> dict[str, torch.Tensor]:
    """Returns the model's arguments, made from these fields of a batch. It cuts off the padding that all clips have."""
    processor = processor_of(source)
    options = [video_options(source, inputs.shape[-2:], clip_times, clip_times[-1]) for clip_times in times.tolist()]
    made = processor(
        text=[processor.video_token] * len(inputs),
        videos=list(inputs),
        **options[0] | {"video_metadata": [option["video_metadata"][0] for option in options]},
        padding=True,
        return_tensors="pt",
    )
    length = max(int(attention_mask.sum(1).max()), 1)
    arguments = {name: torch.as_tensor(value) for name, value in made.items()}
    arguments |= {"input_ids": input_ids[:, :length], "attention_mask": attention_mask[:, :length]}
    if "mm_token_type_ids" in arguments:  # which says for each token whether it is text
        arguments["mm_token_type_ids"] = torch.tensor(
            processor.create_mm_token_type_ids(arguments["input_ids"].tolist())
        )
    return {name: value.to(inputs.device) for name, value in arguments.items()}
