"""Separates a run's start-up, in which workers start and a cache fills, from the speed that it keeps up afterwards."""

from array import array
from typing import Any

import numpy as np

COLUMNS = ("epoch", "clips", "seconds", "data_wait")
FEWEST_BLOCKS, MOST_BLOCKS = 3, 10


class StepTimes:
    def __init__(self) -> None:
        self.numbers = array("d")

    def add(self, line: dict[str, Any]) -> None:
        self.numbers.extend(line[name] for name in COLUMNS)

    def steady_figures(self, steps_per_pass: int | None) -> dict[str, Any]:
        """Returns the figures for the summary. The start-up is the first pass, or at most half of the run.

        The rest is cut into blocks, of whole epochs if there are enough, whose speeds show the spread.
        """
        steps = np.array(self.numbers).reshape(-1, len(COLUMNS))
        first, rest = np.split(steps, [min(steps_per_pass or np.count_nonzero(steps[:, 0] == 0), len(steps) // 2)])
        _, clips, seconds, waiting = rest.sum(0)
        if not seconds:
            return {"startup_seconds": 0, "steady_clips_per_second": 0, "steady_wait_fraction": 0, "steady_blocks": []}
        epochs = np.unique(rest[:, 0], return_inverse=True)[1]
        units = epochs if epochs[-1] + 1 >= FEWEST_BLOCKS else np.arange(len(rest))
        count = min(units[-1] + 1, MOST_BLOCKS if units is epochs else FEWEST_BLOCKS + 1)
        blocks = units * count // (units[-1] + 1)
        speeds = np.bincount(blocks, rest[:, 1]) / np.bincount(blocks, rest[:, 2]).clip(1e-6)
        return {
            # The time by which the first steps took longer than they would have at the steady speed.
            "startup_seconds": max(float(first[:, 2].sum() - first[:, 1].sum() * seconds / clips), 0),
            "steady_clips_per_second": float(clips / seconds),
            "steady_wait_fraction": float(waiting / seconds),
            "steady_blocks": speeds.round(3).tolist(),
        }
