"""DeepLabCut's, COCO's and AVA's files, as people save them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline import UserError
from pipeline.catalog.labels import NoLabels
from pipeline.domains.boxes.source import Boxes
from pipeline.domains.keypoints.source import Keypoints
from pipeline.video.encode import write_video
from tests.helpers import AWKWARD

AVA = AWKWARD.with_name("misread") / "ava-boxes"
HEAD = "scorer,me,me,me,me\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
ROWS = "labeled-data/walk/img001.png,10.5,20,30,8\nlabeled-data/walk/img002.png,,,5,6.25\n"
POINTS = [[[10.5, 20], [30, 8]], [[np.nan, np.nan], [5, 6.25]]]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "labeled-data/walk").mkdir(parents=True)
    for number in (1, 2):
        Image.new("RGB", (40, 30)).save(tmp_path / f"labeled-data/walk/img{number:03}.png")
    return tmp_path


def load(kind, root, text=None, name="table.csv", **keys):
    if text is not None:
        Path(name).write_text(text)
        keys["annotations"] = name
    return kind(root=root, **keys).read_as(NoLabels()).load(["all"])


def in_three(text):
    return (
        text.replace("scorer,", "scorer,,,")
        .replace("parts,", "parts,,,")
        .replace("coords,", "coords,,,")
        .replace("/", ",")
    )


COCO = {
    "images": [{"id": 7, "file_name": "labeled-data/walk/img001.png"}, {"id": 3, "file_name": "img002.png"}],
    "categories": [{"id": 1, "keypoints": ["nose", "tail"]}],
    "annotations": [
        {"image_id": 3, "category_id": 1, "keypoints": [0, 0, 0, 5, 6.25, 1]},
        {"image_id": 7, "category_id": 1, "keypoints": [10.5, 20, 2, 30, 8, 2]},
        {"image_id": 7, "category_id": 1, "keypoints": [0] * 6, "iscrowd": 1},
    ],
}
FORMS = {
    "plain.csv": HEAD + ROWS,
    "three.csv": in_three(HEAD + ROWS),
    "windows.csv": HEAD + ROWS.replace("labeled", "C:/Users/me/project/labeled").replace("/", "\\"),
    "excel.csv": "\ufeffMy mice\n\n"
    + (HEAD.upper().replace("NOSE", "nose").replace("TAIL", "tail") + ROWS + ",,,,\n")
    .replace(",", ";")
    .replace(".5", ",5")
    .replace(".25", ",25"),
    "individual.csv": HEAD.replace("bodyparts", "individuals,a,a,a,a\nbodyparts") + ROWS.replace(",,,", ",NaN,NaN,"),
    "merged.csv": HEAD.replace("nose,nose,tail,tail", "nose,,tail,") + ROWS,
    "coco.json": json.dumps(COCO),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_points(root, name):
    splits = load(Keypoints, root, FORMS[name], name)
    assert splits.classes == ["nose", "tail"]
    assert [splits["all"].path(item)[-10:] for item in (0, 1)] == ["img001.png", "img002.png"]
    np.testing.assert_array_equal(splits["all"].columns["points"], np.add(POINTS, 0.5 * (name == "coco.json")))


def test_a_project_is_found_and_individuals_name_their_points(root):
    two = HEAD.replace("bodyparts,nose,nose,tail,tail", "individuals,a,a,b,b\nbodyparts,nose,nose,nose,nose")
    (root / "labeled-data/walk/CollectedData_me.csv").write_text(two + ROWS)
    assert load(Keypoints, root).classes == ["a/nose", "b/nose"]
    crowd = COCO | {"annotations": [*COCO["annotations"], COCO["annotations"][0]]}
    with pytest.raises(UserError, match="2 individuals are marked"):
        load(Keypoints, root, json.dumps(crowd), "coco.json")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", HEAD + ROWS),
        ("t.csv", in_three(HEAD) + ROWS.replace("labeled-data/walk/img00", ",walk.mp4,").replace(".png", "")),
        ("walkDLC_resnet50.csv", HEAD + ROWS.replace("labeled-data/walk/img00", "").replace(".png", "")),
    ],
)
def test_frames_of_a_video_are_marked_in_several_ways(name, text):
    Path("project/videos").mkdir(parents=True)
    write_video(Path("project/videos/walk.mp4"), np.zeros((4, 30, 40, 3), np.uint8), np.arange(4) / 10)
    catalog = load(Keypoints, "project", text, name)["all"]
    assert (catalog.path(1), catalog.columns["marked_frame"].tolist()) == ("videos/walk.mp4", [1, 2])
    np.testing.assert_array_equal(catalog.columns["points"], POINTS)


def test_a_row_never_takes_another_videos_picture_and_a_repeat_is_named(root):
    write_video(root / "run.mp4", np.zeros((4, 30, 40, 3), np.uint8), np.arange(4) / 10)
    (root / "labeled-data/walk/CollectedData.csv").write_text(
        HEAD + ROWS + ROWS.replace("walk", "run") + ROWS.split()[0]
    )
    (root / "training-datasets").mkdir()
    (root / "training-datasets/CollectedData.csv").write_text(HEAD + ROWS.replace("10.5", "3"))
    catalog = load(Keypoints, root)["all"]
    assert [catalog.path(item)[-7:] for item in range(len(catalog))] == ["001.png", "002.png", "run.mp4", "run.mp4"]
    assert catalog.columns["points"][0, 0, 0] == 10.5
    with pytest.raises(UserError, match="mark the same frame"):
        load(Keypoints, root, HEAD + ROWS + ROWS.replace("10.5", "3"))


def test_actions_may_be_names_that_begin_alike():
    splits = load(Boxes, AVA / "videos", "aMovie,2,0.1,0.1,0.5,0.5,stand\naMovie,3,0.1,0.1,0.5,0.5,stand up")
    assert [box[-1] for box in boxes_of(splits)] == ["stand", "stand up"]
    with pytest.raises(UserError, match="line 1: expected"):
        load(Boxes, AVA / "videos", "aMovie,2,n/a,0.1,0.5,0.5,1\naMovie,3,0.1,0.1,0.5,0.5,1")


def test_bad_points_are_counted_and_named(root, caplog):
    with pytest.raises(UserError, match=r"raise data\.max_bad_fraction"):
        load(Keypoints, root, HEAD + ROWS.replace("30,8", "300,8"))
    splits = load(Keypoints, root, HEAD + ROWS.replace("30,8", "300,8"), max_bad_fraction=0.4)
    assert "1 of 3 marks are outside the picture, such as" in caplog.text and "line 4 (tail at 300, 8" in caplog.text
    assert np.isnan(splits["all"].columns["points"][0, 1]).all() and len(splits.reading.left_out) == 1
    shares = HEAD + "img001.png,0.25,0.5,0.5,0.1"
    with pytest.raises(UserError, match=r"Set data\.mark_unit=shares"):
        load(Keypoints, root, shares)
    assert load(Keypoints, root, shares, mark_unit="shares")["all"].columns["points"].tolist() == [[[10, 15], [20, 3]]]
    with pytest.raises(UserError, match="not DeepLabCut's table"):
        load(Keypoints, root, "path,label\na,b")
    with pytest.raises(UserError, match="not COCO's JSON"):
        load(Keypoints, root, "[]", "t.json")


def boxes_of(splits):
    catalog = splits["all"]
    found = []
    for item, boxes in enumerate(catalog.columns["boxes"][np.arange(len(catalog))]):
        size = np.tile(catalog.reader.full_size(catalog.stored(item).index)[::-1], 2)
        time = catalog.columns["marked_frame"][item] / catalog.rates[item]
        found += [
            (catalog.path(item), time, *(box[:4] / size).round(3), *(splits.classes[at] for at in box[4:]))
            for box in boxes
        ]
    return found


PLAIN = (AVA / "boxes.csv").read_text()
AVA_FORMS = [
    PLAIN,
    (AVA / "boxes2.csv").read_text(),
    "Second pass\n\n" + PLAIN.replace(",", ";").replace("0.", "0,") + ";;;\n",
    "Action,Video,Time,X1,Y1,X2,Y2\n"
    + "\n".join(f"{row.split(',')[6]}.0,{row.rsplit(',', 2)[0]}" for row in PLAIN.split()),
]


@pytest.mark.parametrize("text", AVA_FORMS)
def test_every_form_gives_the_same_boxes(text):
    rows = [row.split(",") for row in PLAIN.split()]
    truth = [(f"{row[0]}.mp4", int(row[1]), *map(float, row[2:6]), row[6]) for row in rows]
    assert boxes_of(load(Boxes, AVA / "videos", text)) == truth
    assert {(time, action) for _, time, *_, action in truth} == {
        (at, action) for at in (2, 3, 4) for action in ("12", "80")
    }


def test_avas_own_sample_in_files_that_were_cut(real_data):
    table = real_data / "annotations/ava/ava_sample.csv"
    Path("cut").mkdir()
    for name in {row.split(",")[0] for row in table.read_text().split()}:
        shutil.copy(AVA / "videos/aMovie.mp4", f"cut/{name}.mp4")
    with pytest.raises(UserError, match=r"data\.time_offset=900"):
        load(Boxes, "cut", annotations=table)
    found = boxes_of(load(Boxes, "cut", annotations=table, time_offset=900))
    assert found[0] == ("0f39OWEqJ24.mp4", 2, 0.031, 0.162, 0.670, 0.995, "12 action1", "17 action2", "79 action3")
    assert sum(len(box) - 6 for box in found) == len(table.read_text().split())


def test_bad_boxes_are_counted_and_named(caplog):
    odd = ["0099,0.1,0.1,0.5,0.5", "0002,0.1,0.1,1.3,0.5", "0002,10,10,30,30", "0002,0.5,0.1,0.2,0.2"]
    Path("action_list.txt").write_text("12 stand")
    splits = load(
        Boxes, AVA / "videos", PLAIN + "".join(f"aMovie,{row},12,0\n" for row in odd), classes="action_list.txt"
    )
    for reason in ("for a frame that does not exist", "outside the picture", "in another unit", "of no area"):
        assert f"1 of {len(PLAIN.split()) + 4} marks are {reason}" in caplog.text
    assert splits.classes == ["12 stand"] and "not in data.classes" in caplog.text
    assert len(boxes_of(splits)) == len(PLAIN.split())
    with pytest.raises(UserError, match=r"Set data\.mark_unit=pixels"):
        load(Boxes, AVA / "videos", "aMovie,2,10,10,30,30,12")
    with pytest.raises(UserError, match="line 2: expected video, second"):
        load(Boxes, AVA / "videos", "aMovie,2,0.1,0.1,0.5,0.5,12\naMovie,2,0.1,x,0.5,0.5,12")
