"""`clipline predict` for `task=keypoints`: DeepLabCut's table, with a row for each frame or picture."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pipeline.app.predicting.files import NewFiles
from pipeline.app.trained import Trained
from pipeline.common.spreadsheets import name_cell, path_cell, table_or_screen
from pipeline.errors import UserError
from pipeline.sampling.samplers.all_windows import AllWindows
from pipeline.training.world import World

SCORER = "clipline"


def predict(trained: Trained, files: list[Path], table: Path | None, output: Path | None) -> None:
    """Each video has a table of its own, whose rows are numbered. Pictures share one, whose rows are named."""
    new = NewFiles(trained, files, table)
    catalog = new.catalog
    if not len(catalog):
        new.raise_failures()
    names = [Path(new.name(item)).stem if catalog.rates[item] else "pictures" for item in range(len(catalog))]
    paths = [output and Path(str(output).replace("{name}", name)) for name in names]
    if len(set(paths)) < np.count_nonzero(catalog.rates) + (not catalog.rates.all()):
        raise UserError("Each video needs a table of its own. Add --output '{name}.csv', and give no name twice.")
    header: list[list[Any]] = [
        ["scorer", *[SCORER] * 3 * len(trained.classes)],
        ["bodyparts", *(name_cell(name) for name in trained.classes for _ in range(3))],
        ["coords", *["x", "y", "likelihood"] * len(trained.classes)],
    ]
    found: dict[int, dict[int, np.ndarray]] = {item: {} for item in range(len(catalog))}
    origin = 0.5 if dict(trained.job.data).get("pixel_indices") is True else 0  # as the run's own tables count
    for item, frame, points in _points(trained, new):
        found[item][frame] = points - np.tile([origin, origin, 0], len(trained.classes))
    for path in dict.fromkeys(paths):
        with table_or_screen(path) as writer:
            writer.writerows(header)
            for item in [item for item, own in enumerate(paths) if own == path]:
                for frame in range(catalog.firsts[item], catalog.firsts[item] + catalog.lengths[item]):
                    cells = [f"{value:.3f}" for value in found[item].get(frame, ())] or [""] * (len(header[0]) - 1)
                    writer.writerow([frame if catalog.rates[item] else path_cell(new.name(item)), *cells])
    for item, rows in found.items():
        if lacking := catalog.lengths[item] - len(rows):
            new.failures[new.name(item)] = f"{lacking:,} frames are at or near damage, so their rows are empty"
    new.raise_failures()


def _points(trained: Trained, new: NewFiles) -> Iterator[tuple[int, int, np.ndarray]]:
    trained.batching = replace(trained.batching, sampler=AllWindows(shuffle=False))
    builder = trained.builder(new.catalog, views=1, crops=1, world=World())
    runner = trained.runner(builder, World())
    steps = builder.schedule.steps_per_pass
    with trained.job.usable_loader().open(builder, range(steps)) as batches:
        for batch in tqdm(batches, "Predicting", steps, leave=False, disable=None):
            if len(batch):
                middles = batch.receipt.frames[:, batch.inputs.shape[1] // 2]
                points = runner.measure(batch)["scores"].flatten(1).numpy().astype(np.float32)
                yield from zip(batch.receipt.items.tolist(), middles.tolist(), points)
