"""A batch as a picture. Each row is a clip: its first frame with the crop box, then frames as they were delivered."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline.loading import BatchBuilder

CELL, SOURCE_WIDTH, CAPTION, GAP, FRAMES = 112, 200, 22, 4, 6


def draw_contact_sheet(builder: BatchBuilder, step: int, *, clips: int) -> Image.Image:
    plan = builder.schedule[step]
    data, receipt = builder.build(replace(plan, items=plan.items[:clips], frames=plan.frames[:clips]))
    shown = np.unique(np.linspace(0, data.shape[1] - 1, FRAMES).round().astype(int))
    sheet = Image.new("RGB", (SOURCE_WIDTH + FRAMES * (CELL + GAP), max(len(data), 1) * (CAPTION + CELL)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, clip in enumerate(receipt.clips):
        y = row * (CAPTION + CELL)
        caption = f"step {step}   frames {clip['frames'][0]}-{clip['frames'][-1]}{'   flipped' * clip['flip']}"
        pen.text((0, y + 5), f"{caption}   {clip['path']}".replace("\n", " "), "black", font)
        frame = builder.read(receipt.items[row], receipt.frames[row, :1]).data[0]
        source = ImageOps.contain(Image.fromarray(frame), (SOURCE_WIDTH, CELL))
        top, left, height, width = np.array(clip["crop"]) * source.height / len(frame)
        box = (left, top, left + max(width - 1, 0), top + max(height - 1, 0))
        ImageDraw.Draw(source).rectangle(box, outline="yellow", width=2)
        sheet.paste(source, (0, y + CAPTION))
        for column, time in enumerate(shown):
            delivered = Image.fromarray(data[row, time].transpose(1, 2, 0)).resize((CELL, CELL))
            sheet.paste(delivered, (SOURCE_WIDTH + GAP + column * (CELL + GAP), y + CAPTION))
    return sheet
