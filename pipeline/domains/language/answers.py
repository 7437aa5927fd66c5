"""`clipline predict` for `task=chat`, which asks a question about each new file."""

from pipeline.errors import UserError
from pipeline.tasks.writers import OpenedFiles, PredictionRequest, PredictionWriter, Predictor

QUESTION = "question"  # the column that `--ask` gives


class AnswerWriter(PredictionWriter):
    hidden_keys = ("label", "item")

    def open(self, predictor: Predictor, request: PredictionRequest) -> OpenedFiles:
        if request.ask is not None:
            return predictor.open(request, {QUESTION: request.ask})
        if request.paths and not request.table and predictor.model_columns == [QUESTION]:
            raise UserError('This model answers a question. Add --ask "TEXT", or give a table of them with --table.')
        return predictor.open(request)
