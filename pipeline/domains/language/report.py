"""Shows a few clips in the report, with the model's answers."""

from collections.abc import Mapping
from typing import Any

from pipeline.reporting.sections.examples import Examples


class AnswerExamples(Examples):
    def caption(self, prediction: Mapping[str, Any]) -> str:
        return f"Question: {prediction['question']}\nAnswer: {prediction['prediction']}\nTrue: {prediction['label']}"
