"""`fields=[tokens]`."""

from typing import Annotated

import numpy as np
import pydantic

from pipeline.common.clock import end_time, frame_times
from pipeline.errors import BadFile, UserError
from pipeline.hub.fetching import processor_of
from pipeline.hub.prompts import IGNORE_INDEX, Turn, UnusableExample, tokenise
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field
from pipeline.loading.fields.view import ClipView, Context, ItemClips
from pipeline.records import Catalog


class Tokens(Field):
    """The item's conversation in a vision-language model's own template, with the times at which a player shows the
    frames. It gives `input_ids`, `attention_mask` and `labels`, each `[B, max_tokens]` and padded at the end. A label
    is -100 unless its token is part of an answer. It needs `task=chat`.
    """

    reads_columns = ("question",)

    processor: str  # the name or the absolute folder of the model
    # The most tokens in an example. A longer one is never truncated. It is treated like a damaged clip: it is reported
    # and counted, and replaced in training.
    max_tokens: Annotated[int, pydantic.Field(ge=1, le=2**20)] = 8192

    def layout(self, frames: int) -> np.dtype:
        return np.dtype([(part, np.int64, (self.max_tokens,)) for part in ("input_ids", "attention_mask", "labels")])

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        if not context.collate.makes_pictures:
            raise UserError("fields=[tokens] needs resized frames. Use collate=center_crop.")
        size = context.frame.shape[1:]
        padding = processor_of(self.processor).tokenizer.pad_token_id or 0
        for number, row in enumerate(clips.rows.tolist()):
            clip = ClipView(context, clips, number)
            times = clip.times.tolist()
            try:
                tokens, labels = tokenise(self.processor, _turns(clip), size, times, _end(context.catalog, clip.item))
            except UnusableExample as error:
                raise BadFile(clip.path, str(error)) from None
            if len(tokens) > self.max_tokens:
                raise BadFile(
                    clip.path,
                    f'its example "{clip.columns["question"][:40]}" has {len(tokens):,} tokens, and the limit is '
                    f"{self.max_tokens:,} (fields.tokens.max_tokens). Shorten it, or lower clip.frames",
                )
            out[row] = padding, 0, IGNORE_INDEX
            for part, values in {"input_ids": tokens, "attention_mask": 1, "labels": labels}.items():
                out[part][row, : len(tokens)] = values
        return {}


def _turns(clip: ClipView) -> list[Turn]:
    columns = clip.columns
    answer = [{"role": "assistant", "content": columns["answer"]}] if columns.get("answer") else []
    return [*columns.get("history", []), {"role": "user", "content": columns["question"]}, *answer]


def _end(catalog: Catalog, item: int) -> float:
    """Returns the time when the item's last frame ends. That is the video's length, unless the item is a segment."""
    index = catalog.stored(item).index
    stop = catalog.firsts[item] + catalog.lengths[item]
    return round(float(end_time(index) if stop == index.length else frame_times(index, np.array([stop]))[0]), 6)
