"""What `task=` selects. A task owns its targets, its head, its loss, its metrics and the form of its predictions."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from pipeline.catalog.labels import Labels, OneClass
from pipeline.loading.batch import Batch
from pipeline.loading.batch_spec import BatchSpec
from pipeline.loading.builder import BatchBuilder
from pipeline.models.network import Network
from pipeline.records import Catalog
from pipeline.settings import Settings
from pipeline.tasks import class_scores
from pipeline.tasks.evaluation import Evaluation, Results
from pipeline.tasks.writers import PredictionWriter


def fields_taken(network: nn.Module) -> tuple[str, ...]:
    """Returns the names of the fields that the network takes. A plain module takes `inputs` and any `lengths`."""
    return getattr(network, "takes", ("inputs", "lengths"))


def outputs_of(network: nn.Module, batch: Batch) -> Any:
    """Calls the network with the fields of the batch that it takes, and returns its outputs."""
    fields = {name: batch[name] for name in fields_taken(network) if name in batch}
    # These two go by position, because a `forward` of the user's may have other names for them.
    first = [fields.pop(name) for name in ("inputs", "lengths") if name in fields] if "inputs" in fields else []
    outputs = network(*first, **fields)
    return outputs.float() if isinstance(outputs, Tensor) else outputs


class Task(Settings):
    """A task gives the loss, the metrics and the predictions. A subclass needs `output_size` and `step`.

    By default, its scores are taken to be one for each class.
    """

    headline: ClassVar[tuple[str, ...]] = ()  # the metrics that summaries, sweeps and curves show beside the loss
    goal: ClassVar[str | None] = "top1"  # the metric whose best value picks best.pt; without it, the lowest loss
    # A metric whose name ends in one of these is better when it is lower. Any other is better when it is higher.
    errors: ClassVar[tuple[str, ...]] = ("loss", "mae", "mse", "error")
    # Metrics that get no interval from `clipline evaluate`, because a repeated item would change the others' scores.
    without_interval: ClassVar[tuple[str, ...]] = ()
    # The report shows these sections. Each is "confusion", "tags", "scatter", or the "module.Class" of a
    # `ReportSection`.
    report_sections: ClassVar[tuple[str, ...]] = ("confusion",)
    # Set it if the network is useful before training. A run of 0 epochs then validates and saves it.
    scores_untrained: ClassVar[bool] = False
    # Set it to false if the scores of an item's clips must not be averaged. Each item is then scored on one clip.
    averages_views: ClassVar[bool] = True
    # Whether the metrics still hold for such means. If not, only `predict` takes several views.
    validates_views: ClassVar[bool] = True
    # Set it if the targets are the frames themselves. A mirrored clip is then always safe to train on.
    learns_from_pixels: ClassVar[bool] = False
    # Set it if validation calls the network a varying number of times, as writing a text does. With `parallel=fsdp`,
    # each rank then gathers the whole network to validate a batch.
    generates: ClassVar[bool] = False
    # This replaces the default of `optimizer.lr` for a video model that starts from random weights.
    rate_on_video: ClassVar[float | None] = None

    def labels(self) -> Labels:
        """Says how the data's labels are to be read."""
        return OneClass()

    def output_size(self, catalog: Catalog) -> int:
        """Returns the width of the network's linear head."""
        raise NotImplementedError

    def build_network(self, network: Network, spec: BatchSpec) -> Network:
        """Takes the model's network, and returns the one to train. By default it returns the network unchanged.

        It may replace `network.head`, add modules or buffers, or put the backbone into another network. It is also
        called before a checkpoint is loaded, so whatever needs the data belongs in `initialize`.
        """
        return network

    def initialize(self, network: Network, builder: BatchBuilder) -> None:
        """May check or measure the training data, and set the network's first values. Only a new run calls it."""

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Returns values for each clip, `[B]`, whose means are logged. "loss" is the one that is trained on.

        "scores", `[B, ...]`, are not logged. Validation averages them over each item's clips, for `metrics`.
        `model.compile` compiles a call of the network itself, and not a call of one of its parts.
        """
        raise NotImplementedError

    def after_step(self, network: Network) -> None:
        """Runs after each optimizer step. It may update state that no gradient moves, such as a teacher's weights."""

    def evaluation(self, catalog: Catalog) -> Evaluation:
        """Returns the object that adds up a validation's batches. Override it if an item's mean score is not enough."""
        return Evaluation(catalog)

    def metrics(self, results: Results) -> dict[str, float]:
        """Returns the metrics of a whole validation. "baseline_NAME" is shown beside NAME, as the score of a trivial
        guess.
        """
        return class_scores.metrics(results) if class_scores.has_class_scores(results) else results.means

    def per_class(self, results: Results) -> dict[str, dict[str, float]]:
        """Returns a table of figures, with a row for each class, for `clipline evaluate`."""
        return class_scores.per_class(results) if class_scores.has_class_scores(results) else {}

    def predictions(self, results: Results) -> Iterator[dict[str, Any]]:
        """Yields a record for each of `results.items`: its "prediction", and its true "label" where that is known."""
        if class_scores.has_class_scores(results):
            return class_scores.predictions(results)
        return ({"prediction": scores.tolist()} for scores in results.scores)

    def describe(self, prediction: Mapping[str, Any]) -> str:
        """Returns what `clipline predict` prints after a file's path."""
        best = prediction["prediction"]
        if isinstance(best, str) and "scores" in prediction:
            return f"{best}\t{prediction['scores'][best]:.3f}"
        return str(best)

    def prediction_writer(self) -> PredictionWriter:
        """Returns the writer of predictions for new files. The default one prints a line for each file."""
        return PredictionWriter()
