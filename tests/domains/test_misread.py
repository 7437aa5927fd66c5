"""Logs, boxes, points, masks and conversations in the shapes of public files. Each is read right, or refused."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageFilter

import pipeline
from pipeline import UserError
from pipeline.app.config import resolved
from pipeline.app.job import Job
from pipeline.catalog.streams.frames import frames_at
from tests.helpers import ARRAYS, AWKWARD, clipline, in_classes, plain_decode, write_arrays

MISREAD = AWKWARD.with_name("misread")
LOG = ["data=list", "data.root=.", "data.streams=[log]"]


def enter(name):
    shutil.copytree(MISREAD / name, name)
    os.chdir(name)


def load(*overrides, splits=("all",)):
    return Job.of(resolved(pipeline.compose(*overrides))).source().load(splits)


def refused(*overrides):
    with pytest.raises(UserError) as error:
        load(*overrides)
    return str(error.value)


def advice(message, after):
    """The overrides that follow these words in a message, as a shell would pass them."""
    return shlex.split(re.search(rf"{after},? add (.*?)\.(?: |$)", message)[1])


def rows_by_frame(*overrides, stream="log"):
    """What the stream gives each frame of the first item."""
    catalog = load(*overrides)["all"]
    frames = frames_at(catalog, stream, np.array([0]), np.arange(catalog.lengths[0])[None])[0][0]
    files = catalog.streams[stream].files
    return np.array(files.reader.read(files.root / files.path(0), files.stored(0).index, frames).data)


def with_logs(*texts):
    """Overrides for a video of 60 frames at 30 a second, once with each of these logs."""
    shutil.copy(MISREAD / "sensor-tables/a.mp4", "a.mp4")
    for number, text in enumerate(texts):
        Path(f"log{len(text)}-{number}.csv").write_text(text)
    rows = [f"a.mp4,x,log{len(text)}-{number}.csv" for number, text in enumerate(texts)]
    Path("list.csv").write_text("\n".join(["path,label,log", *rows]))
    return [*LOG, "data.annotations=list.csv"]


def log(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def test_the_logs_of_sensors():
    enter("sensor-tables")
    frames = np.arange(60.0)
    with_gap = np.where((frames >= 10) & (frames < 20), np.nan, frames)
    np.testing.assert_array_equal(rows_by_frame(*LOG, "data.annotations=list-empty-rows.csv")[:, 0], with_gap)
    angles = rows_by_frame(*LOG, "data.annotations=list-angle-called-t.csv")
    assert angles[:, 1].tolist() == list(frames) and angles[0, 0] == pytest.approx(2.728)
    assert rows_by_frame(*LOG, "data.annotations=list-quoted-semicolon.csv")[:, 0].tolist() == list(frames)
    assert "frame 1 has two rows" in refused(*LOG, "data.annotations=list-two-faces.csv")
    counter = [*LOG, "data.annotations=list-camera-counter.csv"]
    assert "9,000,000 to 9,000,059" in refused(*counter)
    assert rows_by_frame(*counter, "data.clocks={log:rows}")[:, 0].tolist() == list(frames)


def test_frames_and_times_that_disagree_are_asked_about():
    enter("sensor-frame-and-wall-time")
    options = ["data=list", "data.root=lab", "data.annotations=trials_with_offsets.csv", "data.streams=[face]"]
    options += ["data.offsets={face:began}"]
    message = refused(*options)
    by_frames = rows_by_frame(*options, *advice(message, "by the frames"), stream="face")
    assert by_frames.shape[1] == 2 and by_frames[:, 0].tolist() == list(range(len(by_frames)))
    assert rows_by_frame(*options, *advice(message, "by the times"), stream="face")[42, 0] == 25


@pytest.mark.parametrize(
    ("text", "words", "after", "expected"),
    [
        (log("time,x", [(n % 30 / 15 + n // 30 / 30, n) for n in range(60)]), "goes back", "no clock", range(60)),
        (log("x,y", [(n, 1) for n in range(20)]), "20 rows for 60 frames", "as it is", [*range(20), *[19] * 40]),
        (log("x,y", [*((n, 1) for n in range(59)), ("", ""), (59, 1)]), "without its empty", "as it is", range(59)),
        (log("x,y", [(0, 1), (), *((n, 1) for n in range(2, 60))]), "blank lines count", "as it is", [0, 2]),
        (log("frame,x", [(n + 1, n) for n in range(50)]), "begin at 1", "the first frame", range(50)),
        (log("time,x", [(n / 1800, n) for n in range(60)]), "its video has 2 s", "are seconds", [0, 59]),
        (log("frame,time,x", [(n + 20, n / 30, n) for n in range(40)]), "disagree", "by the times", range(40)),
    ],
    ids=range(7),
)
def test_a_log_that_can_be_read_in_two_ways_stops_with_advice_that_works(text, words, after, expected):
    options = with_logs(text)
    message = refused(*options)
    assert words in message
    assert rows_by_frame(*options, *advice(message, after))[
        : len(expected), -2 if "x,y" in text else -1
    ].tolist() == list(expected)


def test_one_log_that_runs_to_its_videos_end_shows_that_all_count_from_1():
    short, whole = (log("frame,x", [(n + 1, n) for n in range(count)]) for count in (50, 60))
    assert rows_by_frame(*with_logs(short, whole))[:50, 0].tolist() == list(range(50))


def test_a_sensors_own_frames_and_a_frame_that_spans_several_rows_leave_the_times_right():
    for frame in (lambda n: n + 1, lambda n: n // 4):
        text = log("Frame,Time (s),x", [(frame(n), n / 120, n) for n in range(240)])
        assert rows_by_frame(*with_logs(text))[:, 0].tolist() == list(range(0, 240, 4))


NAN = float("nan")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (log("x,y", [(NAN, NAN)] * 2 + [(n, 1) for n in range(2, 60)]), [NAN, NAN, 2]),
        (log(",", [(NAN, NAN)] + [(n, 1) for n in range(2, 60)]), [NAN, NAN, 2]),
        (log("x,y", [("inf", 1)] + [(n, 1) for n in range(1, 60)]), [float("inf"), 1]),
        (log("x,y", [(n, 1) if n == 3 else ("", "") for n in range(60)]), [NAN, NAN, NAN, 3]),
        (log(",x", [(n, n) for n in range(60) if n != 1]), [0, NAN, 2]),
        (log("frame,time,x", [(n + 1, (n + 1) / 30, n) for n in range(60)]), [0, 1, 2]),
    ],
    ids=range(6),
)
def test_no_row_of_a_log_slips_to_another_frame(text, expected):
    np.testing.assert_array_equal(rows_by_frame(*with_logs(text))[: len(expected), 0], expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (log("0", [(n + 0.5,) for n in range(60)]), "may be a header"),
        (log("frame,time_s,x", [(n, 0 if n == 9 else n / 60, n) for n in range(120)]), "goes back"),
        ("x;steps\n" + "0,5;1.049\n" * 60, "thousands mark"),
    ],
    ids=range(3),
)
def test_other_doubtful_logs_stop(text, words):
    assert words in refused(*with_logs(text))


def boxes(*overrides):
    """Each box's frame, its sides as shares, and its classes."""
    splits = load("experiment=boxes", "data.root=videos", *overrides)
    catalog = splits["all"]
    found = []
    for item, own in enumerate(catalog.columns["boxes"][np.arange(len(catalog))]):
        size = np.tile(catalog.reader.full_size(catalog.stored(item).index)[::-1], 2)
        frame = catalog.columns["marked_frame"][item]
        found += [(frame, (box[:4] / size).round(6).tolist(), [splits.classes[at] for at in box[4:]]) for box in own]
    return found, catalog


def test_a_boxs_columns_go_by_their_names():
    enter("boxes-headers")
    box = [0.1, 0.2, 0.6, 0.7]
    found, catalog = boxes("data.annotations=width-and-height.csv")
    assert found == [(round(catalog.rates[0]), box, ["run"])]
    assert boxes("data.annotations=frame-numbers.csv")[0] == [(2, box, ["run"])]
    options = ["experiment=boxes", "data.root=videos", "data.annotations=t.csv"]
    Path("t.csv").write_text("Film,Bild,links,oben,Breite,Hoehe,Tat\na,2,0.1,0.2,0.5,0.5,run")
    assert "data.box_columns" in refused(*options)
    order = "data.box_columns=[video,frame,left,top,width,height,action]"
    assert boxes("data.annotations=t.csv", order)[0] == [(2, box, ["run"])]
    Path("t.csv").write_text(",video,frame,x,y,w,h,Verhalten\n0,a,2,0.1,0.2,0.5,0.5,run")
    assert boxes("data.annotations=t.csv", *advice(refused(*options), "If so"))[0] == [(2, box, ["run"])]
    Path("t.csv").write_text("video,frame,x,y,w,h,confidence,class\na,2,0.35,0.45,0.5,0.5,0.9,run")
    assert boxes("data.annotations=t.csv", *advice(refused(*options), "centre"))[0] == [(2, box, ["run"])]
    row = "a,{},0.1,0.2,0.6,0.7,run\n".format
    Path("t.csv").write_text(row(0) + row(0.2) + "video,second,x1,y1,x2,y2,action\n" + row(0.4))
    assert len(boxes("data.annotations=t.csv")[0]) == 3
    Path("t.csv").write_text("video,frame,xtl,ytl,xbr,ybr,label,outside\na,2,.1,.2,.6,.7,run,0\na,3,.1,.2,.6,.7,run,1")
    assert boxes("data.annotations=t.csv")[0] == [(2, box, ["run"])]
    for text, words in [
        ("video,frame,second,x1,y1,x2,y2,label\na,9,0,0.1,0.2,0.6,0.7,run", "shows frame 0"),
        ("video,second,x1,y1,x2,y2,w,h,label\na,0,0.1,0.2,0.6,0.7,0.2,0.2,run", "disagree"),
        ("video,x1,y1,x2,y2,label\na,0.1,0.2,0.6,0.7,run", "needs a column second or frame"),
        ("video,frame,x1,y1,x2,y2,label\na,1,0.1,0.2,0.6,0.7,run", "data.frames_from"),
    ]:
        Path("t.csv").write_text(text)
        assert words in refused(*options)


def test_minus_one_is_no_action():
    enter("ava-minus-one")
    found, catalog = boxes("data.annotations=train_predicted_boxes.csv", "data.time_offset=900")
    assert len(catalog.classes) == 2 and found[1][1:] == ([0.6, 0.2, 0.9, 0.8], [])


def assert_on_their_dots(catalog):
    """The first point is marked on a red dot, and the second on a green one."""
    for item, points in enumerate(catalog.columns["points"]):
        path = catalog.root / catalog.path(item)
        picture = plain_decode(path)[catalog.columns["marked_frame"][item]].astype(int)
        for channel, point in enumerate(points):
            is_dot = picture[..., channel] - picture[..., 1 - channel] > 100
            assert np.argwhere(is_dot).mean(axis=0)[::-1] + 0.5 == pytest.approx(point, abs=1)


def test_cocos_size_must_be_the_pictures():
    enter("coco-exif-turned")
    message = refused("experiment=keypoints", "data.root=photos", "data.annotations=keypoints.json")
    assert "96 x 64, and the upright picture is 64 x 96" in message


def test_each_subset_of_a_cvat_export_has_its_own_pictures_and_its_points_are_pixel_indices():
    enter("cvat-project-keypoints")
    options = ["experiment=keypoints", "data.root=export", "data.annotations=export/annotations"]
    splits = load(*options, splits=["train", "val"])
    assert (len(splits["train"]), len(splits["val"])) == (4, 4)
    for catalog in splits.catalogs.values():
        assert_on_their_dots(catalog)
    assert splits["train"].columns["points"][0, 0].tolist() == [12.5, 16.5]
    for path in Path("export/images").glob("*/*"):
        Image.open(path).resize((192, 128), Image.Resampling.NEAREST).save(path)
    assert load(*options)["all"].columns["points"][0, 0].tolist() == [25, 33]
    table = Path("export/annotations/person_keypoints_Train.json")
    coco = json.loads(table.read_text())
    coco["annotations"][0]["keypoints"][2] = -1
    table.write_text(json.dumps(coco))
    assert np.isnan(load(*options)["all"].columns["points"][0, 0, 0])
    coco["images"][1]["id"] = 1
    table.write_text(json.dumps(coco))
    assert "one id" in refused(*options)


def test_deeplabcuts_crop_moves_the_marks_onto_the_video_and_onto_a_prepared_copy():
    enter("dlc-cropped")
    for root in ("with_pictures", "without_pictures"):
        assert_on_their_dots(load("experiment=keypoints", f"data.root={root}")["all"])
    clipline("prepare", "without_pictures/videos", "small", "--short-side", 48, "--crf", 1)
    options = ["experiment=keypoints", "data.root=small", "data.annotations=without_pictures/labeled-data"]
    assert_on_their_dots(load(*options)["all"])
    [note] = Path("small/.clipline").glob("*.json")
    note.write_text(json.dumps({key: value for key, value in json.loads(note.read_text()).items() if key != "size"}))
    assert "prepare again" in refused(*options)
    clipline("prepare", "without_pictures/videos", "small", "--short-side", 48, "--crf", 1)
    assert_on_their_dots(load(*options)["all"])


def test_individuals_without_identity_and_unsure_guesses_are_asked_about():
    enter("dlc-cropped")
    options = ["experiment=keypoints", "data.root=with_pictures"]
    table, config = Path("with_pictures/labeled-data/arena/CollectedData_sam.csv"), Path("with_pictures/config.yaml")
    table.write_text(table.read_text().replace("bodyparts", "individuals,,,mouse1,mouse1,mouse2,mouse2\nbodyparts"))
    config.write_text(config.read_text() + "\nidentity: false")
    assert "identity: true" in refused(*options)
    config.write_text(config.read_text().replace("identity: false", "identity: true"))
    assert load(*options).classes == ["mouse1/red", "mouse2/green"]
    table.write_text("image,red.x,red.y,red.score\nimg04.png,14,14,0.9\nimg06.png,1,1,0.01")
    assert len(load(*options, *advice(refused(*options), "as unmarked"))["all"]) == 1
    rows = ["img04.png,test,14,14,2", "img06.png,train,0,0,0", "img08.png,train,-1,-1,2", "img10.png,train,5,6,1"]
    table.write_text("\n".join(["image,split,red_x,red_y,red_visibility", *rows]))
    assert load(*options, "data.val_fraction=0", splits=["train"])["train"].columns["points"].tolist() == [[[5, 6]]]


MASKS = ["data=frames", "data.root=JPEGImages", "fields=[masks]", "model=none"]


def masks(*overrides):
    files = load(*MASKS, *overrides)["all"].streams["masks"].files
    return np.array(files.reader.read(files.root / files.path(0), files.stored(0).index, np.arange(8)).data)


def test_a_white_object_with_a_soft_edge_is_one_class():
    enter("masks-soft-edges")
    stored = np.array([Image.open(path).convert("L") for path in sorted(Path("Annotations/boat").iterdir())])
    assert np.array_equal(masks(), stored > 127)
    assert np.array_equal(masks("fields.masks.as_stored=true"), stored)


@pytest.mark.parametrize("kind", ["classes", "lanes", "blurred", "depth"])
def test_masks_are_classes_only_if_they_look_like_classes(kind):
    enter("masks-soft-edges")
    numbers = np.indices((64, 96))[1] // 24 * 40
    numbers[:, 47] = 255  # a thin border, as VOC has
    if kind == "lanes":
        numbers[:], numbers[:9], numbers[20:, [10, 30, 50]] = 0, 255, [50, 100, 150]
    picture = Image.fromarray(np.uint8(np.indices((64, 96)).sum(axis=0) if kind == "depth" else numbers % 256))
    for path in Path("Annotations/boat").iterdir():
        picture.filter(ImageFilter.GaussianBlur(2 * (kind == "blurred"))).save(path)
    if kind in ("classes", "lanes"):
        assert np.array_equal(masks()[0], numbers)
    else:
        assert "shades of grey" in refused(*MASKS)


def test_the_saved_catalog_watches_masks_outside_the_root():
    enter("masks-soft-edges")
    shutil.copytree("JPEGImages/boat", "JPEGImages/ship")
    options = [*MASKS, "data.save_catalog_from=0", "data.max_bad_fraction=0.9", "data.index_dir=indexes"]
    assert len(load(*options)["all"]) == 1 and load(*options).saved_lines
    shutil.copytree("Annotations/boat", "Annotations/ship")
    assert len(load(*options)["all"]) == 2


CHAT = ["task=chat", "data=questions", "data.root=videos"]


def test_a_message_may_choose_a_part_of_its_video():
    enter("chat-video-start")
    catalog = load(*CHAT, "data.annotations=train.jsonl")["all"]
    assert (catalog.firsts.tolist(), catalog.lengths.tolist()) == ([20, 120, 220], [40, 40, 40])
    Path("other.jsonl").write_text(Path("train.jsonl").read_text().replace("video_start", "from_second"))
    assert '"from_second"' in refused(*CHAT, "data.annotations=other.jsonl")


def test_choices_join_their_question():
    enter("chat-multiple-choice")

    def first(table):
        columns = load(*CHAT, f"data.annotations={table}")["all"].columns
        return columns["question"][[0]][0], columns["answer"][[0]][0]

    question = "what does the cook pick up\nA. a spoon\nB. a lid\nC. an onion\nD. a towel\nE. a plate"
    assert first("train.csv") == (question, "an onion")
    row = {"video": "7001", "question": "Which?", "options": ["A. red", "B. green", "C. blue"]}
    for answers in (["B", "a"], ["green", "Red"], [1, 0], [2, 3]):
        Path("t.json").write_text(json.dumps([row | {"answer": answer} for answer in answers]))
        assert first("t.json") == ("Which?\nA. red\nB. green\nC. blue", "green")
    for options in ({"A": "red", "B": "green", "C": "blue"}, "['red' 'green' 'blue']", "red|green|blue"):
        Path("t.json").write_text(json.dumps([row | {"options": options, "answer": "(B)"}]))
        assert first("t.json") == ("Which?\nA. red\nB. green\nC. blue", "green")
    Path("t.json").write_text(json.dumps([row | {"options": [2, 1, 0], "answer_idx": at} for at in (0, 2)]))
    assert first("t.json")[1] == "2"
    Path("t.json").write_text(json.dumps([row | {"question": "A) red B) green C) blue. The letter?", "answer": "B"}]))
    assert first("t.json")[1] == "B"
    Path("t.json").write_text(json.dumps([row | {"answer": "red", "answer_idx": 2}]))
    assert "disagree" in refused(*CHAT, "data.annotations=t.json")
    Path("t.json").write_text(json.dumps([row | {"answer": 1}]))
    assert "from 0 or from 1" in refused(*CHAT, "data.annotations=t.json")


@pytest.mark.parametrize("name", ["talk.srt", "talk.en.vtt"])
def test_subtitles_are_named(name):
    enter("subtitles")
    message = refused(*CHAT, f"data.annotations=videos/{name}")
    assert "subtitles" in message and "data.rows" in message


@pytest.mark.parametrize("table", ["t.parquet", "t.json"])
def test_kept_values_keep_their_types(table):
    write_arrays(in_classes(1))
    rows = [{"path": f"{x}/0.npy", "label": x, "zip": "90210", "indoors": x == "a"} for x in "ab"]
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    Path("t.json").write_text(json.dumps(rows))
    options = [*ARRAYS, f"data.annotations={table}", "data.keep=[zip,indoors]"]
    for more, expected in [
        ((), [["90210"] * 2, [1, 0]]),
        (["data.keep_types=false"], [[90210] * 2, ["True", "False"]]),
    ]:
        columns = load(*options, *more)["all"].columns
        assert [list(columns[name][np.arange(2)]) for name in ("zip", "indoors")] == expected


def test_rows_above_a_repeated_header_are_rows():
    write_arrays(in_classes(1))
    Path("t.csv").write_text("path,label\na/0.npy,a\npath,label\nb/0.npy,b")
    assert len(load(*ARRAYS, "data.annotations=t.csv")["all"]) == 2


@pytest.mark.parametrize(
    "text", ["a,b\n" + "1," * 20_000 + "\n" + "1,2\n" * 20_000, "[" * 60 + "]" * 60], ids=["wide", "deep"]
)
def test_a_table_past_the_limits_is_refused(text):
    write_arrays(["x"])
    name = "t.json" if text[0] == "[" else "t.csv"
    Path(name).write_text(text.replace("a,b", "path,label"))
    assert re.search("too (large|deep)", refused(*ARRAYS, f"data.annotations={name}"))
