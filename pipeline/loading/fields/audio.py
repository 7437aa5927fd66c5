"""`fields=[audio]`."""

import math
from typing import Annotated

import numpy as np
import pydantic

from pipeline.audio.reader import SoundReader, heard
from pipeline.common.clock import TOLERANCE, frame_times
from pipeline.loading.collate.base import Drawn
from pipeline.loading.fields.base import Field, Request, Trace
from pipeline.loading.fields.view import Context, ItemClips
from pipeline.plans import BatchPlan
from pipeline.records import Catalog, Reader
from pipeline.seeding import Ints


class Window(Field):
    """The base of the audio fields: a window of `seconds` that begins when the clip's first frame appears."""

    seconds: Annotated[float, pydantic.Field(ge=0.01, le=600)] = 1.0  # how long the sound lasts, at most 600
    # The stream that holds the sound. If `data.streams` has a column of this name, only the sound of that column's
    # files is read. Otherwise the sound comes from each video itself.
    stream: str = "audio"

    def start(self, catalog: Catalog, item: int, frames: Ints) -> float:
        """Returns the time at which the clip's first frame appears, in seconds on the sound's clock."""
        return frame_times(catalog.stored(item).index, frames[:1])[0] + catalog.streams[self.stream].offsets[item]

    def heard(self, catalog: Catalog, item: int, start: float) -> float:
        return heard(catalog.stream(self.stream).stored(item).index, start, start + self.seconds)


class Audio(Window):
    """The sound from the moment that the clip's first frame appears, as float32 `[B, channels, samples]` from -1 to 1.

    Where the file has no sound, the value is silence, and the clip counts as padded. `has_audio` is false if the whole
    window has none.
    """

    value_kind = "sound"

    rate: Annotated[int, pydantic.Field(ge=1000, le=192_000)] = 16_000  # samples a second, from 1,000 to 192,000
    channels: Annotated[int, pydantic.Field(ge=1, le=7)] = 1  # the file's channels are mixed to this many, at most 7

    @property
    def samples(self) -> int:
        return round(self.seconds * self.rate)

    def stream_readers(self) -> dict[str, Reader]:
        return {self.stream: SoundReader(rate=self.rate, channels=self.channels)}

    def plan(self, plan: BatchPlan, context: Context) -> Request:
        """Requests the whole seconds that each window overlaps. A window of 1 s from 2.3 s needs seconds 2 and 3."""
        catalog = context.catalog
        items = plan.items.tolist()
        starts = [self.start(catalog, item, frames) for item, frames in zip(items, plan.frames)]
        firsts = np.array([round(start * self.rate) for start in starts], np.int64)[:, None]
        seconds = firsts // self.rate + np.arange(math.ceil(self.seconds) + 1)
        seconds = np.minimum(seconds, (firsts + self.samples - 1) // self.rate)
        frames = seconds.clip(0, catalog.stream(self.stream).lengths[plan.items, None] - 1)
        lacks = [self.heard(catalog, item, start) < self.seconds - TOLERANCE for item, start in zip(items, starts)]
        return Request(
            np.dtype((np.float32, (self.channels, self.samples))), frames, np.array(lacks, bool), self.stream
        )

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        length = context.catalog.stream(self.stream).lengths[clips.item]
        for row, frames, picks in zip(clips.rows.tolist(), clips.input_frames, clips.picks.tolist()):
            second, within = divmod(round(self.start(context.catalog, clips.item, frames) * self.rate), self.rate)
            parts = [clips.data[pick] * (0 <= second + at < length) for at, pick in enumerate(picks)]
            out[row] = np.concatenate(parts, axis=1)[:, within:][:, : self.samples]
        return {}

    def drawn_trace(self, value: np.ndarray) -> Trace | None:
        return Trace(value.T, self.rate)


class HasAudio(Window):
    """Whether the file has any sound in the `seconds` after the clip's first frame appears."""

    def layout(self, frames: int) -> np.dtype:
        return np.dtype(bool)

    def fill_item(self, clips: ItemClips, out: np.ndarray, context: Context) -> dict[int, Drawn]:
        for row, frames in zip(clips.rows.tolist(), clips.input_frames):
            start = self.start(context.catalog, clips.item, frames)
            out[row] = self.heard(context.catalog, clips.item, start) > TOLERANCE
        return {}
