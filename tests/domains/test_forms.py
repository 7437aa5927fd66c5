"""A log, a table of boxes and a table of points give the same, in whatever ordinary form they were saved."""

import csv
import io
import json
import uuid
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.catalog.streams.numbers import NumberReader
from pipeline.common.clock import frame_times
from pipeline.domains.boxes.tables import read_boxes
from pipeline.domains.keypoints.tables import read_points

WITH_FILES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
MARKS = [(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]


def quarters(count, least=1, most=400):
    return st.lists(st.integers(least, most).map(lambda number: number / 4), min_size=count, max_size=count)


def saved(draw, headers, rows, *, fixed=0):
    """Writes the table in a drawn form. The first `fixed` columns keep their places."""
    order = [*range(fixed), *draw(st.permutations(range(fixed, len(rows[0]))))]
    case = draw(st.sampled_from([str, str.upper, str.title]))
    headers = [[case(line[at]) for at in order] for line in headers]
    rows = [[row[at] for at in order] for row in rows]
    suffix = draw(st.sampled_from([".csv"] * 5 + [".xlsx"] + [".parquet", ".jsonl"] * (len(headers) == 1)))
    path = Path(f"{uuid.uuid4().hex}{suffix}").absolute()
    records = [dict(zip(headers[0], row)) for row in rows]
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
        return path
    if suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
        return path
    for _ in range(draw(st.integers(0, 2))):
        rows.insert(draw(st.integers(0, len(rows))), draw(st.sampled_from([[], [None] * len(order)])))
    title = draw(st.sampled_from([[], [["Trial 3; second try, left"], []], [["Rate", 30]]]))
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [*title, *headers, *rows]:
            book.active.append(row)
        book.save(path)
        return path
    separator, point = draw(st.sampled_from(MARKS))
    quoting, ending = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), draw(st.sampled_from(["\n", "\r\n"]))
    text = io.StringIO()
    cells = [[f"{cell:.2f}".replace(".", point) if isinstance(cell, float) else cell for cell in row] for row in rows]
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows([*title, *headers, *cells])
    path.write_bytes(text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig"]))))
    return path


@WITH_FILES
@given(st.data(), st.sampled_from([("time", 1), ("Time (s)", 1), ("time_ms", 1000), ("t [us]", 10**6)]))
def test_a_log(data, unit):
    name, scale = unit
    times = np.cumsum(data.draw(quarters(6, most=8))).tolist()
    values = data.draw(quarters(6, least=-400))
    notes = data.draw(st.lists(st.sampled_from(["ok", "a; b", "left, right", "x|y", ""]), min_size=6, max_size=6))
    rows = [[time * scale, value, note or "-", "on"] for time, value, note in zip(times, values, notes)]
    path = saved(data.draw, [[name, "x", "note", "state"]], rows[:: data.draw(st.sampled_from([1, -1]))])
    index = NumberReader().index(path)
    assert NumberReader().read(path, index, np.arange(index.length)).data[:, 0].tolist() == values
    assert frame_times(index) == pytest.approx(times, abs=0.006)


BOXES = {
    "x1 y1 x2 y2": lambda x, y, w, h: [x, y, x + w, y + h],
    "left top width height": lambda x, y, w, h: [x, y, w, h],
    "x_center y_center w h": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "xmin ymin xmax ymax width height": lambda x, y, w, h: [x, y, x + w, y + h, w, h],
}


@WITH_FILES
@given(st.data(), st.sampled_from(list(BOXES)), st.sampled_from([("second", 1), ("time_ms", 1000)]), st.integers(1, 4))
def test_boxes(data, form, unit, count):
    boxes = [[2 * side for side in data.draw(quarters(4))] for _ in range(count)]
    seconds = data.draw(quarters(count))
    rows = [["my, film", second * unit[1], *BOXES[form](*box), "sit down", 7] for second, box in zip(seconds, boxes)]
    found = read_boxes(saved(data.draw, [["video", unit[0], *form.split(), "label", "person_id"]], rows), "utf-8")
    expected = [("my, film", second, (x, y, x + w, y + h), "sit down") for second, (x, y, w, h) in zip(seconds, boxes)]
    assert [(row.video, row.second, row.box, row.action) for row in found] == expected


@WITH_FILES
@given(st.data(), st.booleans(), st.integers(1, 4))
def test_points(data, is_flat, count):
    points = [data.draw(quarters(4)) for _ in range(count)]
    if count > 1 and data.draw(st.booleans()):
        points[0][:2] = None, None
    stacked = [["scorer", *["me"] * 4], ["bodyparts", "nose", "nose", "tail", "tail"], ["coords", "x", "y", "x", "y"]]
    headers = [["path", "nose_x", "nose_y", "tail.x", "tail.y"]] if is_flat else stacked
    rows = [[f"img {number}.png", *own] for number, own in enumerate(points)]
    found = read_points(saved(data.draw, headers, rows, fixed=1 - is_flat), "utf-8", {}, None)
    assert [row.path for row in found] == [row[0] for row in rows]
    by_name = [{name.lower(): point for name, point in row.points.items()} for row in found]
    np.testing.assert_array_equal([[*own["nose"], *own["tail"]] for own in by_name], np.array(points, float))
