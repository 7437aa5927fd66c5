"""JPEG, PNG and WebP files, as upright RGB."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, BinaryIO, ClassVar

import numpy as np
import simplejpeg
from PIL import ExifTags, Image
from pydantic import Field

from pipeline.common.transient import raise_if_transient, transient_errors
from pipeline.errors import BadFile, UserError
from pipeline.records import FileIndex, Frames
from pipeline.seeding import Ints
from pipeline.storage.base import AnyPath
from pipeline.video.deep import HEADER_BYTES, deep_values, is_deep_png
from pipeline.video.reader import RgbReader

FORMATS = ("JPEG", "PNG", "WEBP")  # detected by content. Pillow knows many more, but runs other programs for some.
# For each EXIF orientation: whether to swap left and right, and then the quarter turns counterclockwise.
UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
CAMERA_DEPTHS = (8, 10, 12, 14, 16)
SAMPLED_FILES = 20  # the number of files that are sampled to find the bit depth
BitDepth = Annotated[int, Field(ge=8, le=16)]


class ImageReader(RgbReader):
    """Reads a picture as an item of one frame."""

    suffixes: ClassVar[tuple[str, ...]] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp")

    bit_depth: BitDepth = 16  # how many of a 16-bit PNG's bits the camera used

    def __repr_args__(self) -> Any:
        """Omits the default `bit_depth`. Index and cache keys are made from the repr, and stored ones lack it."""
        return [pair for pair in super().__repr_args__() if pair != ("bit_depth", 16)]

    def index(self, path: AnyPath) -> FileIndex:
        """Reads only the header."""
        with _errors_as_bad_file(path), path.open("rb") as file, _opened(file) as (image, _, turns):
            width, height = image.size[::-1] if turns % 2 else image.size
            return FileIndex(1, {"height": height, "width": width, "format": image.format})

    def read(self, path: AnyPath, index: FileIndex, frames: Ints) -> Frames:
        with transient_errors(path):
            pixels = decode(path, path.read_bytes(), self.layout(index).shape, self.bit_depth)
        return Frames([pixels], np.zeros(1, np.int64))

    def picture_file(self, path: AnyPath, index: FileIndex, frame: int) -> AnyPath:
        """Returns the file that holds a frame."""
        return path

    def facts(self, index: FileIndex) -> dict[str, str | float]:
        return {"size": f"{index.details['width']}x{index.details['height']}", "format": index.details["format"]}


def decode(path: AnyPath, content: bytes, shape: tuple[int, ...], bit_depth: int = 16) -> np.ndarray:
    """Decodes an image to upright pixels of this shape, which is `[height, width, 3]`."""
    with _errors_as_bad_file(path), _opened(io.BytesIO(content)) as (image, mirrored, turns):
        size = (shape[0], shape[1]) if turns % 2 else (shape[1], shape[0])
        pixels = _quick_jpeg(content) if image.format == "JPEG" and (image.mode, image.size) == ("RGB", size) else None
        if bit_depth < 16 and is_deep_png(content):
            image = Image.fromarray((deep_values(content) >> (bit_depth - 8)).clip(max=255).astype(np.uint8))
        if pixels is None:
            pixels = _any_image(image, size)
    pixels = pixels[:, ::-1] if mirrored else pixels
    return np.rot90(pixels, turns) if turns else pixels


def depth_doubt(files: Sequence[AnyPath], bit_depth: int | None, option: str) -> str | None:
    """Returns a message that asks for another bit depth if the files' values do not fit this one, or else None.

    A 10-bit camera writes values from 0 to 1023, which look black when they are read as 16 bits.
    """
    values = {file: value for file in files if (value := _brightest_value(file))}
    if not values:
        return None
    brightest = max(values, key=values.__getitem__)
    fitting = next(depth for depth in CAMERA_DEPTHS if values[brightest] < 2**depth)
    text = f"The brightest value in {len(values)} PNG files of 16 bits is {values[brightest]:,} ({brightest})"
    fix = f"For the whole range, set {option}{fitting}."
    if bit_depth is None and fitting < 16:
        return f"{text}, which would arrive as {values[brightest] >> 8} of 255. {fix} If they are so dark, set 16."
    if bit_depth and values[brightest] >= 2**bit_depth:
        return f"{text}, which would be cut off at white. {fix}"
    return None


def _brightest_value(path: AnyPath) -> int | None:
    """Reads the brightest value of a 16-bit PNG. Any other file gives None, and so does a damaged one."""
    with suppress(BadFile), _errors_as_bad_file(path), path.open("rb") as file:
        head = file.read(HEADER_BYTES)
        if is_deep_png(head):
            return int(deep_values(head + file.read()).max())
    return None


def _quick_jpeg(content: bytes) -> np.ndarray | None:
    """Decodes a JPEG to the same pixels as Pillow, in little over half the time.

    Returns None for a valid file that simplejpeg cannot decode.
    """
    try:
        return simplejpeg.decode_jpeg(content)
    except ValueError as error:
        if "Corrupt JPEG data" in str(error) and "extraneous" not in str(error):  # Pillow would hide the damage
            raise
        return None


def _any_image(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    image.draft(None, size)  # a JPEG decodes at a half, a quarter or an eighth of its size much more quickly
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would cut off at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)  # which `convert` warns about dropping
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))


@contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[Image.Image, bool, int]]:
    with Image.open(file, formats=FORMATS) as image:
        # The PNG class's method would decode the image, to find tags after the pixels.
        tags = Image.Image.getexif(image)
        yield image, *UPRIGHT.get(tags.get(ExifTags.Base.Orientation, 1), (False, 0))


@contextmanager
def _errors_as_bad_file(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Image.UnidentifiedImageError:
        raise BadFile(path, "not a JPEG, PNG or WebP image") from None
    except Exception as error:  # Pillow raises many kinds on a damaged file
        raise_if_transient(path, error)
        raise BadFile(path, f"cannot be decoded ({str(error)[:120]})") from None
