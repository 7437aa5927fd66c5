"""`predict` for `task=boxes`: the boxes of a table, scored in the form that AVA's own evaluation takes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.app.trained import Trained
from pipeline.common.spreadsheets import name_cell, number_cell, path_cell, table_or_screen
from pipeline.errors import UserError
from pipeline.tasks.evaluation import Results
from pipeline.training.world import World


def predict(trained: Trained, files: list[Path], table: Path | None, output: Path | None) -> None:
    """A row for each action of each box: video, second, left, top, right, bottom, action and score."""
    results, failures = _score(trained, files, table, "clipline predict RUN FOLDER_OF_VIDEOS --table boxes.csv")
    with table_or_screen(output) as writer:
        writer.writerows(_rows(results, in_pixels=dict(trained.job.data).get("mark_unit") == "pixels"))
    if failures:
        raise UserError(failures)


def records(trained: Trained, files: list[Path], table: Path | None) -> list[dict[str, Any]]:
    """A record for each second of the table, as in a run's predictions.jsonl, and with the table's "video"."""
    results, failures = _score(trained, files, table, 'model.predict("FOLDER_OF_VIDEOS", table="boxes.csv")')
    if failures:
        raise UserError(failures)
    videos = results.catalog.columns["video"][results.items]
    return [
        {
            "path": str(results.catalog.root / results.catalog.path(record["item"])),
            "video": video,
            "second": record["second"],
            "prediction": [{key: box[key] for key in box if key != "label"} for box in record["prediction"]],
        }
        for video, record in zip(videos, trained.job.task.predictions(results))
    ]


def _score(trained: Trained, files: list[Path], table: Path | None, usage: str) -> tuple[Results, str]:
    """Returns the scores, and a line for each video that has none."""
    if not table or not table.is_file() or len(files) > 1 or not all(each.is_dir() for each in files):
        raise UserError(
            f"This model scores given boxes. Write: {usage}. The table's rows are video, second, left, top, right, "
            "bottom. Without a folder, the videos are the run's own."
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
    failures = {entry.path: reason for entry, reason in splits.excluded}
    failures |= {catalog.path(item): "damaged" for item in np.setdiff1d(np.arange(len(catalog)), results.items)}
    return results, "\n".join(f"{path}: {reason}." for path, reason in failures.items())


def _rows(results: Results, *, in_pixels: bool) -> Iterator[list[str]]:
    """Other programs join these rows to the user's table, and rank them. So no time, side or score is rounded."""
    catalog = results.catalog
    numbers = [name.partition(" ")[0] for name in catalog.classes]
    actions = numbers if all(map(str.isdecimal, numbers)) else list(map(name_cell, catalog.classes))
    videos, seconds, boxes = (catalog.columns[name][results.items] for name in ("video", "second", "boxes"))
    for item, typed, second, own, scores in zip(results.items.tolist(), videos, seconds, boxes, results.scores):
        video = typed if re.fullmatch(r"[\w./-]+", typed) else path_cell(typed)  # AVA's ids may begin with a -
        time = number_cell(second).zfill(4 if second.is_integer() else 0)  # AVA writes 0902
        size = np.tile(catalog.reader.full_size(catalog.stored(item).index)[::-1], 2)
        for box, of_box in zip(own, scores):
            sides = np.round(
                np.array(box[:4]) / (1 if in_pixels else size), 9
            )  # without the error of the way through pixels
            place = [video, time, *(np.format_float_positional(side, min_digits=3) for side in sides)]
            yield from ([*place, action, number_cell(score)] for action, score in zip(actions, of_box))
