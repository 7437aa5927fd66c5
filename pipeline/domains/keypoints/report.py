"""Shows a few clips in the report, with the marked and the predicted points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.reporting.sections.examples import Examples


class PointExamples(Examples):
    def caption(self, prediction: Mapping[str, Any]) -> str:
        return f"Frame {prediction['frame']}. Marks are green, and predictions red."

    def marks(self, prediction: Mapping[str, Any], clip: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        predicted = np.array([[x, y, 1] for x, y, _ in prediction["prediction"].values()], float)
        points = np.full_like(clip["points"], np.nan)
        points[len(points) // 2] = (predicted @ np.linalg.inv(clip["to_full_size"]).T)[:, :2]
        return {"points": points}
