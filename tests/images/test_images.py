import io
import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.errors import BadFile
from pipeline.images.pictures import ImageReader
from tests.helpers import clipline, lines, summary, train

PIXELS = np.random.RandomState(0).randint(0, 256, (24, 40, 3), np.uint8)


def read(path, **options):
    reader = ImageReader(**options)
    index = reader.index(Path(path))
    (pixels,) = reader.read(Path(path), index, np.array([0])).data
    assert (pixels.dtype, pixels.shape) == (np.uint8, reader.layout(index).shape)
    return pixels


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_every_orientation_is_turned_upright(name):
    for orientation in range(1, 9):
        tags = Image.Exif()
        tags[0x112] = orientation
        Image.fromarray(PIXELS).save(name, exif=tags)
        assert np.array_equal(read(name), ImageOps.exif_transpose(Image.open(name)))
        assert read(name, short_side=12).shape == ((20, 12, 3) if orientation > 4 else (12, 20, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.jpg"), ("CMYK", "a.jpg"), ("1", "a.png"), ("LA", "a.png"), ("P", "a.png"), ("RGBA", "a.webp")],
)
def test_every_mode_becomes_rgb(mode, name):
    Image.fromarray(PIXELS).convert(mode).save(name)
    assert np.array_equal(read(name), Image.open(name).convert("RGB"))


def test_sixteen_bit_grey_is_scaled_and_not_cut_off():
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("a.png")
    assert np.array_equal(read("a.png"), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_indexing_reads_only_the_header_and_reading_finds_the_damage(kind):
    Image.fromarray(PIXELS).save(whole := io.BytesIO(), kind)
    for damaged in (whole.getvalue()[:-300], whole.getvalue()[:-300] + b"\xff\xd9"):
        Path("a.jpg").write_bytes(damaged)
        assert ImageReader().index(Path("a.jpg")).details == {"height": 24, "width": 40, "format": kind}
        with pytest.raises(BadFile, match="cannot be decoded"):
            read("a.jpg")


def test_another_format_is_refused_whatever_its_name():
    Image.fromarray(PIXELS).save("a.jpg", "TIFF")
    with pytest.raises(BadFile, match="not a JPEG, PNG or WebP"):
        read("a.jpg")


@pytest.mark.slow
def test_images_train_by_default_with_one_box_for_a_batch(caplog, capsys):
    run = train("run", "data=images", "epochs=3", "collate.size=32", "loader.num_workers=0")
    assert summary(run)["val_top1"] > 0.9 and not summary(run).get("padded_clips")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "single row" not in "".join(capsys.readouterr())
    assert {len(clip["frames"]) for step in lines(run / "mappings/train/rank0.jsonl") for clip in step["clips"]} == {1}
    stripes = 128 + 70 * np.sin(np.indices((80, 80, 3))[1] / 2)
    Image.fromarray(stripes.astype(np.uint8)).save("new.png")
    clipline("predict", run, "new.png")
    assert "new.png\tupright" in capsys.readouterr().out
