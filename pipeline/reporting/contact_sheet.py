"""A batch as a picture. Each field of pixels gets a row: its first frame with the box, then frames as delivered."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline.loading.builder import BatchBuilder
from pipeline.plans import FieldReceipt, Receipt

CELL, SOURCE_WIDTH, CAPTION, GAP = 112, 200, 22, 4  # pixels
FRAMES = 6
WIDTH = SOURCE_WIDTH + FRAMES * (CELL + GAP)


def draw_contact_sheet(builder: BatchBuilder, step: int, *, clips: int) -> Image.Image:
    arrays, receipt = builder.build(builder.schedule[step].head(clips))
    strips = [_caption(f"step {step}")]
    for row, item in enumerate(receipt.items.tolist()):
        strips.append(_caption(_describe_clip(arrays, receipt, row, builder.catalog.classes)))
        for name, field in {"inputs": receipt.inputs, **receipt.fields}.items():
            if field.crops is not None:
                flipped = "   flipped" if field.clip(row)["flip"] else ""
                frames = field.frames[row]
                strips.append(_caption(f"{name}: frames {frames[0]}-{frames[-1]}{flipped}", "gray"))
                source = np.asarray(builder.read(item, frames[:1]).data[0])
                strips.append(_frames(source, field, row, arrays[name][row]))
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))


def _describe_clip(arrays: dict[str, np.ndarray], receipt: Receipt, row: int, classes: list[str]) -> str:
    label = receipt.labels[row]
    words = [receipt.paths[receipt.items[row]], *([classes[label]] if label >= 0 else [])]
    for name, field in receipt.fields.items():
        if field.crops is None:
            words.append(f"{name}: {_describe_value(arrays[name][row], classes if name.endswith('labels') else [])}")
    return "   ".join(words)


def _describe_value(value: Any, classes: list[str]) -> str:
    if isinstance(value, str | list):
        return str(value)
    if classes and value.dtype.kind == "f":  # a 0 or a 1 for each class
        return ", ".join(classes[number] for number in np.flatnonzero(value.reshape(-1, len(classes)).any(0)))
    if classes:
        return ", ".join(classes[number] for number in dict.fromkeys(np.ravel(value).tolist()))
    return " ".join(f"{number:.4g}" for number in np.ravel(value)[:8]) + (" ..." if np.size(value) > 8 else "")


def _caption(text: str, colour: str = "black") -> Image.Image:
    strip = Image.new("RGB", (WIDTH, CAPTION), "white")
    ImageDraw.Draw(strip).text((0, 5), " ".join(text[:200].splitlines()), colour, ImageFont.load_default(13))
    return strip


def _frames(frame: np.ndarray, field: FieldReceipt, row: int, delivered: np.ndarray) -> Image.Image:
    strip = Image.new("RGB", (WIDTH, CELL), "white")
    source = ImageOps.contain(Image.fromarray(frame), (SOURCE_WIDTH, CELL))
    top, left, height, width = np.array(field.clip(row)["crop"]) * source.height / len(frame)
    box = (left, top, left + max(width - 1, 0), top + max(height - 1, 0))
    ImageDraw.Draw(source).rectangle(box, outline="yellow", width=2)
    strip.paste(source)
    for column, time in enumerate(np.unique(np.linspace(0, len(delivered) - 1, FRAMES).round().astype(int))):
        picture = Image.fromarray(delivered[time].transpose(1, 2, 0).astype(np.uint8).squeeze())
        strip.paste(ImageOps.contain(picture, (CELL, CELL)), (SOURCE_WIDTH + GAP + column * (CELL + GAP), 0))
    return strip
