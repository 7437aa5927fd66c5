import csv
import io
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.catalog.sources.folder import Videos
from pipeline.catalog.tables.cells import parse_seconds
from pipeline.records import Entry
from tests.helpers import AWKWARD

CLEAN = "path,label,start,end\nclips/a b.mp4,high five,0.5,62.25\nclips/é[1].MOV,wave,1,2\n"
ENTRIES = [Entry("clips/a b.mp4", "high five", start=0.5, end=62.25), Entry("clips/é[1].MOV", "wave", start=1, end=2)]


def listed(folder, text, **options):
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Videos(root=folder, annotations=folder / "labels.csv", **options).listing(folder)[0]


def saved_forms(text):
    """The same comma-separated table, as people save it."""
    rows = list(csv.reader(io.StringIO(text)))

    def written(**dialect):
        csv.writer(out := io.StringIO(), **dialect).writerows(rows)
        return out.getvalue()

    header, _, body = text.partition("\n")
    return [
        *(written(delimiter=separator) for separator in ",;\t "),
        written(quoting=csv.QUOTE_ALL),
        written(delimiter=";").replace("0.5", "0,5").replace("62.25", "62,25"),
        "\ufeff" + text,
        text.replace("\n", "\r"),
        text.replace("/", "\\"),
        text.replace(",", " , "),
        text.replace("\n", "\n\n,,,\n"),
        text.replace("\n", ",,\n"),
        f"{header.upper()}\n{body}",
        f"Video labels, exported in May\n\n{text}",
        f"sep=;\n{written(delimiter=';')}",
    ]


@pytest.mark.parametrize(
    "text", [*saved_forms(CLEAN), CLEAN.replace("62.25", "00:01:02.25").replace("path", "File Name")]
)
def test_every_saved_form_gives_the_same_entries(tmp_path, text):
    assert listed(tmp_path, text) == ENTRIES


def test_real_labels_give_one_catalog_from_every_form_with_no_group_on_both_sides(real_data, tmp_path):
    text = (real_data / "fights/labels.csv").read_text()
    groups, found = {row["path"]: row["group"] for row in csv.DictReader(io.StringIO(text))}, set()
    for form in saved_forms(text):
        (tmp_path / "labels.csv").write_bytes(form.encode())
        splits = Videos(root=real_data / "fights", annotations=tmp_path / "labels.csv").load()
        found.add(tuple(tuple((c.path(i), c.labels[i]) for i in range(len(c))) for c in splits.catalogs.values()))
    ((train, val),) = found
    assert len(train) + len(val) == 300
    assert not {groups[path] for path, _ in train} & {groups[path] for path, _ in val}


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t", ", "])
def test_a_list_needs_no_header(tmp_path, separator):
    entries = listed(tmp_path, f"my clips/a, b.mp4{separator}3\r\nc.avi{separator}0 \r\n")
    assert entries == [Entry("my clips/a, b.mp4", "3"), Entry("c.avi", "0")]


@pytest.mark.parametrize("label", ["341", "0341", "341.0", "341,00", "3.410000000000000000e+02"])
def test_a_class_number_is_the_same_however_it_is_written(tmp_path, label):
    assert listed(tmp_path, f"path;label\na.mp4;{label}\n") == [Entry("a.mp4", "341")]


@pytest.mark.parametrize(("names", "end"), [("clip_start,clip_end", 9), ("From,To", 9), ("start,duration", 14)])
def test_time_columns_have_many_names(tmp_path, names, end):
    assert listed(tmp_path, f"path,label,{names}\na.mp4,x,5,9\n") == [Entry("a.mp4", "x", start=5, end=end)]


names = st.text(
    st.characters(categories=["Ll", "Nd"], max_codepoint=0x24F) | st.sampled_from(',;"[]#|-'), min_size=1, max_size=8
)


@given(st.lists(st.tuples(names, names), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    rows = [(f"{path} {number}.mp4", f"class {number}{label}") for number, (path, label) in enumerate(rows)]
    csv.writer(out := io.StringIO(), delimiter=separator).writerows([("path", "label"), *rows])
    assert [entry[:2] for entry in listed(tmp_path_factory.mktemp("table"), out.getvalue())] == rows


@given(st.integers(0, 10**7), st.sampled_from(".,"))
def test_times_mean_the_same_in_every_spelling(hundredths, point):
    seconds, rest = divmod(hundredths, 100)
    for text in (f"{seconds}", f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"):
        assert parse_seconds(f"{text}{point}{rest:02}", "here") == pytest.approx(hundredths / 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0\nb.mp4 79 34\n", "line 2.*Add a header"),
        ("path,label\n../a.mp4,x\n", "line 2.*not under"),
        ("path,label\na.mp4,Wave\nb.mp4,wave\n", "line 3.*Spell it one way"),
        ("path,label,split\na.mp4,x,later\n", "line 2.*train, val or test"),
        ("path;label;start;end\na.mp4;x;1,250;2000\n", "line 2.*thousands"),
        ("path,label,start,end\na.mp4,x,5,4\n", "line 2.*must come after"),
        ("path,label,start_frame,stop_frame\na.mp4,x,5,9\n", "start_frame"),
        ("path,label,action_start,action_end\na.mp4,x,5,9\n", "action_start"),
        ("path,label,start,length\na.mp4,x,5,9\n", "length"),
        ("path,label,start\na.mp4,x,1'30\n", "line 2.*not a time"),
        ("path,label\na.mp4,x\na.mp4,y\n", "line 3.*another label"),
        ("b.pdf 1\na.mp4 0\n", "line 1.*b.pdf"),
        ("path,label\na.mp4,x,y\n", "line 2.*quotes"),
        ("path,verb\na.mp4,x\n", 'no "label" column'),
        ("path,label\né.mp4,x\n".encode("cp1252"), "data.encoding"),
        ("path,label\na.mp4,x\n".encode("utf-16"), "data.encoding"),
    ],
)
def test_ambiguous_input_gets_a_message_with_the_place_and_the_fix(tmp_path, text, message):
    with pytest.raises(UserError, match=f"labels.csv.*{message}"):
        listed(tmp_path, text)


def test_another_encoding_can_be_named(tmp_path):
    assert listed(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252") == ENTRIES


def test_segments_become_ranges_of_frames(tmp_path):
    shutil.copy(AWKWARD / "base.mp4", tmp_path / "Long.MP4")  # 50 frames at 25 a second
    listed(tmp_path, "path,label,start,end\nlong,7,0.2,1\nlong.mp4,2,00:00:01.00,9\nlong.mp4,2,5,6\n")
    splits = Videos(root=tmp_path, annotations=tmp_path / "labels.csv", max_bad_fraction=0.5).load(["all"])
    catalog = splits["all"]
    assert [catalog.firsts.tolist(), catalog.lengths.tolist(), catalog.labels.tolist()] == [[5, 25], [20, 25], [7, 2]]
    assert "no frame in its segment" in splits.excluded[0][1]
