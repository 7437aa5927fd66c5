import csv
import json
import os
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.catalog.items import frames_of
from pipeline.catalog.labels import Labels, ManyClasses, NoLabels, Number
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.sources.netcdf import NetCDF
from pipeline.catalog.sources.synthetic import Synthetic
from pipeline.catalog.sources.tagged import COLOURS, Tagged
from pipeline.catalog.tables.cells import parse_numbers
from pipeline.plans import NO_LABEL
from pipeline.records import Entry
from tests.catalog.test_lists import listed, saved_forms
from tests.helpers import AWKWARD, plain_decode, write_rows


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """a.mp4 to e.mp4, each of 50 frames at 25 a second."""
    root = tmp_path_factory.mktemp("five")
    for name in "abcde":
        shutil.copy(AWKWARD / "base.mp4", root / f"{name}.mp4")
    return root


def source(root, text, classes=None, **options):
    for name, content in {"labels.csv": text, "classes.txt": classes or ""}.items():
        with open(name, "wb") as file:
            file.write(content.encode())
    return Videos(root=root, annotations="labels.csv", classes=classes and "classes.txt", index_workers=0, **options)


def loaded(root, text, **options):
    return source(root, text, **options).load(["all"])["all"]


def column(catalog, name):
    return catalog.columns[name][np.arange(len(catalog))]


def tags(catalog):
    return [[catalog.classes[at] for at in np.flatnonzero(row)] for row in column(catalog, "labels")]


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"path,label\na.mp4,{both}\nb.mp4,run\nc.mp4,{none}\n"
            for both, none in [
                ("run;high jump", ""),
                ("run | high jump;", ""),
                ('"run, high jump"', ""),
                ('"run\nhigh jump"', ""),
                ('"[""run"", ""high jump""]"', "[]"),
                ("\"['run', 'high jump']\"", "[]"),
                ("['run' 'high jump']", ""),
                ("\"('run', 'high jump')\"", "()"),
                ('"[run, high jump]"', ""),
            ]
        ),
        "path,label\na.mp4,run\nb.mp4,run\na.mp4,high jump\nc.mp4,\n",
        *saved_forms("path,high jump,run,note\na.mp4,1,1,fine\nb.mp4,0,1,\nc.mp4,0,0,dark\n")[:12],
        "path;high jump;run\na.mp4;TRUE;x\nb.mp4;FALSE;1,0\nc.mp4;;\n",
        "path,run,high jump\na.mp4,1E+00,1e0\nb.mp4,1.00E+00,0e0\nc.mp4,0,0\nTotal,2,1\n",
        "a.mp4,run,high jump\nb.mp4,run\nc.mp4\n",
    ],
)
def test_every_way_to_write_tags_gives_the_same_column(root, text):
    catalog = loaded(root, text, labels=ManyClasses())
    assert catalog.classes == ["high jump", "run"]
    assert column(catalog, "labels").tolist() == [[1, 1], [0, 1], [0, 0]]
    assert (column(catalog, "labels").dtype, set(catalog.labels)) == (np.float32, {NO_LABEL})


@pytest.mark.parametrize(
    "text",
    [
        "a.mp4 0 3\nb.mp4 0 2 4\n",
        'path,label\na.mp4,"[0, 3]"\nb.mp4,[0 2 4]\n',
        'path,label\na.mp4,"[1,0,0,1,0]"\nb.mp4,"[1,0,1,0,1]"\n',
    ],
)
def test_numbered_tags_keep_their_numbers(root, text):
    assert column(loaded(root, text, labels=ManyClasses()), "labels").tolist() == [[1, 0, 0, 1, 0], [1, 0, 1, 0, 1]]


def test_a_comma_stays_in_a_tag_where_something_else_separates(root):
    assert tags(loaded(root, 'path,label\na.mp4,"up, then down;run"\n', labels=ManyClasses())) == [
        ["run", "up, then down"]
    ]


def test_tags_follow_a_trained_models_classes(root):
    many = source(root, "path,label\na.mp4,b;c\n", labels=ManyClasses())
    assert column(many.load(["all"], classes=["c", "a", "b"])["all"], "labels").tolist() == [[1, 0, 1]]
    with pytest.raises(UserError, match='"c", which is none of the 2 classes'):
        many.load(["all"], classes=["a", "b"])


def test_class_folders_give_one_tag_each_and_no_number(videos):
    one, many = (Videos(root=videos, **options).load()["val"] for options in ({}, {"labels": ManyClasses()}))
    assert tags(many) == [[one.classes[label]] for label in one.labels]
    for labels in (Number(), NoLabels()):
        splits = Synthetic(root=videos, labels=labels).load()
        assert (splits.classes, splits["train"].columns, set(splits["train"].labels)) == ([], {}, {NO_LABEL})


def test_a_row_without_a_number_is_left_out_unless_it_is_for_testing(root):
    text = "path;label;score;split\na.mp4;x;-1,5;train\nb.mp4;y;;train\nc.mp4;z;N/A;test\nd.mp4;z;2e3;val\n"
    splits = source(root, text, labels=Number(), target="score", max_bad_fraction=0.5).load(["all"])
    np.testing.assert_array_equal(column(splits["all"], "targets"), [-1.5, np.nan, 2000])
    assert [(entry.path, reason) for entry, reason in splits.excluded] == [("b.mp4", "no number (its cell is empty)")]
    assert splits.classes == []
    assert column(loaded(root, "a.mp4 0.25\nb.mp4 -3\n", labels=Number()), "targets").tolist() == [0.25, -3]


def test_a_netcdf_target_stays_a_variable(tmp_path):
    rows = write_rows(tmp_path / "rows", [5])
    (tmp_path / "list.csv").write_text("path,label\n00.nc,north\n")
    for annotations in (None, tmp_path / "list.csv"):
        data = NetCDF(root=rows, annotations=annotations, variable="x", target="y", labels=Number())
        catalog = data.load(["all"])["all"]
        assert (catalog.columns, catalog.layout(0).names) == ({}, ("input", "target"))


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_numbers_mean_the_same_in_every_spelling(cents, marks):
    cells = [("here", f"{each / 100:,.2f}".translate(str.maketrans(",.", marks))) for each in cents]
    assert parse_numbers(cells) == [each / 100 for each in cents]


@pytest.mark.parametrize("text", ["path,caption\na.mp4,x\n", "path,label\na.mp4,0.5\n", "a.mp4\n", "a\n", "a 79 34\n"])
def test_no_labels_needs_none_and_ignores_any(root, text):
    catalog = loaded(root, text, labels=NoLabels())
    assert (catalog.path(0), catalog.labels.tolist(), catalog.classes) == ("a.mp4", [NO_LABEL], [])


def test_kept_columns_arrive_as_text_and_numbers(root):
    text = 'path;Caption;score;id\na.mp4;"Two\nlines; ""é""";0,5;007\nb.mp4;;;12\nc.mp4;3;1,250;13\n'
    catalog = loaded(root, text, keep=["caption", "score", "id"])
    assert catalog.columns["caption"][np.array([2, 0, 1])] == ["3", 'Two\nlines; "é"', ""]
    np.testing.assert_array_equal(column(catalog, "score"), [0.5, np.nan, 1.25])
    assert (column(catalog, "id"), set(catalog.labels)) == (["007", "12", "13"], {NO_LABEL})


def test_columns_can_be_named_and_the_others_are_ignored(tmp_path):
    text = 'id,label,verb,who,part,in,out,set,start_date,notes\na.mp4,0.5,cut,p1,val,1,2,odd,2024-05-01,"x\ny"\n'
    names = {"path": "id", "label": "verb", "group": "who", "split": "part", "start": "in", "end": "out"}
    assert listed(tmp_path, text, columns=names) == [Entry("a.mp4", "cut", "val", "p1", 1, 2)]
    text = "path,label,start_date,utc_offset,endorsed,duration,set\na.mp4,x,2024-05-01,2,1,9.5,kitchen\n"
    assert listed(tmp_path, text, columns={"split": "none"}) == [Entry("a.mp4", "x")]


@pytest.mark.parametrize(
    ("unit", "header", "cells"),
    [
        ("seconds", "start,end", "0.2,1"),
        ("milliseconds", "start_ms,end_ms", '200,"1,000"'),
        ("frames", "start,end,start_frame,stop_frame", "9,10,5,25"),
        ("frames", "start,duration", "5,20"),
    ],
)
def test_every_time_unit_gives_the_same_frames(root, unit, header, cells):
    catalog = loaded(root, f"path,label,{header}\na.mp4,x,{cells}\n", time_unit=unit)
    assert (catalog.firsts.tolist(), catalog.lengths.tolist()) == ([5], [20])


@pytest.mark.parametrize(
    ("classes", "labels"),
    [("zip\r\nape\r\nowl\r\n", "10"), ("1 zip\n2 ape\n3 owl\n", "21"), ("zip\nape\nowl", ["Ape", "zip"])],
)
def test_a_class_file_names_and_orders_the_classes(root, classes, labels):
    text = f"path,label\na.mp4,{labels[0]}\nb.mp4,{labels[1]}\n"
    catalog = loaded(root, text, classes=classes)
    assert (catalog.classes, catalog.labels.tolist()) == (["zip", "ape", "owl"], [1, 0])
    assert tags(loaded(root, text, classes=classes, labels=ManyClasses())) == [["ape"], ["zip"]]


def table_of(labels):
    return "path,verb\n" + "".join(
        f'{at}.mp4,"{text.replace(chr(34), chr(34) * 2)}"\n' for at, text in enumerate(labels)
    )


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        (["walk", "run;jump"], "task=multilabel"),
        (["run|jump", "walk"], "task=multilabel"),
        (["run", "run, jump"], "task=multilabel"),
        (['["run"]', "['a', 'b']"], "task=multilabel"),
        (["0 3", "1"], "task=multilabel"),
        (['{"verb": "cut"}'], r"data.keep=\[verb\]"),
        (["1", "2,5", "3.75"], "task=regression data.target=verb"),
        (["A dog runs over the grass", "Two men shake their hands."], r"data.keep=\[verb\]"),
        (["person opens red door", "dog runs over grass", "two men shake hands"], r"data.keep=\[verb\]"),
    ],
)
def test_labels_that_are_not_classes_get_the_key_that_handles_them(tmp_path, labels, advice):
    with pytest.raises(UserError, match=rf"labels.csv, line \d.*{advice}.*data.classes"):
        listed(tmp_path, table_of(labels), columns={"label": "verb"})
    (tmp_path / "classes.txt").write_text("\n".join(labels))
    entries = listed(tmp_path, table_of(labels), columns={"label": "verb"}, classes=tmp_path / "classes.txt")
    assert [entry.label for entry in entries] == labels


def test_whole_numbers_that_hardly_repeat_get_a_warning(tmp_path, caplog):
    listed(tmp_path, table_of([str(number % 30) for number in range(90)]), columns={"label": "verb"})
    assert not caplog.text
    listed(tmp_path, table_of([str(number * 37) for number in range(90)]), columns={"label": "verb"})
    assert "task=regression data.target=verb" in caplog.text


def test_odd_class_names_are_still_classes(tmp_path):
    labels = ["1.5 m jump", "2.5 m jump", "tench, Tinca tinca", "[noise]", "[Something] hits [something]", "(none)"]
    assert [entry.label for entry in listed(tmp_path, table_of(labels), columns={"label": "verb"})] == labels


def test_real_class_names_are_classes(real_data, tmp_path):
    folder = real_data / "annotations"
    with open(folder / "kinetics/kinetics-400_val.csv") as file:
        kinetics = sorted({row["label"] for row in csv.DictReader(file)})
    templates = list(json.loads((folder / "ssv2/finetune_labels.json").read_text()))
    for labels in (kinetics, templates, (folder / "jester/jester-v1-labels.csv").read_text().splitlines()):
        assert [entry.label for entry in listed(tmp_path, table_of(labels), columns={"label": "verb"})] == labels
    assert listed(tmp_path, (folder / "jester/jester-v1-train.csv").read_text())[0][:2] == ("34870", "Drumming Fingers")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("path,score\na.mp4,1\nb.mp4,high\n", {"labels": Number(), "target": "score"}, 'line 3: "high" is not a n'),
        ("path,label\na.mp4,wave\n", {"labels": Number()}, "line 2.*data.target"),
        ("path,score\na.mp4,1\n", {"labels": Number()}, "only path, score.*data.target"),
        ('path,label\na.mp4,"1,250"\n', {"labels": Number()}, "line 2.*thousands"),
        ("path,label\na.mp4,1\n", {"labels": Number(), "target": "mos"}, 'no column "mos"'),
        ("path,score\na.mp4,1\n", {"target": "score"}, "task=regression"),
        ("path,label\na.mp4,x\n", {"keep": ["caption"]}, 'no column "caption".*data.keep'),
        ("a.mp4 1\n", {"keep": ["caption"]}, "no header"),
        ('path,label,note\na.mp4,x,"open\nb.mp4,y,fine\n', {}, "line 2.*unclosed quote"),
        ('path,label,note\na.mp4,x,"open\nb.mp4,y,"again\n', {}, "line 2.*unclosed quote"),
        ("path,label,start\na.mp4,x,1.5\n", {"time_unit": "frames"}, "line 2.*not a count of frames"),
        ("path,label\na.mp4,2\n", {"classes": "zip\nape\n"}, '"2" is not in.*0 to 1'),
        ("path,label,split\na.mp4,x,train\na.mp4,y,val\n", {"labels": ManyClasses()}, "line 3.*another split"),
        ("path,label\na.mp4,run;Jump\nb.mp4,jump\n", {"labels": ManyClasses()}, "line 3.*Spell it one way"),
        ("path,run\na,1\nb,0\nc,n/a\n", {"labels": ManyClasses()}, "line 4.*0 or 1"),
        ("path;label;start;end\na;x;0,5;1.300\n", {}, "line 2.*thousands point"),
        ("path,run\na,1\nb,0\nc,1\nd,0\ne,2\n", {"labels": ManyClasses()}, "line 6.*0 or 1"),
    ],
)
def test_mistakes_are_named(root, text, options, message):
    with pytest.raises(UserError, match=message):
        loaded(root, text, **options)


def test_keys_that_could_have_no_effect_are_refused(root):
    with pytest.raises(ValueError, match='its own "labels"'):
        Videos(keep=["labels"])
    with pytest.raises(UserError, match=r"data\.keep.*data\.annotations"):
        Videos(root=root, keep=["caption"]).load()


def test_a_new_kind_of_labels_can_make_whole_recordings_of_interval_rows(root):
    class Events(Labels):
        def entries(self, annotations):
            rows = {path: [] for path in annotations.finder.paths}
            for row in annotations.rows:
                rows[row.entry.path].append(row.entry._replace(end=None))
            return [Entry(path, values={"events": events}) for path, events in rows.items()], None

        def columns(self, items, classes):
            starts = [[frames_of(each, item.stored.index)[0] for each in item.entry.values["events"]] for item in items]
            return {"frame_sum": np.array(list(map(sum, starts)))}

    catalog = loaded(root, "path,label,start,end\nb,x,1,1\nb,y,0.2,1.5\n", labels=Events())
    assert (column(catalog, "frame_sum").tolist(), set(catalog.lengths)) == ([0, 30, 0, 0, 0], {50})


@pytest.mark.slow
def test_the_generated_tags_and_speeds_are_in_the_pixels():
    many = Tagged(labels=ManyClasses(), keep=["speed", "caption"]).load()["val"]
    assert 28 <= len(many) <= 36
    for item, (names, speed) in enumerate(zip(tags(many), column(many, "speed"))):
        frames = plain_decode(os.path.join(many.root, many.path(item))).astype(int)
        corner = frames[0, :32, :32]
        seen = [name for name, colour in COLOURS.items() if (abs(corner - colour).max(-1) < 45).sum() > 8]
        assert seen == names
        moves = [(sign * step, axis) for step in range(20) for sign in (1, -1) for axis in (0, 1)]
        shift, _ = min(moves, key=lambda move: abs(np.roll(frames[0], *move) - frames[7]).sum())
        assert abs(shift) == pytest.approx(7 * speed / 2000, abs=0.51)


def test_a_finish_is_an_end(root):
    catalog = loaded(root, "Video,Start,Finish,Label\na.mp4,0.4,1,x\n")
    assert (catalog.firsts[0], catalog.lengths[0]) == (10, 15)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("path,Anfang,Ende,label\na.mp4,00:01,00:02,x\n", "Anfang"),
        ('path,start,Bis,label\na.mp4,1,"1,5",x\n', "Bis"),
        ("path,height,width,score,label\na.mp4,48,64,99,x\n", None),
        ("path,start,camera,label\na.mp4,0.5,2,x\nb.mp4,1.5,1,x\n", None),
    ],
)
def test_only_a_column_that_may_hold_times_is_asked_about(root, text, column, caplog):
    with pytest.raises(UserError, match=f'is "{column}" a segment') if column else nullcontext():
        loaded(root, text, val_fraction=0)
    assert not caplog.text
