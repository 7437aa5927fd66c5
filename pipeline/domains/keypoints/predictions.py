"""`clipline predict` for `task=keypoints`: DeepLabCut's table, with a row for each frame or picture."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.common.spreadsheets import name_cell, path_cell, table_or_screen
from pipeline.errors import UserError
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.tasks.writers import OpenedFiles, PredictionRequest, PredictionWriter, Predictor

SCORER = "clipline"


class PointsWriter(PredictionWriter):
    """Writes a table for each video, with a row for each frame. Pictures share one table, whose rows are named."""

    writes_table = True
    hidden_keys = ("label", "item")

    def write(self, predictor: Predictor, request: PredictionRequest) -> None:
        files = self.open(predictor, request)
        catalog = files.catalog
        if not len(catalog):
            files.raise_failures()
        paths = _table_paths(files, request.output)
        header: list[list[Any]] = [
            ["scorer", *[SCORER] * 3 * len(predictor.classes)],
            ["bodyparts", *(name_cell(name) for name in predictor.classes for _ in range(3))],
            ["coords", *["x", "y", "likelihood"] * len(predictor.classes)],
        ]
        points = _find_points(predictor, files)
        for path in dict.fromkeys(paths):
            with table_or_screen(path) as table:
                table.writerows(header)
                for item in [item for item, item_path in enumerate(paths) if item_path == path]:
                    for frame in range(catalog.firsts[item], catalog.firsts[item] + catalog.lengths[item]):
                        cells = [f"{value:.3f}" for value in points[item].get(frame, ())] or [""] * (len(header[0]) - 1)
                        table.writerow([frame if catalog.rates[item] else path_cell(files.name(item)), *cells])
        for item, rows in points.items():
            if lacking := catalog.lengths[item] - len(rows):
                files.failures[files.name(item)] = f"{lacking:,} frames are at or near damage, so their rows are empty"
        files.raise_failures()


def _table_paths(files: OpenedFiles, output: Path | None) -> list[Path | None]:
    """Returns the output file for each item's table. None means the screen."""
    rates = files.catalog.rates
    names = [Path(files.name(item)).stem if rate else "pictures" for item, rate in enumerate(rates)]
    paths = [output and Path(str(output).replace("{name}", name)) for name in names]
    if len(set(paths)) < np.count_nonzero(rates) + (not rates.all()):
        raise UserError("Each video needs a table of its own. Add --output '{name}.csv', and give no name twice.")
    return paths


def _find_points(predictor: Predictor, files: OpenedFiles) -> dict[int, dict[int, np.ndarray]]:
    """Returns the x, y and likelihood of every point in one row, by item and by frame."""
    # Use the same convention as the run's tables.
    origin = 0.5 if dict(predictor.data).get("pixel_indices") is True else 0
    offsets = np.tile([origin, origin, 0], len(predictor.classes))
    by_item: dict[int, dict[int, np.ndarray]] = {item: {} for item in range(len(files.catalog))}
    for receipt, scores in predictor.predict(files.catalog, AllWindows(shuffle=False)):
        middles = receipt.frames[:, receipt.frames.shape[1] // 2]
        for item, frame, points in zip(receipt.items.tolist(), middles.tolist(), scores.astype(np.float32)):
            by_item[item][frame] = points.ravel() - offsets
    return by_item
