"""`predict` for `task=boxes`: the boxes of a table, scored in the form that AVA's own evaluation takes."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.common.spreadsheets import name_cell, number_cell, path_cell, table_or_screen
from pipeline.errors import UserError
from pipeline.tasks.evaluation import Results
from pipeline.tasks.writers import PredictionRequest, PredictionWriter, Predictor


class BoxesWriter(PredictionWriter):
    writes_table = True

    def write(self, predictor: Predictor, request: PredictionRequest) -> None:
        """Writes a row for each action of each box: video, second, left, top, right, bottom, action and score."""
        results, failures = _score(predictor, request, "clipline predict RUN FOLDER_OF_VIDEOS --table boxes.csv")
        with table_or_screen(request.output) as table:
            table.writerows(_rows(results, in_pixels=dict(predictor.data).get("mark_unit") == "pixels"))
        if failures:
            raise UserError(failures)

    def records(self, predictor: Predictor, request: PredictionRequest) -> Iterator[dict[str, Any]]:
        """Yields a record for each second of the table, as in a run's predictions.jsonl, with the table's "video"."""
        results, failures = _score(predictor, request, 'model.predict("FOLDER_OF_VIDEOS", table="boxes.csv")')
        if failures:
            raise UserError(failures)
        videos = results.catalog.columns["video"][results.items]
        for video, record in zip(videos, predictor.task.predictions(results)):
            yield {
                "path": str(results.catalog.root / results.catalog.path(record["item"])),
                "video": video,
                "second": record["second"],
                "prediction": [{key: box[key] for key in box if key != "label"} for box in record["prediction"]],
            }


def _score(predictor: Predictor, request: PredictionRequest, usage: str) -> tuple[Results, str]:
    """Returns the results, and a message with a line for each video that could not be scored."""
    table = request.table
    folders = [path.expanduser() for path in request.paths]
    if not table or not table.is_file() or len(folders) > 1 or not all(folder.is_dir() for folder in folders):
        raise UserError(
            f"This model scores given boxes. Write: {usage}. The table's rows are video, second, left, top, right, "
            "bottom. Without a folder, the videos are the run's own."
        )
    root = {"root": folders[0].absolute()} if folders else {}
    new = predictor.data.model_copy(
        update={
            "annotations": table.absolute(),
            "classes": None,
            "max_bad_fraction": 1,
            "val_fraction": 0,
            "fold": None,
            **root,
        }
    )
    splits = new.load(["all"], classes=predictor.classes)
    catalog = splits["all"]
    results = predictor.evaluate(catalog).results()
    failures = {entry.path: reason for entry, reason in splits.excluded}
    failures |= {catalog.path(item): "damaged" for item in np.setdiff1d(np.arange(len(catalog)), results.items)}
    return results, "\n".join(f"{path}: {reason}." for path, reason in failures.items())


def _rows(results: Results, *, in_pixels: bool) -> Iterator[list[str]]:
    """Yields the output's rows. Other programs join them to the user's table and rank them, so they keep all digits."""
    catalog = results.catalog
    numbers = [name.partition(" ")[0] for name in catalog.classes]
    actions = numbers if all(map(str.isdecimal, numbers)) else list(map(name_cell, catalog.classes))
    videos, seconds, boxes = (catalog.columns[name][results.items] for name in ("video", "second", "boxes"))
    for item, typed, second, item_boxes, scores in zip(results.items.tolist(), videos, seconds, boxes, results.scores):
        video = typed if re.fullmatch(r"[\w./-]+", typed) else path_cell(typed)  # AVA's ids may begin with a -
        time = number_cell(second).zfill(4 if second.is_integer() else 0)  # AVA writes 0902
        size = np.tile(catalog.reader.full_size(catalog.stored(item).index)[::-1], 2)
        for box, of_box in zip(item_boxes, scores):
            sides = np.round(
                np.array(box[:4]) / (1 if in_pixels else size), 9
            )  # removes the float error of converting to pixels and back
            place = [video, time, *(np.format_float_positional(side, min_digits=3) for side in sides)]
            yield from ([*place, action, number_cell(score)] for action, score in zip(actions, of_box))
