"""Draws a batch as a picture.

Each field of pixels gets a row: its first source frame with the crop box, and then some frames as delivered. A sound or
a stream of numbers is plotted below them, with a vertical line at each of those frames.
"""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline.common.clock import frame_times
from pipeline.common.outputs import named_output
from pipeline.loading.batch import Arrays
from pipeline.loading.builder import BatchBuilder
from pipeline.loading.fields.base import Field, Trace
from pipeline.plans import FieldReceipt, Receipt
from pipeline.records import Catalog, FileIndex

CELL, SOURCE_WIDTH, CAPTION, GAP = 112, 200, 22, 4  # pixels
FRAMES = 6
MARKED_CELL = 384
TRACE = 64  # the height of a trace
COLOURS = ("royalblue", "darkorange", "seagreen", "crimson", "purple", "sienna")
WIDTH = SOURCE_WIDTH + FRAMES * (CELL + GAP)


def draw_contact_sheet(builder: BatchBuilder, step: int, *, clips: int) -> Image.Image:
    arrays, receipt = builder.build(builder.schedule[step].head(clips))
    requests = builder.needs(builder.schedule[step].head(1)).requests
    strips = [_caption(f"step {step}")]
    for row, item in enumerate(receipt.items.tolist()):
        traces = {
            name: trace for name in receipt.fields if (trace := builder.fields[name].drawn_trace(arrays[name][row]))
        }
        described = {name: array for name, array in arrays.items() if name not in traces}
        described = {name: array for name, array in described.items() if not builder.fields[name].follows_pixels}
        strips.append(_caption(_describe_clip(described, receipt, row, builder.catalog.classes)))
        for name, field in {"inputs": receipt.inputs, **receipt.fields}.items():
            if field.crops is not None and not (name == "inputs" and builder.catalog.main_name):
                flipped = "   flipped" if field.clip(row)["flip"] else ""
                frames = field.frames[row]
                strips.append(_caption(f"{name}: frames {frames[0]}-{frames[-1]}{flipped}", "gray"))
                source = np.asarray(builder.read(item, frames[:1], stream=requests[name].stream).data[0])
                clip = {key: array[row] for key, array in arrays.items()}
                shown = marked_frames(clip[name], builder.fields if name == "inputs" else {}, {"lime": clip}, CELL)
                strips.append(_frames(source, field, row, shown))
        for name, trace in traces.items():
            places, marks = _trace_positions(trace, builder.catalog.stored(item).index, receipt.frames[row])
            strips.append(_trace(name, trace.values, places, marks))
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))


def draw_marks(builder: BatchBuilder, *, clips: int) -> Image.Image:
    """Draws the middle frames of the first few clips side by side, enlarged and with their annotations."""
    arrays, receipt = builder.build(builder.schedule[0].head(clips))
    tiles = []
    for row, item in enumerate(receipt.items.tolist()):
        clip = {name: array[row] for name, array in arrays.items()}
        (picture,) = marked_frames(clip["inputs"], builder.fields, {"lime": clip}, MARKED_CELL, 1)
        tiles.append(np.concatenate([np.asarray(_caption(receipt.paths[item][-50:]))[:, : picture.width], picture]))
    return Image.fromarray(np.concatenate(tiles, axis=1))


def _describe_clip(arrays: dict[str, np.ndarray], receipt: Receipt, row: int, classes: list[str]) -> str:
    label = receipt.labels[row]
    words = [receipt.paths[receipt.items[row]], *([classes[label]] if label >= 0 else [])]
    for name, field in receipt.fields.items():
        if field.crops is None and name in arrays and not arrays[name].dtype.names:
            words.append(f"{name}: {_describe_value(arrays[name][row], classes if name.endswith('labels') else [])}")
    return "   ".join(words)


def _describe_value(value: Any, classes: list[str]) -> str:
    if isinstance(value, str | list):
        return str(value)
    if np.ndim(value) and value.dtype == bool:
        return "".join(map(str, np.ravel(value)[:32].astype(int)))
    if classes and value.dtype.kind == "f":  # a 0 or a 1 for each class
        return ", ".join(classes[number] for number in np.flatnonzero(value.reshape(-1, len(classes)).any(0)))
    if classes:
        return ", ".join(classes[number] for number in dict.fromkeys(np.ravel(value).tolist()))
    return " ".join(f"{number:.4g}" for number in np.ravel(value)[:8]) + (" ..." if np.size(value) > 8 else "")


def _caption(text: str, colour: str = "black") -> Image.Image:
    strip = Image.new("RGB", (WIDTH, CAPTION), "white")
    ImageDraw.Draw(strip).text((0, 5), " ".join(text[:200].splitlines()), colour, ImageFont.load_default(13))
    return strip


def _shown_frames(frames: int, count: int = FRAMES) -> np.ndarray:
    """Picks evenly spread frames to show. They always include the middle frame, which is the annotated one."""
    shown = np.linspace(0, frames - 1, count).round().astype(int)
    shown[abs(shown - frames // 2).argmin()] = frames // 2
    return np.unique(shown)


def _trace_positions(trace: Trace, index: FileIndex, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the x position of each row of a trace, and of the left edge of each shown frame.

    Rows that fall after the last shown frame get NaN, and are not drawn.
    """
    shown = _shown_frames(len(frames))
    marks = SOURCE_WIDTH + GAP + np.arange(len(shown)) * (CELL + GAP)
    count = len(trace.values)
    if trace.rate and frames[-1] > frames[0]:
        times = frame_times(index, frames[shown]) - frame_times(index, frames[:1])
        ends = np.append(times, times[-1] * len(shown) / (len(shown) - 1))
        return np.interp(np.arange(count) / trace.rate, ends, np.append(marks, marks[-1] + CELL), right=np.nan), marks
    if not trace.rate and count == len(frames):
        return np.interp(np.arange(count), shown, marks), marks
    return np.linspace(marks[-1], WIDTH - 1, count), marks[-1:]


def _trace(name: str, values: np.ndarray, places: np.ndarray, marks: np.ndarray) -> Image.Image:
    """Plots a trace as a strip. Each line is scaled to fill the strip's height."""
    strip = Image.new("RGB", (WIDTH, TRACE), "white")
    draw = ImageDraw.Draw(strip)
    for mark in marks.tolist():
        draw.line([(mark, 0), (mark, TRACE)], "silver")
    values = np.ma.masked_invalid(values[~np.isnan(places)].astype(float))
    places = places[~np.isnan(places)]
    for line, colour in zip(values.T, cycle(COLOURS)):
        if line.count():
            heights = TRACE / 2 - (line - (line.max() + line.min()) / 2) / (np.ma.ptp(line) or 1) * (TRACE - 8)
            draw.line(list(zip(places[~np.ma.getmaskarray(line)], heights.compressed())), colour)
    span = f"{values.min():.3g} to {values.max():.3g}" if values.count() else "no values"
    draw.text((0, 5), f"{name[:28]}\n{span}", "gray", ImageFont.load_default(13))
    return strip


def marked_frames(
    delivered: np.ndarray, fields: Mapping[str, Field], marks: Mapping[str, Arrays], side: int, count: int = FRAMES
) -> list[Image.Image]:
    """Returns some of a clip's frames with annotations drawn on them. `marks` has the fields' values by colour."""
    pictures = []
    for time in _shown_frames(len(delivered), count).tolist():
        whole = Image.fromarray(delivered[time].transpose(1, 2, 0).astype(np.uint8).squeeze()).convert("RGB")
        pictures.append(ImageOps.contain(whole, (side, side)))
        for colour, values in marks.items():
            # The largest come first, so that a mask does not cover the points.
            for _, name in sorted((-np.size(values[name]), name) for name in fields if name in values):
                fields[name].draw_marks(values[name], time, pictures[-1], pictures[-1].width / whole.width, colour)
    return pictures


def _frames(frame: np.ndarray, field: FieldReceipt, row: int, shown: list[Image.Image]) -> Image.Image:
    strip = Image.new("RGB", (WIDTH, CELL), "white")
    source = ImageOps.contain(Image.fromarray(frame), (SOURCE_WIDTH, CELL))
    top, left, height, width = np.array(field.clip(row)["crop"]) * source.height / len(frame)
    box = (left, top, left + max(width - 1, 0), top + max(height - 1, 0))
    ImageDraw.Draw(source).rectangle(box, outline="yellow", width=2)
    strip.paste(source)
    for column, picture in enumerate(shown):
        strip.paste(picture, (SOURCE_WIDTH + GAP + column * (CELL + GAP), 0))
    return strip


def save_picture(picture: Image.Image, path: Path, catalog: Catalog) -> None:
    """Writes a picture of this catalog's frames to a file that the user has named."""
    with named_output(path, catalog.mode_of_copies(path.parent)) as partial:
        picture.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", quality=90)
