"""Shows a few clips in the report, with the true and the predicted actions of each box."""

from collections.abc import Mapping
from typing import Any

from pipeline.reporting.sections.examples import Examples


class BoxExamples(Examples):
    def caption(self, prediction: Mapping[str, Any]) -> str:
        lines = [
            f"Box {number}: {', '.join(box['actions']) or 'nothing'} (true: {', '.join(box['label']) or 'nothing'})"
            for number, box in enumerate(prediction["prediction"], 1)
        ]
        return "\n".join([f"Second {prediction['second']:.10g}", *lines])
