"""Validation that keeps each window's scores, and turns them into a timeline of each recording."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from pipeline.domains.timelines.frame_runs import as_runs, frame_edges, true_runs, within
from pipeline.domains.timelines.labelling import Interval, ScoredWindow, label_frames
from pipeline.domains.timelines.metrics import Pair, class_counts, mistakes
from pipeline.errors import BadFile
from pipeline.plans import Receipt
from pipeline.records import Catalog
from pipeline.seeding import Ints
from pipeline.tasks.evaluation import Evaluation, Ranks, Results

WORST = 6
PICTURE_FRAMES = 3
PICTURE_SIZE = (160, 160)
Scored = tuple[int, int, ScoredWindow]  # a window's first frame, its last frame, and its scores


@dataclass(frozen=True, eq=False)
class Timelines(Results):
    spans: list[range]  # the frames of each of `items` that were scored
    intervals: list[list[Interval]]

    def take(self, rows: Ints) -> Self:
        spans, intervals = [self.spans[row] for row in rows], [self.intervals[row] for row in rows]
        return replace(super().take(rows), spans=spans, intervals=intervals)

    @cached_property
    def pairs(self) -> list[Pair]:
        """Returns the true and the predicted runs of each recording, or an empty list if there are no labels."""
        if not (column := true_runs(self.catalog)):
            return []
        true = (within(column.of(item), span.start, span.stop) for item, span in zip(self.items, self.spans))
        return list(zip(true, map(as_runs, self.intervals)))

    @cached_property
    def counts(self) -> Ints:
        return class_counts(self.pairs, len(self.catalog.classes))

    def records(self, background: str) -> Iterator[dict[str, Any]]:
        """Yields the records for predictions.jsonl. They hold all that the report shows, so it needs no video."""
        classes = self.catalog.classes
        worst = self._worst()
        for row, (item, span) in enumerate(zip(self.items.tolist(), self.spans)):
            edges = frame_edges(self.catalog.stored(item).index)
            true = self.pairs[row][0].tolist() if self.pairs else None
            yield {
                **_place(edges, span.start, span.stop),
                "background": background if background in classes else None,
                "label": None if true is None else [_place(edges, a, b) | {"label": classes[c]} for a, b, c in true],
                "prediction": [
                    _place(edges, first, stop) | {"label": classes[label], "score": round(score, 4)}
                    for first, stop, label, score in self.intervals[row]
                ],
                **({"mistakes": worst[item]} if item in worst else {}),
            }

    def _worst(self) -> dict[int, list[dict[str, Any]]]:
        """Returns the longest mistakes of the whole validation, by item."""
        candidates = []
        for item, pair in zip(self.items.tolist(), self.pairs):
            edges = frame_edges(self.catalog.stored(item).index)
            candidates += [(_place(edges, mistake.first, mistake.stop), item, mistake) for mistake in mistakes(*pair)]
        candidates.sort(key=lambda candidate: candidate[0]["start"] - candidate[0]["end"])
        worst = defaultdict(list)
        classes = self.catalog.classes
        for place, item, (first, stop, true, predicted) in candidates[:WORST]:
            names = {"label": [classes[i] for i in true], "prediction": [classes[i] for i in predicted]}
            worst[item].append(place | names | {"picture": _picture(self.catalog, item, first, stop)})
        return worst


class TimelineEvaluation(Evaluation):
    def __init__(self, catalog: Catalog, smooth: int, threshold: float | None) -> None:
        super().__init__(catalog)
        self.smooth = smooth
        self.threshold = threshold
        self.windows: list[tuple[int, Scored]] = []  # each window with its item

    def add_scores(self, receipt: Receipt, scores: np.ndarray) -> None:
        super().add_scores(receipt, scores)
        for item, frames, row in zip(receipt.items.tolist(), receipt.frames, scores):
            self.windows.append((item, (int(frames.min()), int(frames.max()), ScoredWindow(float(frames.mean()), row))))

    def merge(self, world: Ranks) -> None:
        super().merge(world)
        self.windows = [window for part in world.gather(self.windows) for window in part]

    def results(self) -> Timelines:
        whole = super().results()
        spans = []
        intervals = []
        by_item: dict[int, dict[int, Scored]] = defaultdict(dict)
        for item, scored in self.windows:
            by_item[item][scored[0]] = scored  # a val_steps_per_epoch longer than a pass repeats some windows
        for item in whole.items.tolist():
            firsts, lasts, windows = zip(*(by_item[item][first] for first in sorted(by_item[item])))
            # The windows reach both ends, unless val_steps_per_epoch or damage has left some out.
            end = int(self.catalog.firsts[item] + self.catalog.lengths[item])
            spans.append(range(firsts[0], min(end, 2 * lasts[-1] - firsts[-1] + 1)))
            intervals.append(label_frames(windows, spans[-1], self.smooth, self.threshold))
        return Timelines(self.catalog, whole.means, whole.items, whole.scores, spans, intervals)


def _place(edges: np.ndarray, first: int, stop: int) -> dict[str, Any]:
    return {"start": round(float(edges[first]), 3), "end": round(float(edges[stop]), 3), "frames": [first, stop]}


def _picture(catalog: Catalog, item: int, first: int, stop: int) -> str | None:
    """Returns a few frames side by side, as a JPEG in base64."""
    if catalog.layout(item).base != np.uint8 or catalog.layout(item).shape[2:] != (3,):
        return None
    numbers = np.unique(first + (stop - first) * (2 * np.arange(PICTURE_FRAMES) + 1) // (2 * PICTURE_FRAMES))
    catalog, item = catalog.owner(item)
    with suppress(BadFile):
        path = catalog.root / catalog.path(item)
        content = io.BytesIO()
        frames = catalog.reader.finish(path, catalog.reader.read(path, catalog.stored(item).index, numbers)).data
        cells = [ImageOps.contain(Image.fromarray(np.asarray(frame)), PICTURE_SIZE) for frame in frames]
        strip = np.hstack([np.asarray(ImageOps.expand(cell, (0, 0, 4, 0), "white")) for cell in cells])
        Image.fromarray(strip).save(content, "JPEG", quality=85)
        return base64.b64encode(content.getvalue()).decode()
    return None
