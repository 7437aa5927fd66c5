"""`pipeline.load`: a run's trained model, for Python and notebooks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.app.predicting.predictor import RunPredictor
from pipeline.app.trained import Trained, for_new_files
from pipeline.tasks.writers import PredictionRequest

Name = str | os.PathLike[str]


class LoadedModel:
    """A run's trained model, as `pipeline.load` returns it."""

    def __init__(self, trained: Trained) -> None:
        self._predictor = RunPredictor(trained)
        self.classes: list[str] = trained.classes  # the class names, in the order of the network's outputs
        # An `nn.Module` in evaluation mode. It takes uint8 `[B, T, 3, H, W]`, any `lengths`, and other fields by name.
        self.network = trained.runner().network.eval()

    def predict(
        self,
        paths: Name | Iterable[Name] = (),
        *,
        table: Name | None = None,
        views: int = 4,
        crops: int = 3,
        ask: str | None = None,
    ) -> list[dict[str, Any]]:
        """Returns a record for each file, each file in a folder or each row of the table, with "path" and "prediction".

        `ask` is the question, for a run that answers questions. A task's writer may give records of another kind.
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given and not table:
            return []
        table = Path(table).expanduser() if table else None
        request = PredictionRequest(paths=list(map(Path, given)), table=table, ask=ask, views=views, crops=crops)
        return list(self._predictor.task.prediction_writer().records(self._predictor, request))


def load(
    run: Name, checkpoint: str | None = None, *, device: str | None = None, batch_size: int | None = None
) -> LoadedModel:
    """Loads a run's trained model. `checkpoint` is "best", "last" or a file, and by default the best if there is one.

    `device` is "cpu" or "cuda", by default a GPU if there is one. `batch_size` is by default the run's.
    """
    given = {"device": device, "batch_size": batch_size}
    overrides = [f"{key}={value}" for key, value in given.items() if value is not None]
    return LoadedModel(for_new_files(Path(run).expanduser(), checkpoint, overrides))
