"""One table in every kind of file, Hugging Face's folders, lists of frame folders, and lists in a store."""

import csv
import datetime
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline import UserError
from pipeline.catalog.labels import ManyClasses, Number
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.pictures import FrameFolders
from pipeline.catalog.sources.ucf101 import UCF101
from pipeline.records import Entry
from pipeline.storage.base import StoredPath
from tests.arrays.test_as_they_come import Shelf
from tests.catalog.test_folders import contents, folder
from tests.catalog.test_lists import listed

ROWS = [
    {"path": "é a.mp4", "label": 3, "start": 0.5, "end": 62.125},
    {"path": "b.mp4", "label": 0, "start": 1, "end": None},
]
ENTRIES = [Entry("é a.mp4", "3", start=0.5, end=62.125), Entry("b.mp4", "0", start=1)]
HEADER, VALUES = list(ROWS[0]), [list(row.values()) for row in ROWS]
BY_VIDEO = {row["path"]: {key: row[key] for key in HEADER[1:]} for row in ROWS}
LINES = "\r\n".join(map(json.dumps, ROWS))


def read(name, **options):
    return Videos(root=".", annotations=name, **options).listing(Path.cwd())[0]


def workbook(name, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.value == datetime.time(1, 2)):
            cell.number_format = "h:mm"  # as a sheet stores a typed 1:02
    book.save(name)
    return name


@pytest.mark.parametrize(
    "value",
    [
        ROWS,
        [ROWS[0], ROWS[1] | {"end": float("nan"), "label": 0.0}],
        [HEADER, *VALUES],
        {"version": 2, "videos": ROWS},
        {"columns": HEADER, "index": [0, 1], "data": VALUES},
        {name: [row[name] for row in ROWS] for name in HEADER},
        {name: {str(at): row[name] for at, row in enumerate(ROWS)} for name in HEADER},
        dict(enumerate(ROWS)),
        BY_VIDEO,
        {"database": {path: [row] for path, row in BY_VIDEO.items()}},
    ],
)
def test_every_layout_of_json_gives_the_same_entries(value):
    for indent in (None, 2):
        Path("a.json").write_text("\ufeff" + json.dumps(value, indent=indent))
        assert read("a.json") == ENTRIES


def test_json_lines_and_json_by_split_or_of_bare_labels():
    for name in ("a.jsonl", "a.JSON"):
        Path(name).write_text(f"{LINES}\r\n\r\n")
        assert read(name) == ENTRIES
        Path(name).write_text(json.dumps(ROWS))
        assert read(name) == ENTRIES
    Path("a.json").write_text('{"train": {"a.mp4": ["run", "hop"]}, "Validation": [{"path": "b.mp4", "label": []}]}')
    found = [(each.path, each.split, each.values["labels"]) for each in read("a.json", labels=ManyClasses())]
    assert found == [("a.mp4", "train", ["hop", "run"]), ("b.mp4", "val", [])]


@given(st.lists(st.tuples(st.text("aé ,;\"'[\n", max_size=6), st.floats(-1e9, 1e9)), min_size=1, max_size=4))
def test_json_gives_what_the_same_csv_gives(tmp_path_factory, rows):
    base = tmp_path_factory.mktemp("table")
    records = [{"path": f"{at}.mp4", "label": number, "note": f"a{text}a"} for at, (text, number) in enumerate(rows)]
    (base / "same.json").write_text(json.dumps(records))
    with open(base / "same.csv", "w", newline="") as file:
        csv.writer(file).writerows([records[0], *(record.values() for record in records)])
    one, other = (read(base / name, labels=Number(), keep=["note"]) for name in ("same.json", "same.csv"))
    assert one == other
    assert [entry.values["targets"] for entry in one] == [number for _, number in rows]


def test_parquet_gives_the_same_entries_and_a_folder_of_them_gives_splits():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    Path("lists").mkdir()
    for name, row in zip(("train", "val"), ROWS):
        parquet.write_table(arrow.Table.from_pylist([row | {"__index_level_0__": 7}]), f"lists/{name}.parquet")
    assert read("lists") == [entry._replace(split=split) for entry, split in zip(ENTRIES, ("train", "val"))]
    Path("cut.parquet").write_bytes(Path("lists/val.parquet").read_bytes()[:-9])
    with pytest.raises(UserError, match="not readable as Parquet"):
        read("cut.parquet")


def test_a_workbook_may_have_a_title_notes_margins_and_cells_of_time():
    timed = [None, "é a.mp4", 3.0, datetime.time(0, 0, 0, 500_000), datetime.timedelta(seconds=62.125)]
    rows = [["Video"], [], [None, *(name.upper() for name in HEADER)], timed, [], [None, *VALUES[1]]]
    assert read(workbook("a.xlsx", notes=[["Coded in May"]], labels=rows)) == ENTRIES
    with pytest.raises(UserError, match="several sheets: one, two"):
        read(workbook("a.xlsx", one=rows, two=rows))
    with pytest.raises(UserError, match=r'a\.xlsx, one, row 2: "#REF!" is not a time'):
        read(workbook("a.xlsx", one=[HEADER, ["a.mp4", 1, "#REF!"]]))
    assert read(workbook("a.xlsx", one=[HEADER, ["a.mp4", 1, datetime.time(1, 2)]]))[0].start == 62
    Path("a.xlsx").write_text("path,label\n")
    with pytest.raises(UserError, match="not readable as a workbook"):
        read("a.xlsx")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", f"{LINES}\n{{oops}}", "line 3: this is not JSON"),
        ("a.json", '[{"name": "a.mp4"}]', "only name.*data.columns.path"),
        ("a.json", "[1, 2]", "entry 1: expected an object"),
        ("a.json", "[" * 100_000, "too deep|not JSON"),
        ("a.json", '{"a": {"annotations": [{"segment": [1], "label": "x"}]}}', 'entry "a": its annotations should'),
    ],
    ids=range(5),
)
def test_mistakes_in_json_are_named(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UserError, match=message):
        read(name)


def test_hugging_face_folders_take_labels_and_columns_from_their_metadata(tmp_path, caplog):
    folder(tmp_path, "train/videos/a.mp4", "train/videos/b.mp4", "train/videos/spare.mp4", "validation/a.mp4")
    (tmp_path / "train/metadata.csv").write_text(
        "file_name,label,text\nvideos/a.mp4,dog,Woof\n./videos/b.mp4,cat,Mew\n"
    )
    (tmp_path / "validation/metadata.jsonl").write_text('{"file_name": "a.mp4", "label": "dog", "text": "Grr"}\n')
    for root in (tmp_path, StoredPath(Shelf(tmp_path))):
        entries, _ = Videos(root=root, keep=["text"]).listing(root)
        assert [(*each[:3], each.values["text"]) for each in entries] == [
            ("train/videos/a.mp4", "dog", "train", "Woof"),
            ("train/videos/b.mp4", "cat", "train", "Mew"),
            ("validation/a.mp4", "dog", "val", "Grr"),
        ]
    assert "1 files are in no metadata, and are not used, such as train/videos/spare.mp4" in caplog.text
    assert Videos(root=tmp_path).load().classes == ["cat", "dog"]


def test_class_folders_stand_unless_the_metadata_says_something_else(tmp_path):
    folder(tmp_path, "x/a.mp4", "x/b.mp4", "y/c.mp4")
    for header, labels, options, truth in [
        ("label", "110", {}, [0, 0, 1]),
        ("label", "110", {"columns": {"label": "label"}}, [1, 1, 0]),
        ("label", "011", {}, [0, 1, 1]),
        ("text", "abc", {}, [0, 0, 1]),
        ("text", "abc", {"keep": ["text"]}, [0, 0, 1]),
    ]:
        (tmp_path / "metadata.csv").write_text(
            "file_name,{}\nx/a.mp4,{}\nx/b.mp4,{}\ny/c.mp4,{}\n".format(header, *labels)
        )
        assert list(contents(Videos(root=tmp_path, val_fraction=0, **options).load())["train"].values()) == truth


@pytest.mark.parametrize("path", ["..", "../a.mp4", "x/../../a.mp4", "/a.mp4", "..\\a.mp4", "s3://other/a.mp4"])
def test_no_row_names_anything_outside_the_root(tmp_path, path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/labels.csv").write_text(f"path,label\n{path},x\n")
    for root in (tmp_path / "data", StoredPath(Shelf(tmp_path), "data")):
        with pytest.raises(UserError, match=r"line 2.*is not under"):
            Videos(root=root, annotations=root / "labels.csv").listing(root)


def test_nor_does_a_public_datasets_list(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 Zip\n")
    (tmp_path / "trainlist01.txt").write_text("Zip/../../a.avi 1\n")
    with pytest.raises(UserError, match="not under"):
        UCF101(annotations=tmp_path).listing(tmp_path)


def test_a_list_in_a_store_takes_no_request_for_each_row(tmp_path):
    folder(tmp_path, "x/A.mp4", "x/b.mp4")
    (tmp_path / "labels.csv").write_text(f"path,label\nx/a.avi,1\nb,2\nshelf://{tmp_path}/x/b.mp4,2\n")
    root, asked = StoredPath(shelf := Shelf(tmp_path)), set()
    shelf.stat = lambda key, stat=shelf.stat: asked.add(key) or stat(key)
    entries, _ = Videos(root=root, annotations=root / "labels.csv").listing(root)
    assert ([entry.path for entry in entries], asked) == (["x/A.mp4", "x/b.mp4", "x/b.mp4"], {"labels.csv"})


def frame_folders(root, counts):
    Image.new("RGB", (8, 8)).save(frame := io.BytesIO(), "JPEG")
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            (root / name / f"img_{number + 1:05}.jpg").write_bytes(frame.getvalue())


def test_the_real_lists_of_frame_folders_have_their_counts(real_data, tmp_path):
    table = real_data / "annotations/lists/name_frames_label.txt"
    lines = [line.split() for line in table.read_text().splitlines()]
    frame_folders(tmp_path, {name: int(count) for name, count, _ in lines[:8]})
    entries, _ = FrameFolders(root=tmp_path, annotations=table, index_workers=0).listing(tmp_path)
    assert [entry[:2] for entry in entries] == [(name, label) for name, _, label in lines]
    jester = real_data / "annotations/jester"
    entries, _ = FrameFolders(root=tmp_path, annotations=jester).listing(tmp_path)
    for split, name in {"train": "train", "val": "validation"}.items():
        truth = (jester / f"jester-v1-{name}.csv").read_text().splitlines()
        assert [f"{entry.path};{entry.label}" for entry in entries if entry.split == split] == truth


def test_three_columns_are_a_frame_count_and_a_label_where_the_folders_agree(tmp_path):
    frame_folders(tmp_path, {"wave/a_1": 9, "34870": 5})

    def listing(text, **options):
        Path("list.txt").write_text(text)
        return FrameFolders(root=tmp_path, annotations="list.txt", index_workers=0, **options).listing(tmp_path)[0]

    assert listing("a_1 9 34\n34870 5 0\n") == [Entry("wave/a_1", "34"), Entry("34870", "0")]
    assert listing("a_1 9 3 4\n", labels=ManyClasses())[0].values["labels"] == ["3", "4"]
    assert listing("a_1 2 3\n", labels=ManyClasses())[0].values["labels"] == ["2", "3"]
    assert listing("34870;Drumming Fingers\n") == [Entry("34870", "Drumming Fingers")]
    with pytest.raises(UserError, match="could be several things"):
        listing("a_1 2 34\n")
    with pytest.raises(UserError, match="data=frames"):
        listed(tmp_path, "a_1 9 34\n")


def test_wide_digits_are_flags_and_long_names_are_classes(tmp_path):
    found = listed(tmp_path, "path,run,hop\na.mp4,\uff11,0\nb.mp4,\uff10,1\n", labels=ManyClasses())
    assert [entry.values["labels"] for entry in found] == [["run"], ["hop"]]
    names = [f"Sliding Two Fingers {way}" for way in ("Up", "Down", "Left")]
    assert [
        each.label for each in listed(tmp_path, "".join(f"{at};{name}\n" for at, name in enumerate(names)))
    ] == names


def test_a_first_row_that_is_taken_for_a_title_is_named(tmp_path, caplog):
    assert listed(tmp_path, "n/a;Thumb Up\n7.0;Thumb Down\n") == [Entry("7", "Thumb Down")]
    assert 'line 1: "n/a;Thumb Up" is taken for a title' in caplog.text
