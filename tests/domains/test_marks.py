"""Points, boxes and masks land where the pixels do. The truth is a square that is drawn in the files."""

import csv
import json
from itertools import cycle, repeat
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pipeline.domains.boxes.field import delivered_box
from pipeline.domains.keypoints.field import Points
from pipeline.loading.augment import operations
from pipeline.loading.augment.base import Augment
from pipeline.loading.collate.base import Draw
from pipeline.loading.collate.clip_crop import ClipCrop
from tests.helpers import clipline, refusal, train
from tests.loading.test_contract import contents, delivered, joined
from tests.loading.test_geometry import COLLATES

HALF = 8  # of the square's side
RECIPES = ["none", "light", "simclr", "videomae"]
# Each video's upright height and width, quarter turns, and the width of a stored pixel.
VIDEOS = [(96, 160, 0, 1), (150, 100, 1, 1), (120, 160, 0, 2), (90, 134, 2, 1)]


def write(path, frames, turns, pixel_width):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 5, options={"crf": "1"})
        stored = np.rot90(frames, -turns, (1, 2))[:, :, ::pixel_width]
        stream.height, stream.width = stored.shape[1:3]
        stream.sample_aspect_ratio = stream.codec_context.sample_aspect_ratio = pixel_width
        stream.set_display_rotation(90 * turns)
        stream.codec_context.thread_count = 1
        for frame in stored:
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            container.mux(
                stream.encode(av.video.reformatter.VideoReformatter().reformat(picture, format="yuv420p", threads=1))
            )
        container.mux(stream.encode())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A red square that is in another place in each frame. Frame 2, at 0.4 s, is marked."""
    root = tmp_path_factory.mktemp("marks")
    points, boxes = [["scorer"], ["bodyparts", "", *["left", "right"] * 2], ["coords", "", *"xyxy"]], []
    points[1][2:] = "left", "left", "right", "right"
    for number, (height, width, turns, pixel_width) in enumerate(VIDEOS):
        frames, masks = np.zeros((5, height, width, 3), np.uint8), np.zeros((5, height, width), np.uint8)
        (root / f"Annotations/{number}").mkdir(parents=True)
        for frame in range(5):
            x, y = width // 8 * 4 + 8 * (frame - 3), height // 4 * 2 + 4 * (number - 1)
            frames[frame, y - HALF : y + HALF, x - HALF : x + HALF, 0] = 255
            masks[frame, y - HALF : y + HALF, x - HALF : x + HALF] = 200
            Image.fromarray(masks[frame]).save(root / f"Annotations/{number}/{frame:03}.png")
            if frame == 2:
                points.append([f"JPEGImages/{number}.mp4", frame, x / pixel_width, y, "", ""])
                boxes.append(
                    [number, 0.4, (x - HALF) / width, (y - HALF) / height, (x + HALF) / width, (y + HALF) / height, 1]
                )
        (root / "JPEGImages").mkdir(exist_ok=True)
        write(root / f"JPEGImages/{number}.mp4", frames, turns, pixel_width)
    for name, rows in {"CollectedData.csv": points, "boxes.csv": boxes}.items():
        with open(root / name, "w", newline="") as file:
            csv.writer(file).writerows(rows)
    return root


def options(root, kind):
    data = {
        "points": ["experiment=keypoints", f"data.root={root}", f"data.annotations={root}/CollectedData.csv"],
        "boxes": ["experiment=boxes", f"data.root={root}/JPEGImages", f"data.annotations={root}/boxes.csv"],
    }[kind]
    sizes = [
        "clip.frames=3",
        "batch_size=8",
        "steps_per_epoch=2",
        "epochs=1",
        "collate.size=[72,96]",
        "collate.whole_frame=false",
    ]
    return [*data, *sizes, "data.val_fraction=0", "collate.flip=true", f"fields=[{kind},masks]", "loader.num_workers=0"]


@pytest.fixture
def true_colours(monkeypatch):
    """The recipes' changes of colour, and their erasing, would hide the square."""
    monkeypatch.setattr(Augment, "_colour_changes", lambda *given: [])
    monkeypatch.setattr(operations, "erase", lambda *given: None)


def redness(frame):
    return ((frame[0].float() - frame[2]) / 255).clamp(0, 1).numpy()


def check_clips(overrides, kind):
    """Returns the flips of the clips whose square was whole."""
    flips = set()
    for batch in delivered(*overrides):
        for row, logged in enumerate(batch.receipt.clips):
            assert set(batch["masks"][row].unique().tolist()) <= {0, 200, 255}
            for frame, mask in zip(batch.inputs[row], batch["masks"][row]):
                red, marked = redness(frame), (mask == 200).float()
                near = torch.nn.functional.max_pool2d(torch.stack([marked, 1 - marked]), 3, 1, 1).numpy() > 0
                edges = np.s_[1:-1, 1:-1]
                assert near[0][edges][red[edges] > 0.7].all() and near[1][edges][red[edges] < 0.3].all()
            red = redness(batch.inputs[row, 1])
            down, across = np.nonzero(red > 0.5)
            if kind == "boxes" and len(down) > 30:
                found = across.min(), down.min(), across.max() + 1, down.max() + 1
                rounding = 0.12 * max(np.ptp(across), np.ptp(down)) if "warp" in logged else 0  # of a blurred corner
                assert batch["boxes"][row, 0].tolist() == pytest.approx(found, abs=1 + rounding)
                assert not batch["box_is_pad"][row, 0] and batch["box_labels"][row, 0].tolist() == [1]
                flips.add(logged["flip"])
            around = batch["masks"][
                row,
                1,
                max(down.min(initial=99) - 2, 0) : down.max(initial=0) + 3,
                max(across.min(initial=99) - 2, 0) : across.max(initial=0) + 3,
            ]
            is_whole = len(down) and red[[0, -1]].max() < 0.1 and red[:, [0, -1]].max() < 0.1 and (around != 255).all()
            if kind == "points":
                points = batch["points"][row]
                assert points[[0, 2]].isnan().all() and points[1, 1 - logged["flip"]].isnan().all()
                if is_whole:
                    weights = np.where(red > 0.1, red, 0)
                    found = [np.average(axis + 0.5, weights=weights) for axis in np.indices(red.shape)[::-1]]
                    assert points[1, int(logged["flip"])].tolist() == pytest.approx(found, abs=1)
                    flips.add(logged["flip"])
    return flips


@pytest.mark.parametrize(
    ("collate", "recipe"), [*zip(COLLATES, repeat("none")), *zip(COLLATES, cycle(RECIPES[1:]))], ids=str
)
def test_marks_follow_every_collate_function_and_recipe(root, collate, recipe, true_colours):
    turn = COLLATES.index(collate) + RECIPES.index(recipe)
    more = [f"collate={collate}", f"augment={recipe}", *["data.short_side=80"] * (turn % 2)]
    more += [f"cache={('none', 'shared', 'ahead')[turn % 3]}", "steps_per_epoch=3", "batch_size=6"]
    assert check_clips([*options(root, "points"), *more], "points") | check_clips(
        [*options(root, "boxes"), *more], "boxes"
    )


def test_marks_follow_frames_at_full_size(root, true_colours):
    Path("one.csv").write_text((root / "boxes.csv").read_text().splitlines()[1])
    kept = [each for each in options(root, "boxes") if not each.startswith("collate.")]
    assert check_clips([*kept, "data.annotations=one.csv", "collate=full_size", "augment=light"], "boxes") == {False}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "loader"), [("points", "streaming"), ("boxes", "respawn")])
def test_marks_keep_the_contract(root, kind, loader):
    overrides = [*options(root, kind), "collate=clip_crop", "augment=videomae", "augment.blur_chance=0.5"]
    truth = contents(delivered(*overrides))
    assert contents(delivered(*overrides, f"loader={loader}", "loader.num_workers=2", "cache=ahead")) == truth
    assert joined(*overrides, "cache=shared", ranks=3) == truth
    clipline("replay", train("run", *overrides, "model=none"))
    logged = json.loads(Path("run/mappings/train/rank0.jsonl").read_text().splitlines()[0])["clips"]
    assert {np.shape(clip["warp"]) for clip in logged} == {(2, 3)} and len({str(clip["warp"]) for clip in logged}) > 1
    assert "augment was" in refusal("train", *overrides, "model=none", "augment.degrees=3", "resume=run")


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(40, 90), st.integers(40, 90), st.floats(0, 180), st.integers(0, 6))
def test_any_warp_moves_a_box_as_it_moves_the_pixels(seed, height, width, degrees, count):
    augment = Augment(degrees=degrees, shift=0.2, rand_operations=count)
    draw = Draw(seed, 0, (height, width, 3))
    collate = ClipCrop(size=(height, width), flip=True, scale=(0.7, 1))
    geometry = collate.plan_geometry((height, width), (height, width), draw)
    geometry = geometry._replace(warp=augment.warp_of((height, width), draw))
    frame = np.full((height, width, 3), operations.FILL, np.uint8)
    frame[10:30, 4:34] = 255
    clip = np.empty((1, 3, height, width), np.uint8)
    collate.copy_clip([frame], clip, draw)
    picture = operations.warped(torch.from_numpy(clip), geometry.warp)[0, 0].numpy()
    box = delivered_box([4, 10, 34, 30], geometry, (height, width))
    down, across = np.nonzero(picture > 200)
    if len(down):  # all that is bright is inside, and something that is not quite grey reaches each side
        assert (box[:2] - 1 <= (across.min(), down.min())).all() and (
            box[2:] + 1 >= (across.max() + 1, down.max() + 1)
        ).all()
        down, across = np.nonzero(picture > operations.FILL)
        assert (box[:2] + 1.5 >= (across.min(), down.min())).all() and (
            box[2:] - 1.5 <= (across.max() + 1, down.max() + 1)
        ).all()


@pytest.mark.parametrize(
    ("names", "partners"),
    [
        ("nose left_ear right_ear", [0, 2, 1]),
        ("leftear RightEar tail", [1, 0, 2]),
        ("LHip hip_r RHip hip_l", [2, 3, 0, 1]),
        ("earL earR tailBase Leg Reg", [1, 0, 2, 3, 4]),
        ("a/left_eye b/left_eye a/right_eye", [2, 1, 0]),
    ],
)
def test_left_and_right_are_found_by_their_names(names, partners):
    assert Points().partners(names.split()) == partners


def test_a_flip_says_which_points_it_swaps_and_check_draws_them(root, capsys):
    clipline("check", *options(root, "points"))
    assert "A flip swaps left with right." in capsys.readouterr().err
    assert (np.asarray(Image.open("outputs/marks.png")) == (0, 255, 0)).all(axis=2).any()
    assert Points(swaps=[("c", "a")]).partners(["a", "b", "c"]) == [2, 1, 0]
    assert '"paw" must be' in refusal("check", *options(root, "points"), "fields.points.swaps=[[paw,left]]")


def test_a_transform_that_moves_pixels_is_refused_beside_marks_and_noted_otherwise(root, small, capsys):
    def transforms(*names):
        inner = ",".join(f"{{_target_: torchvision.transforms.v2.{name}}}" for name in names)
        return f"collate.transforms=[{{_target_: torchvision.transforms.v2.RandomApply, transforms: [{inner}]}}]"

    turning = transforms("ColorJitter", "RandomRotation, degrees: 30")
    assert "RandomRotation may move pixels" in refusal("check", *options(root, "boxes"), turning)
    clipline("check", *options(root, "boxes"), transforms("ColorJitter"))
    assert "may move" not in capsys.readouterr().err
    clipline("check", *small, transforms("RandAugment", "RandomErasing, value: random"))
    warnings = capsys.readouterr().err
    assert "RandAugment may move pixels" in warnings and "augment.erase_chance" in warnings


def test_a_picture_has_one_mask_and_white_may_be_its_object():
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    Image.new("RGB", (8, 8)).save("images/a.jpg")
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save("labels/a.png")
    overrides = [
        "data=images",
        "data.root=images",
        "fields=[masks]",
        "fields.masks.folders=[images,labels]",
        "model=none",
    ]
    overrides += ["collate=resize", "collate.size=8", "epochs=1", "loader.num_workers=0", "data.val_fraction=0"]
    assert "fields.masks.white_class=1" in refusal("check", *overrides)
    assert (delivered(*overrides, "fields.masks.white_class=255")[0]["masks"][0, 0].numpy() == 255 * np.eye(8)).all()
    assert (delivered(*overrides, "fields.masks.white_class=1")[0]["masks"][0, 0].numpy() == np.eye(8)).all()


def test_masks_lie_as_in_davis_and_a_missing_one_is_named(tmp_path):
    for name, count in {"bear": 3, "bus": 2}.items():
        for folder in ("JPEGImages", "Annotations"):
            Path(folder, "480p", name).mkdir(parents=True)
        for frame in range(3):
            Image.new("RGB", (40, 30)).save(f"JPEGImages/480p/{name}/{frame:05}.jpg")
        for frame in range(count):
            mask = Image.new("P", (40, 30), frame + 1)
            mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
            mask.save(f"Annotations/480p/{name}/{frame:05}.png")
    overrides = ["data=frames", "data.root=JPEGImages/480p", "fields=[masks]", "clip.frames=3", "collate=pad"]
    overrides += ["data.val_fraction=0", "epochs=1", "loader.num_workers=0", "collate.size=8"]
    assert "it has 2 pictures for 3 frames" in refusal("check", *overrides)
    (batch,) = delivered(*overrides, "data.max_bad_fraction=0.5")
    assert batch["masks"][0, :, :, 0].tolist() == [[255, *[number] * 6, 255] for number in (1, 2, 3)]
