"""A table of numbers for each moment, as people and their programs save it."""

import io
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.catalog.items import Item
from pipeline.catalog.streams.numbers import NumberReader
from pipeline.catalog.streams.placing import place_streams
from pipeline.common.clock import frame_times, frames_shown
from pipeline.errors import BadFile
from pipeline.records import Entry, FileIndex, StoredIndex, StreamFile, StreamKind, Track

VALUES = [[1.5, -2], [2.25, 1000], [3, 0.125]]
TIMES = [0, 0.5, 1.5]


def read(content, suffix=".csv"):
    path = Path(f"{uuid.uuid4().hex}{suffix}").absolute()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    index = NumberReader().index(path)
    return NumberReader().read(path, index, np.arange(index.length)).data, index


def saved(write, value):
    file = io.BytesIO()
    write(file, value)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y\n0,1.5,-2\n0.5,2.25,1000\n1.5,3,0.125",
        "\ufeffX,Y,Time (s)\r\n1.5,-2,0\r\n2.25,1000,0.5\r\n3,0.125,1.5\r\n,,\r\n",
        "Zeit und Ort\n\nTIME;x;y\n0;1,5;-2\n\n0,5;2,25;1000\n1,5;3;0,125\n",
        "Trial 3,,\nt,x,y\ns,m,m\n0,1.5,-2\n0.5,2.25,1e3\n1.5,3,.125",
        "time_ms\tx\ty\n0\t1.5\t-2\n500\t2.25\t1000\n1500\t3\t0.125",
        "Timestamp [µs] | x | y\n0 | 1.5 | -2\n500000 | 2.25 | 1000\n1500000 | 3 | 0.125",
        "# time x y\n0.0   1.5  -2\n0.5  2.25  1000\n 1.5  3  0.125\n",
        ",frame,timestamp,x,y\n0,1,00:00:00.000,1.5,-2\n1,2,00:00:00.500,2.25,1000\n2,3,00:00:01.500,3,0.125",
        '"seconds","x","note","y",\n1.5,3,end,0.125,\n0,"1.5","a, b",-2,\n0.5,2.25,,1000,',
    ],
)
def test_a_table_with_times_gives_the_same_however_it_is_saved(text):
    rows, index = read(text)
    assert rows.tolist() == VALUES
    assert frame_times(index) == pytest.approx(TIMES)


@pytest.mark.parametrize(
    ("content", "suffix"),
    [
        ("1.5,-2\n2.25,1000\n3,0.125", ".csv"),
        (saved(np.savetxt, VALUES), ".txt"),
        (",0,1\n0,1.5,-2\n1,2.25,1000\n2,3,0.125", ".CSV"),
        ("x,Frame No,y\n3,2,0.125\n1.5,0,-2\n2.25,1,1000", ".csv"),
        ("scorer,net,net\nbodyparts,nose,nose\ncoords,x,y\n0,1.5,-2\n1,2.25,1000\n2,3,0.125", ".csv"),
        (saved(np.save, np.asfortranarray(VALUES)), ".npy"),
        (saved(lambda file, table: pq.write_table(table, file), pa.table({"xy": VALUES})), ".parquet"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_table_without_times_has_a_row_for_each_frame(content, suffix):
    rows, index = read(content, suffix)
    assert (rows.tolist(), rows.dtype, index.rate) == (VALUES, np.float32, 0)


def test_parquet_may_have_durations_lists_and_truths():
    table = pa.table({"time": pa.array([0, 500, 1500], pa.duration("ms")), "xy": VALUES, "on": [True, False, True]})
    rows, index = read(saved(lambda file, table: pq.write_table(table, file), table), ".parquet")
    assert rows.tolist() == [[*row, on] for row, on in zip(VALUES, [1, 0, 1])]
    assert frame_times(index) == pytest.approx(TIMES)


@pytest.mark.parametrize(
    "times",
    [
        ["2024-05-03 14:22:10", "2024-05-03 14:22:10.500000"],
        ["2024-05-03T16:22:10.000+02:00", "2024-05-03T16:22:10.500+02:00"],
        ["2024-05-03T14:22:10Z", "2024-05-03T14:22:10.5Z"],
        *([1714746130 * scale, 1714746130 * scale + scale // 2] for scale in (10**3, 10**6, 10**9)),
    ],
)
def test_dates_and_unix_times_of_any_unit_are_seconds(times):
    _, index = read(f"timestamp,x\n{times[0]},1\n{times[1]},2")
    assert frame_times(index) - 1714746130 == pytest.approx([0, 0.5], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,x\n0,1\n0.1,1\n0.2,1\n1.9,1", "no row for 1.7 s"),
        ("frame,x\n0,1\n5,1", "no row for 4 of its frames"),
        ("x,y,note\n1,2,a\n3,4,b", "not used: note"),
    ],
)
def test_a_hole_or_a_guess_is_warned_of(text, words):
    file = StreamFile("a.csv", read(text)[1], FileIndex(2, rate=1), 0)
    (found,) = NumberReader().stream_rules().diagnose("log", [file])
    assert words in found.text


def test_empty_cells_and_frames_without_a_row_are_nan():
    rows, _ = read("frame,x,seen\n0,,true\n2,N/A,FALSE\n3,4,")
    np.testing.assert_array_equal(rows, [[np.nan, 1], [np.nan, np.nan], [np.nan, 0], [4, np.nan]])


@pytest.mark.parametrize("digits", [2, 3, 6])
@pytest.mark.parametrize("rate", [24, 30000 / 1001, 30])
def test_rounded_times_give_each_frame_its_own_row(rate, digits):
    _, index = read("\n".join(["time,n", *(f"{n / rate:.{digits}f},{n}" for n in range(300))]))
    assert frames_shown(index, np.arange(300) / rate).tolist() == list(range(300))


@pytest.mark.parametrize(("first", "count", "offset"), [(0, 5, 0), (1, 5, 1), (1, 4, 0)])
def test_frames_count_from_0_unless_they_run_from_1_to_the_videos_length(first, count, offset):
    _, index = read("\n".join(["frame,x", *(f"{first + n},7" for n in range(count))]))
    item = Item(Entry("a.mp4", tracks={"x": Track("a.csv")}), StoredIndex("", "", FileIndex(5, rate=25)), 0, 5)
    (item,), _ = place_streams(
        [item], {"x": StreamKind(NumberReader(), "numbers")}, lambda *_: {"a.csv": StoredIndex("", "", index)}
    )
    assert item.streams["x"].offset == offset


@pytest.mark.parametrize(
    ("content", "suffix", "words"),
    [
        ("time,x\n0,1\n1,oops\n2,3", ".csv", 'line 3: "oops" is not a number'),
        ("time,x\n0,1\n,2\n2,3", ".csv", "has an empty cell"),
        ("time,x\n01/02/2026 10:00:00,1\n01/02/2026 10:00:01,2", ".csv", "is not a time"),
        ("time,animal,x\n0,1,5\n0,2,6\n1,1,7\n1,2,8", ".csv", "several rows for each time"),
        ("frame,x\n0,1\n0,2\n1,3", ".csv", "one row for each"),
        ("x\n0,5\n1,5\n2,5", ".csv", "no line above them names as many"),
        ("x,y\n1,2\n1,2,3\n4,5", ".csv", "line 3: 3 values"),
        ("x,y\n", ".csv", "no rows"),
        ("x\n1\n2".encode("utf-16"), ".csv", "data.encoding"),
        (saved(np.save, np.array([{}])), ".npy", "Object arrays cannot be loaded"),
        (b"PAR1", ".parquet", "not readable as Parquet"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_what_is_ambiguous_or_broken_is_named(content, suffix, words):
    with pytest.raises(BadFile, match=words):
        read(content, suffix)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(2, 4).flatmap(
        lambda width: st.lists(st.lists(st.integers(-99, 99), min_size=width, max_size=width), min_size=2, max_size=6)
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), ("|", ".")]),
    st.sampled_from(["", "Results\n", "\n\n"]),
)
def test_any_numbers_come_back(rows, marks, title):
    separator, point = marks
    lines = [separator.join(f"{value / 4:.2f}".replace(".", point) for value in row) for row in rows]
    header = separator.join("abcd"[: len(rows[0])])
    assert (read(title + "\n".join([header, *lines]))[0] * 4).tolist() == rows


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp_ms,x", "2024-01-01 10:00:00.{0}00,{0}"),
        ("datetime,time_s,x", "2024-01-01 10:00:00,0.{0},{0}"),
        ("time_s,datetime,x", "0.{0},01/02/2024 10:00:00,{0}"),
    ],
)
def test_dates_are_seconds_and_give_way_to_plain_times(header, row):
    index = read("\n".join([header, *map(row.format, range(5))]))[1]
    assert (index.rate, index.details["names"], index.details["has_unit"]) == (pytest.approx(10, rel=1e-3), ["x"], True)
