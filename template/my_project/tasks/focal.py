"""`task=focal`."""

from pipeline import Batch
from pipeline.tasks.classification import Classification
from pipeline.tasks.evaluation import Results
from torch import Tensor, nn


class Focal(Classification):
    """Classification in which easy clips count for less, with the accuracy of the worst class as a further metric."""

    headline = ("top1", "worst_class")  # what summaries, sweeps and curves show

    gamma: float = 1.0

    def step(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Values for each clip. "loss" is trained on, and the mean of each is logged."""
        values = super().step(network, batch)
        doubt = 1 - (-values["loss"].detach()).exp()
        return values | {"loss": values["loss"] * doubt**self.gamma}

    def metrics(self, results: Results) -> dict[str, float]:
        """The figures of a whole validation."""
        accuracies = [row["top1"] for row in self.per_class(results).values()]
        return super().metrics(results) | {"worst_class": min(accuracies, default=0.0)}
