"""Guesses that the files confirm, values that arrive unchanged, and the account that a run keeps of both."""

import csv
import datetime
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import UserError
from pipeline.catalog.kept import kept_values
from pipeline.catalog.labels import ManyClasses
from pipeline.catalog.sources.folder import Videos
from pipeline.domains.timelines.intervals import Intervals
from pipeline.records import Entry
from tests.catalog.tables.test_table_formats import read, workbook
from tests.catalog.test_folders import folder
from tests.catalog.test_lists import listed
from tests.helpers import clipline, lines, refusal, train

QUICK = ["model=none", "epochs=1", "loader.num_workers=0", "collate.size=16", "sampler.clips_per_video=1"]


def pairs(entries):
    return [entry[:2] for entry in entries]


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("{label} {path}", ["wave", "hop"]),
        ("{label} {path}", ["3", "0"]),
        ("{label},{path}", ["high five", "hop"]),
        ("{label}\t{stem}", ["3", "0"]),
        ("{label};{stem}", ["wave", "hop"]),
        ('"{label}","{path}"', ["a, b", "hop"]),
    ],
)
def test_a_list_may_have_its_label_first(tmp_path, form, labels):
    folder(tmp_path, "my clips/a.mp4", "b.mp4")
    truth = [("my clips/a.mp4", labels[0]), ("b.mp4", labels[1]), ("b.mp4", labels[1])]
    text = "\n".join(form.format(path=path, stem=path[:-4], label=label) for path, label in truth)
    assert pairs(listed(tmp_path, text)) == truth


def test_tags_may_come_first_and_a_word_may_follow_a_bare_name(tmp_path):
    folder(tmp_path, "a.mp4", "b.mp4")
    found = listed(tmp_path, "run,hop,a.mp4\nhop,sit,b.mp4\n", labels=ManyClasses())
    assert [(each.path, each.values["labels"]) for each in found] == [
        ("a.mp4", ["hop", "run"]),
        ("b.mp4", ["hop", "sit"]),
    ]
    assert pairs(listed(tmp_path, "a wave\nb hop\n")) == [("a.mp4", "wave"), ("b.mp4", "hop")]


def test_the_path_is_the_column_that_names_files(tmp_path, caplog):
    folder(tmp_path, "a.mp4", "b.mp4")
    text = "video,label,saved as\nhttps://x/1,wave,a\nhttps://x/2,hop,b\n"
    assert pairs(listed(tmp_path, text)) == [("a.mp4", "wave"), ("b.mp4", "hop")]
    assert '"video" names no file, so "saved as" is the path' in caplog.text
    with pytest.raises(UserError, match="not under"):
        listed(tmp_path, text, columns={"path": "video"})
    for header in ("id,label", "Label;Clip no."):
        rows = [header, "a,x", "b,y"] if "," in header else ["Coded in May", header, "x;a", "y;b"]
        assert pairs(listed(tmp_path, "\n".join(rows))) == [("a.mp4", "x"), ("b.mp4", "y")]
    assert pairs(read(workbook("a.xlsx", one=[["id", "label"], ["b", "y"]]))) == [("b.mp4", "y")]
    assert pairs(listed(tmp_path, "gone.mp4,action\na.mp4,x\n")) == [("gone.mp4", "action"), ("a.mp4", "x")]
    Path("a.json").write_text('[{"name": "b.mp4", "label": "hop"}]')
    assert pairs(read("a.json")) == [("b.mp4", "hop")]


@pytest.mark.parametrize("separator", [", ", "\t", "; "])
def test_a_header_with_another_separator_is_not_split_at_its_spaces(tmp_path, separator):
    text = "File name,Class label,Start time,End time\na.mp4,high five,1,2\n".replace(",", separator)
    assert listed(tmp_path, text, columns={"label": "Class label"}) == [Entry("a.mp4", "high five", start=1, end=2)]


@pytest.mark.parametrize("key", ["annotation", "steps", "events"])
@pytest.mark.parametrize("times", [{"segment": [1, 2]}, {"start_time": 1, "end_time": 2}, {"start": 1, "duration": 1}])
def test_steps_may_be_nested_under_any_key(key, times):
    video = {"subset": "training", "duration": 9, key: [times | {"id": 4, "label": "cut", "sentence": "Chop it"}]}
    Path("a.json").write_text(json.dumps({"database": {"a": video}}))
    assert read("a.json") == [Entry("a", "cut", "train", start=1, end=2)]
    for name in ("sentence", f"{key}.sentence"):
        assert read("a.json", columns={"label": name})[0].label == "Chop it"


def test_a_videos_own_class_stands_unless_its_steps_are_asked_for(caplog):
    video = {"class": "Cook", "start": 0, "end": 9, "annotation": [{"segment": [1, 2], "label": "cut"}]}
    Path("a.json").write_text(json.dumps({"database": {"a": video}}))
    assert read("a.json") == [Entry("a", "Cook", start=0, end=9)]
    assert 'the steps in "annotation" are not used. See data.columns.label=annotation' in caplog.text
    assert read("a.json", columns={"label": "annotation"}) == [Entry("a", "cut", start=1, end=2)]
    ((mark,),) = read("a.json", labels=Intervals())[0].values.values()
    assert (mark.label, mark.start, mark.end) == ("cut", 1, 2)


@given(st.lists(st.sets(st.integers(0, 400), min_size=1, max_size=4), min_size=1, max_size=12))
def test_sorted_class_numbers_are_always_tags(tmp_path_factory, rows):
    text = "path;label\n" + "".join(f"{at}.mp4;{sorted(tags)}\n" for at, tags in enumerate(rows))
    found = listed(tmp_path_factory.mktemp("table"), text, labels=ManyClasses())
    assert [set(map(int, each.values["labels"])) for each in found] == rows


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl", "t.parquet", "t.xlsx"])
def test_rows_that_only_look_like_comments_or_totals_stay(tmp_path, name):
    folder(tmp_path, "a.mp4", "total.mp4")
    rows = [{"note": "# great", "path": "a.mp4", "label": "x"}, {"note": "", "path": "total", "label": "y"}]
    if name == "t.csv":
        with open(name, "w", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([rows[0], *(row.values() for row in rows)])
    elif name == "t.parquet":
        pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), name)
    elif name == "t.xlsx":
        workbook(name, one=[list(rows[0]), ["# a note"], *(list(row.values()) for row in rows)])
    else:
        Path(name).write_text(json.dumps(rows) if name == "t.json" else "\n".join(map(json.dumps, rows)))
    assert pairs(read(name)) == [("a.mp4", "x"), ("total.mp4", "y")]


def test_true_comments_and_totals_are_left_out_and_a_doubtful_one_is_named(tmp_path, caplog):
    folder(tmp_path, "# 1.mp4", "a.mp4")
    text = "path,label\n# 1.mp4,x\n# a.mp4,y\n# one, two, three\na.mp4,z\nTotal,3\n"
    assert pairs(listed(tmp_path, text)) == [("# 1.mp4", "x"), ("a.mp4", "z")]
    assert not caplog.text
    assert listed(tmp_path, "label,path\n# y,a.mp4\n") == []
    assert re.search("line 2: this line names a file.*put quotes", caplog.text)


def changed_workbook(rows, change):
    book = pytest.importorskip("openpyxl").load_workbook(workbook("a.xlsx", one=rows))
    change(book["one"])
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_merged_cell_counts_for_all_its_rows():
    rows = [["Video list"], ["path", "label", "group"], ["a", "x", "ann"], ["b"], [], ["c", "y"], ["d", "y", "bo"]]

    def merge(sheet):
        for cells in ("A1:C1", "B3:B4", "C3:C6"):
            sheet.merge_cells(cells)

    found = [(each.path, each.label, each.group) for each in read(changed_workbook(rows, merge))]
    assert found == [("a", "x", "ann"), ("b", "x", "ann"), ("c", "y", "ann"), ("d", "y", "bo")]


@pytest.mark.parametrize(
    ("saved", "asks_to_recalculate", "end"),
    [
        ("><f>C2+1</f><v />", True, "refused"),
        ("><f>C2+1</f><v>0</v>", True, "refused"),
        ("><f>C2+1</f><v>2</v>", False, 2),
        (' t="str"><f>C2+1</f><v></v>', False, None),
    ],
)
def test_a_formula_counts_by_its_saved_value_and_needs_one(saved, asks_to_recalculate, end):
    workbook("new.xlsx", one=[["path", "label", "start", "end", "unused"], ["a", "x", 1, "=C2+1", "=7"]])
    with zipfile.ZipFile("new.xlsx") as source, zipfile.ZipFile("a.xlsx", "w") as copy:
        for name in source.namelist():
            content = re.sub(rb"><f>C2\+1</f><v(\s*/>|></v>)", saved.encode(), source.read(name))
            copy.writestr(name, content if asks_to_recalculate else content.replace(b'fullCalcOnLoad="1"', b""))
    if end == "refused":
        with pytest.raises(UserError, match=r"row 2: a formula has no saved value.*save it"):
            read("a.xlsx")
    else:
        assert read("a.xlsx") == [Entry("a", "x", start=1, end=end)]


@pytest.mark.parametrize(
    ("short", "long", "truth"),
    [
        ("h:mm", "[h]:mm:ss", (1410, 1530)),
        ("h:mm", "h:mm", (1410, 1530)),
        ("[h]:mm", "[h]:mm", (1410, 1530)),
        ("hh:mm:ss", "[hh]:mm:ss", (84_600, 91_800)),
    ],
)
def test_times_on_either_side_of_24_00_have_one_unit(short, long, truth):
    times = [datetime.timedelta(hours=hours, minutes=30) for hours in (23, 25)]

    def set_formats(sheet):
        sheet["C2"].number_format, sheet["D2"].number_format = short, long

    (entry,) = read(changed_workbook([["path", "label", "start", "end"], ["a", "x", *times]], set_formats))
    assert (entry.start, entry.end) == truth


def test_kept_values_arrive_as_the_table_has_them(videos):
    rows = [
        {"path": "up/000.mp4", "day": 20240131, "score": 0.1, "box": [1, 2.5], "words": ["a", "é"], "sound": "[Music]"},
        {"path": "up/001.mp4", "day": 20240132, "score": 3e7, "box": None, "words": [], "sound": "[Wind]"},
    ]
    Path("t.json").write_text(json.dumps(rows))
    overrides = ["data=list", f"data.root={videos}", "data.annotations=t.json", "data.keep=[day,score,box,words,sound]"]
    overrides += [*QUICK, "data.val_fraction=0.5"]
    for split in ("train", "val"):  # each has one row, and both have the whole column's types
        (batch,) = pipeline.DataLoader(pipeline.compose(*overrides), split)
        (row,) = (row for row in rows if row["path"] == batch["receipt"].clips[0]["path"])
        assert (batch["day"].dtype, batch["day"].tolist()) == (torch.float64, [row["day"]])
        assert torch.equal(batch["score"], torch.tensor([row["score"]], dtype=torch.float32))
        np.testing.assert_array_equal(batch["box"].numpy(), np.float32([row["box"] or [np.nan] * 2]), strict=True)
        assert (batch["words"], batch["sound"]) == ([row["words"]], [row["sound"]])
    clipline("replay", train("run", *overrides, "loader.num_workers=1", "cache=ahead"))


@given(st.lists(st.lists(st.integers(-99, 99), min_size=2, max_size=2), min_size=1, max_size=4))
def test_a_list_is_the_same_as_json_python_or_numpy_prints_it(rows):
    for write in (json.dumps, repr, lambda row: str(np.array(row, float))):
        assert np.array(kept_values([("here", write(row)) for row in rows])).tolist() == rows
    ragged = [*rows, ["it's", None]]
    for write in (json.dumps, repr):
        assert kept_values([("here", write(row)) for row in ragged]) == ragged


def test_a_label_of_5000_digits_is_a_name(tmp_path):
    folder(tmp_path, "a.mp4")
    for text in (f"path,label\na.mp4,{'7' * 5000}\n", f"a.mp4 {'7' * 5000}\n"):
        (tmp_path / "t.csv").write_text(text)
        for options in ({}, {"labels": ManyClasses()}):
            assert Videos(root=tmp_path, annotations="t.csv", val_fraction=0, **options).load().classes == ["7" * 5000]


def test_check_and_a_run_show_the_reading_and_the_run_keeps_it(videos, capsys):
    rows = ["File;Class;Begin;Stop;Who", "up/000;a;0;1;x", "up/001;b;0,5;1;y", "up/002;b;1;1;z", "Total;3"]
    Path("t.csv").write_text("\n".join(rows))
    overrides = ["data=list", f"data.root={videos}", "data.annotations=t.csv", *QUICK]
    clipline("check", *overrides)
    checked = capsys.readouterr().out
    run = train("run", *overrides)
    for shown in (checked, capsys.readouterr().out, (run / "train.log").read_text()):
        assert 'has 3 rows: path from "File", label from "Class", start from "Begin", end from "Stop".' in shown
        assert (
            'Not used: Who.\n  line 2: up/000.mp4, label "a", 0 to 1 s\n  line 3: up/001.mp4, label "b", 0.5' in shown
        )
    (table,) = json.loads((run / "run.json").read_text())["tables"]
    assert (table["columns"]["start"], table["unused"], len(table["first_rows"])) == ("Begin", ["Who"], 3)
    left_out = {(line["path"], line["row"][-6:]): line["reason"] for line in lines(run / "excluded.jsonl")}
    assert left_out == {
        ("", "line 5"): "a row of totals",
        ("up/002.mp4", "line 4"): "one of the rows that are point events",
    }


def test_metadata_that_is_not_used_is_in_no_account(tmp_path):
    folder(tmp_path, "x/a.mp4", "y/b.mp4")
    for name, label in {"x/": "a.mp4,0", "y/": "b.mp4,1"}.items():
        Path(f"{name}metadata.csv").write_text(f"file_name,label\n{label}\n")
    splits = Videos(root=tmp_path, val_fraction=0).load()
    assert (splits.classes, splits.reading.tables) == (["x", "y"], [])


def test_a_functions_rows_get_the_checks_splits_and_logs(videos, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [path for path in sys.path if path not in ("", str(tmp_path))])
    Path("notes").mkdir()
    Path("from_a_folder.py").write_text(
        "import numpy, pathlib\n"
        "def read(folder):\n"
        "    assert folder.is_dir()\n"
        "    return [{'path': pathlib.Path(f'{way}/00{n}.mp4'), 'label': numpy.int64(n % 2), 'group': way,\n"
        "             'box': numpy.array([n, 1.5])} for n in range(2) for way in ('up', 'down', 'left')]\n"
    )
    overrides = ["data=list", f"data.root={videos}", "data.annotations=notes", "data.keep=[box]", *QUICK]
    run = train("run", *overrides, "data.rows=from_a_folder.py:read")
    items = lines(run / "items.jsonl")
    assert [item["label"] for item in items] == [item["path"][-5] for item in items]
    sides = {(item["path"].partition("/")[0], item["split"]) for item in items}
    assert sorted(split for _, split in sides) == ["train", "train", "val"]
    clipline("replay", run)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("faulty:fails", r"faulty.py, line 2: KeyError: 'x'"),
        ("faulty:lists", r"faulty:lists, row 1: expected an object"),
        ("faulty:forgets", "gave nothing"),
        ("faulty:absent", "has no attribute 'absent'"),
        ("lacking:read", "lacking.py, line 1: ModuleNotFoundError"),
        ("faulty", "should be module:function"),
        ("nowhere:read", "no module nowhere.*PYTHONPATH"),
        ("os:mkdir", "a function of your own"),
        ("shutil:rmtree", "a function of your own"),
    ],
)
def test_a_mistake_in_a_function_gets_a_message(videos, name, text, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("notes").mkdir()
    Path("lacking.py").write_text("import no_such_library")
    Path("faulty.py").write_text(
        "def fails(p):\n    yield {}['x']\ndef lists(p):\n    yield [1]\ndef forgets(p):\n    pass\n"
    )
    assert re.search(
        text, refusal("check", "data=list", f"data.root={videos}", "data.annotations=notes", f"data.rows={name}")
    )
    assert Path("notes").is_dir()


def test_numbered_files_are_not_mistaken_for_labels_or_row_numbers(tmp_path):
    folder(tmp_path, *(f"{number}.mp4" for number in range(4)))
    for labels in ("3210", "0101"):
        text = "".join(f"{label} {number}.mp4\n" for number, label in enumerate(labels))
        assert pairs(listed(tmp_path, text)) == [(f"{number}.mp4", label) for number, label in enumerate(labels)]
    Path("a.json").write_text(json.dumps([{"index": n, "id": 3 - n, "label": "x"} for n in range(4)]))
    with pytest.raises(UserError, match=r"no clear column of files.*data\.columns\.path"):
        read("a.json")


@pytest.mark.parametrize("form", ["[{c}, 10, {n}]", "{c} 1 {n}", "[10, 30, {n}, 140]", "0.1;0.{n}"])
def test_a_record_is_refused_in_any_order(tmp_path, form):
    text = "path|label\n" + "".join(f"{n}.mp4|{form.format(c=n % 2, n=n)}\n" for n in range(41, 49))
    with pytest.raises(UserError, match="and not like classes"):
        listed(tmp_path, text, labels=ManyClasses())


@pytest.mark.parametrize(
    "names", [["1.1.2", "1.2.1"], ["0.5-1.5", "1.5-2.5"], ["4-4-2", "3-5-2"], ["10;0;20", "11;1;21"]]
)
def test_names_with_numbers_in_them_are_no_records(tmp_path, names):
    text = "path,label\n" + "".join(f"{n}.mp4,{names[n % 2]}\n" for n in range(8))
    assert listed(tmp_path, text, labels=ManyClasses())[1].values["labels"] == sorted(names[1].split(";"))


def test_an_intervals_own_times_stand_beside_a_list_of_other_things():
    row = {"path": "a.mp4", "label": "sit", "start": 1, "end": 5, "words": [{"word": "hi", "start": 1.2, "end": 1.5}]}
    labelled = row | {"words": [row["words"][0] | {"label": "greeting"}]}
    for record, columns in [(row, {}), (labelled, {"start": "start"})]:
        Path("a.json").write_text(json.dumps([record]))
        ((mark,),) = read("a.json", labels=Intervals(), columns=columns)[0].values.values()
        assert (mark.label, mark.start, mark.end) == ("sit", 1, 5)


def test_a_forgotten_label_and_an_unsaved_flag_are_refused(tmp_path):
    with pytest.raises(UserError, match="line 3: this interval has no label"):
        listed(tmp_path, "path,label,start,end,note\na,x,1,2,\na,,3,4,check this\n", labels=Intervals())
    with pytest.raises(UserError, match="row 2: a formula has no saved value"):
        read(workbook("a.xlsx", one=[["path", "run", "both"], ["a", 1, "=B2"]]), labels=ManyClasses())


def test_class_folders_with_notes_of_their_own_keep_their_classes(tmp_path, caplog):
    folder(tmp_path, "cat/a.mp4", "cat/b.mp4", "dog/a.mp4", "dog/b.mp4")
    for column, options, classes in [
        ("source", {"labels": ManyClasses()}, ["cat", "dog"]),
        ("category", {"columns": {"label": "none"}}, ["cat", "dog"]),
        ("category", {}, ["farm", "pet"]),
    ]:
        assert not caplog.text
        for name in ("cat", "dog"):
            Path(name, "metadata.csv").write_text(f"file_name,{column}\na.mp4,pet\nb.mp4,farm\n")
        assert Videos(root=tmp_path, val_fraction=0, **options).load().classes == classes
    assert "To use the folders, add data.columns.label=none" in caplog.text


def test_odd_but_clear_headers_and_lists_are_read(tmp_path):
    assert listed(tmp_path, "path label start(s) end(s) w,h\na.mp4 x 1 2 4,3\n") == [
        Entry("a.mp4", "x", start=1, end=2)
    ]
    for text in ("[1.0, nan]", "[ 1. nan]"):
        np.testing.assert_array_equal(kept_values([("here", text)]), [[1, np.nan]])
