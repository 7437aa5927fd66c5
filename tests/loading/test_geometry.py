"""A field's coordinates land where the pixels do. The truth is a dot that is drawn in the videos."""

import random

import numpy as np
import pytest

import pipeline
from pipeline.app.project import CONF
from pipeline.errors import UserError
from pipeline.loading.collate.base import Drawn
from pipeline.loading.collate.crop import Crop
from pipeline.loading.collate.crops import Resize
from pipeline.loading.fields.base import Field
from pipeline.video.encode import write_video
from tests.helpers import clipline, train

SIZES = [(96, 160), (150, 100), (122, 122), (90, 134)]
COLLATES = sorted(path.stem for path in (CONF / "collate").glob("*.yaml") if path.stem not in ("stack", "full_size"))


class Dot(Field):
    reads_columns = ("x", "y")

    def layout(self, frames):
        return np.dtype((np.float32, (2,)))

    def value(self, clip):
        return clip.geometry.to_delivered([clip.columns["x"], clip.columns["y"]])


class Seen(Field):
    def layout(self, frames):
        return np.dtype((np.float64, (4, frames)))

    def value(self, clip):
        chance = clip.random("noise").random()
        return [clip.numbers, clip.times, [frame.shape[0] for frame in clip.frames], [chance] * len(clip.numbers)]


class Wrong(Field):
    def layout(self, frames):
        return np.dtype((np.int64, (2,)))

    def value(self, clip):
        return {0: 1.5, 1: [0.5, 2.7]}.get(self.mistake) or clip.columns["z"]

    mistake: int


def field(name, monkeypatch):
    monkeypatch.setattr(f"pipeline.loading.fields.base.{name}", globals()[name], raising=False)
    return f"+fields.own._target_=pipeline.loading.fields.base.{name}"


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    root, chance, rows = tmp_path_factory.mktemp("dots"), random.Random(0), ["path,label,split,x,y"]
    for number, (height, width) in enumerate(SIZES * 2):
        x = chance.randint(width * 3 // 8, width * 5 // 8)
        y = chance.randint(height * 3 // 8, height * 5 // 8)
        frames = np.zeros((6, height, width, 3), np.uint8)
        frames[:, y - 3 : y + 3, x - 3 : x + 3] = 255  # whose middle is the corner (x, y) between four pixels
        write_video(root / f"{number}.mp4", frames, np.arange(6) / 25)
        rows.append(f"{number}.mp4,{'ab'[number % 2]},{'train' if number < 4 else 'val'},{x},{y}")
    (root / "dots.csv").write_text("\n".join(rows))
    data = ["data=list", f"data.root={root}", f"data.annotations={root}/dots.csv", "data.index_workers=0"]
    return [*data, "clip.frames=2", "batch_size=4", "epochs=2", "loader.num_workers=0"]


def assert_on_the_dot(options, split):
    """Returns the flips of the clips whose dot lies well inside."""
    flips = []
    with pipeline.open_batches(pipeline.compose(*options), split) as batches:
        for batch in batches:
            for clip, point, logged in zip(batch.inputs.numpy(), batch["own"].numpy(), batch.receipt.clips):
                picture = clip[0].mean(axis=0 if clip.shape[1] == 3 else 2)
                if picture.max() < 128 or max(picture[[0, -1]].max(), picture[:, [0, -1]].max()) > 20:
                    continue  # cropped away, or cut by the edge
                weights = np.where(picture > 20, picture, 0)
                rows, columns = np.indices(picture.shape) + 0.5
                found = np.average(columns, weights=weights), np.average(rows, weights=weights)
                assert np.abs(point - found).max() < 0.5
                flips.append(logged.get("flip"))
    assert flips
    return set(flips)


@pytest.mark.parametrize("pixels", [[], ["data.short_side=64"], ["data.short_side=64", "data.pixels=yuv"]], ids=str)
@pytest.mark.parametrize("collate", COLLATES)
def test_a_point_follows_the_pixels(dots, collate, pixels, monkeypatch):
    options = [*dots, field("Dot", monkeypatch), f"collate={collate}", "collate.size=[48,72]", "collate.flip=true"]
    assert assert_on_the_dot([*options, *pixels], "train") == {False, True}
    assert assert_on_the_dot([*options, *pixels], "val") == {False}


@pytest.mark.parametrize("other", [["sampler=buckets"], ["cache=ahead"], ["cache=shared", "fields=[second]"]], ids=str)
def test_a_point_follows_the_pixels_beside_other_options(dots, other, monkeypatch):
    options = [*dots, *other, field("Dot", monkeypatch), "collate=clip_crop", "collate.flip=true", "data.short_side=80"]
    assert assert_on_the_dot(options, "train") == {False, True}


@pytest.mark.parametrize("collate", ["stack", "full_size"])
def test_a_point_follows_frames_that_are_not_resized(dots, collate, tmp_path, monkeypatch):
    table = next(each for each in dots if each.startswith("data.annotations=")).partition("=")[2]
    with open(table) as file:
        header, first, *_ = file
    (tmp_path / "one.csv").write_text(header + first)
    options = [*dots, "data.annotations=one.csv", "data.val_fraction=0", f"collate={collate}", "data.short_side=48"]
    assert_on_the_dot([*options, field("Dot", monkeypatch)], "train")


@pytest.mark.slow
def test_a_field_sees_its_clips_numbers_times_and_frames_and_is_replayed(dots, monkeypatch):
    options = [*dots, field("Seen", monkeypatch), "clip.stride=2", "data.short_side=40"]
    with pipeline.open_batches(pipeline.compose(*options)) as batches:
        batch = next(iter(batches))
    numbers, times, heights, chances = batch["own"].numpy().transpose(1, 0, 2)
    assert numbers.tolist() == [clip["frames"] for clip in batch.receipt.clips]
    assert times == pytest.approx(numbers / 25)
    sizes = [SIZES[int(clip["path"][0])] for clip in batch.receipt.clips]
    assert heights[:, 0] == pytest.approx([40 * height / min(height, width) for height, width in sizes], abs=1)
    assert len(set(chances[:, 0])) == 4
    clipline("replay", train("run", *options, "model=none", "loader.num_workers=2"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(0, r"float64 \[\], .* int64 \[2\]"), (1, r"float64 \[2\], .* int64"), (2, "reads_columns")],
)
def test_a_field_that_breaks_its_word_is_told(dots, mistake, message, monkeypatch):
    config = pipeline.compose(*dots, field("Wrong", monkeypatch), f"+fields.own.mistake={mistake}")
    with pytest.raises(UserError, match=message), pipeline.open_batches(config) as batches:
        next(iter(batches))


class InACorner(Resize):
    def resize(self, frames, box, flip, out):
        out[...] = 7
        super().resize(frames, box, flip, out[..., :32, :32])


class WithoutBox(Crop):
    def copy_clip(self, frames, out, draw):
        out[...] = 7
        return Drawn((0, 0, 1, 1))


@pytest.mark.parametrize("kind", [InACorner, WithoutBox])
def test_a_crop_that_goes_its_own_way_works_and_gives_no_false_geometry(dots, kind, monkeypatch):
    monkeypatch.setattr("pipeline.loading.collate.crop.Own", kind, raising=False)
    options = [*dots, "collate=resize", "collate._target_=pipeline.loading.collate.crop.Own"]
    with pipeline.open_batches(pipeline.compose(*options)) as batches:
        assert (next(iter(batches)).inputs[..., 40:] == 7).all()
    with pytest.raises(UserError, match="`place_box`"):
        assert_on_the_dot([*options, field("Dot", monkeypatch)], "train")
