"""What `task=` selects. A task owns its targets, its head, its loss, its metrics and the form of its predictions."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from pipeline.catalog.labels import Labels, OneClass
from pipeline.errors import UserError
from pipeline.loading.batch import Arrays, Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.settings import Settings
from pipeline.tasks import class_scores
from pipeline.tasks.evaluation import Evaluation, Results


def fields_taken(network: nn.Module) -> tuple[str, ...]:
    """A plain module, which declares nothing, takes the inputs and any lengths."""
    return getattr(network, "takes", ("inputs", "lengths"))


def outputs_of(network: nn.Module, batch: Batch) -> Any:
    """Gives the network those of the batch's fields that it takes."""
    fields = {name: batch[name] for name in fields_taken(network) if name in batch}
    # These two go by position, because a `forward` of the user's may have other names for them.
    first = [fields.pop(name) for name in ("inputs", "lengths") if name in fields] if "inputs" in fields else []
    outputs = network(*first, **fields)
    return outputs.float() if isinstance(outputs, Tensor) else outputs


class Task(Settings):
    """A loss, metrics and predictions. A subclass needs `output_size` and `step`.

    Unless it says otherwise, its scores are those of the classes.
    """

    headline: ClassVar[tuple[str, ...]] = ()  # the metrics that summaries, sweeps and curves show beside the loss
    goal: ClassVar[str | None] = "top1"  # the metric whose best value picks best.pt; without it, the lowest loss
    # A metric whose name ends in one of these is better when it is lower. Any other is better when it is higher.
    errors: ClassVar[tuple[str, ...]] = ("loss", "mae", "mse", "error")
    sections: ClassVar[tuple[str, ...]] = ("confusion",)  # of the report: modules in pipeline/reporting/sections
    scores_untrained: ClassVar[bool] = False  # whether a run of 0 epochs validates, and saves, the network as it starts
    averages_views: ClassVar[bool] = True  # whether the mean of the scores of an item's clips means anything
    learns_from_pixels: ClassVar[bool] = False  # whether its targets are the frames themselves, and so flip with them
    rate_on_video: ClassVar[float | None] = None  # its own default of `optimizer.lr`, for a new video model
    own_predict: ClassVar[str] = ""  # the module that writes its table for `predict`, if any
    own_records: ClassVar[str] = ""  # and the one whose `records` gives those of `pipeline.load(run).predict`

    @property
    def mixes_clips(self) -> bool:
        """Whether training blends the clips of a batch, as mixup does."""
        return False

    def labels(self) -> Labels:
        """How the data's labels are to be read."""
        return OneClass()

    def output_size(self, catalog: Catalog) -> int:
        """The width of the network's linear head."""
        raise NotImplementedError

    def wrap_network(self, network: Network, builder: BatchBuilder, *, fresh: bool) -> Network:
        """May put the model's backbone into a network of another kind, before `attach`."""
        return network

    def attach(self, network: Network, builder: BatchBuilder, *, fresh: bool) -> None:
        """May replace `network.head`, and add modules or buffers, which are then trained and saved with the rest.

        Unless the network is `fresh`, a checkpoint is about to fill it, and the data may have no labels.
        """

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Values for each clip, `[B]`, whose means are logged. "loss" is the one that is trained on.

        "scores", `[B, ...]`, are not logged. Validation averages them over each item's clips, for `metrics`.
        """
        raise NotImplementedError

    def after_step(self, network: Network) -> None:
        """Follows each optimizer step, for state that no gradient moves."""

    def evaluation(self, catalog: Catalog) -> Evaluation:
        return Evaluation(catalog)

    def metrics(self, results: Results) -> dict[str, float]:
        """The figures of a whole validation. One called "baseline_NAME" is shown beside NAME, as its trivial score."""
        return class_scores.metrics(results) if class_scores.are_in(results) else results.means

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        """A table of figures, with a row for each class, for `clipline evaluate`."""
        return class_scores.per_class(results) if class_scores.are_in(results) else {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """A record for each of `results.items`: its "prediction", and its true "label" where that is known."""
        if class_scores.are_in(results):
            return class_scores.predictions(results)
        return ({"prediction": scores.tolist()} for scores in results.scores)

    def describe(self, prediction: Mapping[str, Any]) -> str:
        """What `clipline predict` prints after a file's path."""
        best = prediction["prediction"]
        if isinstance(best, str) and "scores" in prediction:
            return f"{best}\t{prediction['scores'][best]:.3f}"
        return str(best)

    def example_text(self, prediction: Mapping[str, Any]) -> str:
        """What stands beside a clip in the report's section "examples"."""
        return self.describe(prediction)

    def predicted_marks(self, prediction: Mapping[str, Any], clip: Arrays) -> Arrays:
        """For that section too: the prediction as values of the clip's own fields, which are drawn on its frames."""
        return {}

    def merit(self, metrics: Mapping[str, float]) -> list[float]:
        """Orders validation results. The highest is kept as the best checkpoint."""
        goal = self.goal or ""
        # Ours are spelt right, and are absent only where they mean nothing, as in a validation without any event.
        is_ours = next(base for base in type(self).__mro__ if "goal" in vars(base)).__module__.startswith("pipeline.")
        if goal and goal not in metrics and not is_ours:
            known = ", ".join(name for name, value in metrics.items() if isinstance(value, float))
            raise UserError(
                f'The goal of {type(self).__name__} is "{goal}", and its validation has only {known}. '
                "Correct it, and add resume=auto."
            )
        sign = -1 if goal.endswith(self.errors) else 1
        return [sign * metrics.get(goal, 0), -metrics["loss"]]
