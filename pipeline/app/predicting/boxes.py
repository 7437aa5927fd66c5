"""`clipline predict` for `task=boxes`: the boxes of a table, scored in the form that AVA's own evaluation takes."""

import re
from pathlib import Path

import numpy as np

from pipeline.app.trained import Trained
from pipeline.common.spreadsheets import name_cell, path_cell, table_or_screen
from pipeline.errors import UserError
from pipeline.training.world import World


def predict(trained: Trained, files: list[Path], table: Path | None, output: Path | None) -> None:
    """A row for each action of each box: video, second, left, top, right, bottom, action and score."""
    if not table or not table.is_file() or len(files) > 1 or not all(each.is_dir() for each in files):
        raise UserError(
            "This model scores given boxes. Write: clipline predict RUN FOLDER_OF_VIDEOS --table boxes.csv, whose rows "
            "are video, second, left, top, right, bottom. Without a folder, the videos are the run's own."
        )
    data = trained.job.source(training=False)
    root = {"root": files[0].absolute()} if files else {}
    new = data.model_copy(
        update={
            "annotations": table.absolute(),
            "classes": None,
            "max_bad_fraction": 1,
            "val_fraction": 0,
            "fold": None,
            **root,
        }
    )
    splits = new.load(["all"], classes=trained.classes)
    catalog = splits["all"]
    results = trained.score(catalog, 1, 1, World()).whole.results()
    numbers = [name.partition(" ")[0] for name in trained.classes]
    actions = numbers if all(map(str.isdecimal, numbers)) else list(map(name_cell, trained.classes))
    videos, seconds, boxes = (catalog.columns[name][results.items] for name in ("video", "second", "boxes"))
    with table_or_screen(output) as writer:
        for item, typed, second, own, scores in zip(results.items.tolist(), videos, seconds, boxes, results.scores):
            video = typed if re.fullmatch(r"[\w-]+", typed) else path_cell(typed)  # AVA's ids may begin with a -
            size = np.tile(catalog.reader.full_size(catalog.stored(item).index)[::-1], 2)
            for box, of_box in zip(own, scores):
                place = [video, f"{second:04g}", *(f"{share:.3f}" for share in box[:4] / size)]
                writer.writerows([*place, action, f"{score:.4f}"] for action, score in zip(actions, of_box))
    failures = {entry.path: reason for entry, reason in splits.excluded}
    failures |= {catalog.path(item): "damaged" for item in np.setdiff1d(np.arange(len(catalog)), results.items)}
    if failures:
        raise UserError("\n".join(f"{path}: {reason}." for path, reason in failures.items()))
