"""`task=timeline`: the network learns which share of a clip's frames each class has.

So any backbone serves, though it gives one answer for a whole clip. As a window slides over a boundary, the shares
cross one half when the boundary is in the window's middle.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from pipeline.catalog.labels import Labels
from pipeline.domains.timelines import metrics
from pipeline.domains.timelines.evaluation import TimelineEvaluation, Timelines
from pipeline.domains.timelines.field import FrameLabels
from pipeline.domains.timelines.frame_runs import COLUMN, true_runs
from pipeline.domains.timelines.intervals import IntervalOptions, Intervals
from pipeline.domains.timelines.sampler import Sliding
from pipeline.errors import UserError
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.sampling.clips.dense import Dense
from pipeline.sampling.sliding import clip_frames
from pipeline.settings import Share
from pipeline.tasks.base import Task, outputs_of
from pipeline.tasks.evaluation import Evaluation, Results

log = logging.getLogger(__name__)
NEEDS = "task=timeline needs sampler=by_time and fields=[frame_labels], as in experiment=timeline."


class Timeline(IntervalOptions, Task):
    """Predicts when each class occurs in long recordings. The network gives one answer for a clip, and learns which
    fraction of the clip's frames each class has.
    """

    headline = ("frame_f1", "segment_f1_50")
    goal = "frame_f1"
    report_sections = (f"{__package__}.report.TimelineSection",)

    smooth: Annotated[int, Field(ge=0, le=1000)] = 1  # smooths each window's scores with this many windows on each side
    threshold: Share = 0.5  # for multi-label data: the score from which a class is predicted

    def labels(self) -> Labels:
        return Intervals(**self.model_dump(include=set(IntervalOptions.model_fields)))

    def threshold_for(self, classes: list[str]) -> float | None:
        """Returns the threshold for multi-label data, or None if each frame has exactly one class."""
        return None if self.background in classes else self.threshold

    def output_size(self, catalog: Catalog) -> int:
        if not set(catalog.classes) - {self.background}:
            raise UserError("No interval is marked. Name a table of them with data.annotations.")
        return len(catalog.classes)

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        if COLUMN not in spec.fields:
            raise UserError(NEEDS)
        multilabel = self.threshold_for(spec.classes) is not None
        network.multilabel = multilabel  # type: ignore[assignment]  # new files have no labels that would show it
        return network

    def initialize(self, network: Any, builder: BatchBuilder) -> None:
        slides = isinstance(builder.schedule.sampler.validation(), Sliding)
        if not slides or not isinstance(builder.fields.get(COLUMN), FrameLabels):
            raise UserError(NEEDS)
        if network.multilabel:
            log.info("A frame may have several classes, so each gets a score of its own.")
        _warn_of_unlearnable(builder)

    def step(self, network: Any, batch: Batch) -> dict[str, Tensor]:
        logits = outputs_of(network, batch)
        scores = logits.sigmoid() if network.multilabel else logits.softmax(1)
        labels = batch.fields.get(COLUMN)
        if labels is None or (not network.training and (labels < 0).any()):  # new files have no labels
            return {"scores": scores}
        if network.multilabel:
            loss = binary_cross_entropy_with_logits(logits, labels.mean(1), reduction="none").mean(1)
        else:
            loss = cross_entropy(logits, one_hot(labels, logits.shape[1]).float().mean(1), reduction="none")
        return {"loss": loss, "scores": scores}

    def evaluation(self, catalog: Catalog) -> Evaluation:
        return TimelineEvaluation(catalog, self.smooth, self.threshold_for(catalog.classes))

    def metrics(self, results: Results) -> dict[str, float]:
        assert isinstance(results, Timelines)
        column = true_runs(results.catalog)
        if not column:
            return {}
        baselines = metrics.baselines(results.pairs, results.spans, results.counts, column.background)
        return results.means | metrics.overall(results.counts, column.background) | baselines

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        assert isinstance(results, Timelines)
        return metrics.per_class(results.counts, results.catalog.classes)

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        assert isinstance(results, Timelines)
        return results.records(self.background)

    def describe(self, prediction: Mapping[str, Any]) -> str:
        seconds: Counter[str] = Counter()
        for interval in prediction["prediction"]:
            seconds[interval["label"]] += interval["end"] - interval["start"]
        return "; ".join(f"{name} {total:.1f} s" for name, total in seconds.most_common())


def _warn_of_unlearnable(builder: BatchBuilder) -> None:
    catalog = builder.catalog
    clip = builder.schedule.clip.validation()
    column = true_runs(builder.catalog)
    if not column or not clip.is_dense:
        return
    spans = [clip_frames(catalog, item, cast(Dense, clip)) for item in range(len(catalog))]
    clips = np.repeat(spans, np.diff(column.bounds))
    lengths = (column.runs[:, 1] - column.runs[:, 0]) / clips
    for label, name in enumerate(catalog.classes):
        if label == column.background:
            continue
        if not len(class_lengths := lengths[column.runs[:, 2] == label]):
            log.warning(f'No training recording has "{name}". Mark more, or try another data.split_seed.')
        elif np.median(class_lengths) < 2 / 3:
            log.warning(
                f'Most intervals of "{name}" are shorter than two thirds of a clip, and will be missed. '
                "Raise clip.fps or lower clip.frames. For point events, raise task.point_seconds."
            )
