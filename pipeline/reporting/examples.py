"""A few clips of the last validation with their predictions, kept in the run's folder for its report."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps

from pipeline.common.files import write_json_lines
from pipeline.loading.batch import Batch
from pipeline.loading.builder import BatchBuilder
from pipeline.runs.folder import Run, read_lines
from pipeline.tasks.base import Task

CLIPS = 6
FRAMES = 4
SIDE = 320  # of a frame, in pixels


def filmstrip(frames: list[Image.Image]) -> str:
    """Up to a few of the frames side by side, as a JPEG in base64."""
    shown = np.unique(np.linspace(0, len(frames) - 1, FRAMES).round().astype(int))
    side = SIDE if len(shown) == 1 else SIDE * 2 // 3
    strip = np.concatenate([np.asarray(ImageOps.contain(frames[at], (side, side))) for at in shown], axis=1)
    content = io.BytesIO()
    Image.fromarray(strip).save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def write_examples(run: Run, builder: BatchBuilder, task: Task, first_step: int) -> None:
    """`first_step` is that of the validation which wrote the run's predictions."""
    by_item = {record["item"]: record for record in read_lines(run.predictions) if "item" in record}
    examples: dict[int, dict[str, str]] = {}
    for step in range(first_step, first_step + min(builder.schedule.steps_per_epoch, CLIPS)):
        batch = Batch.of(*builder.build(builder.schedule[step].head(CLIPS)))
        for row, item in enumerate(batch.receipt.items.tolist()):
            if item in by_item and len(examples) < CLIPS:
                frames = [Image.fromarray(frame) for frame in batch.inputs[row].permute(0, 2, 3, 1).numpy()]
                text = f"{by_item[item]['path']}\n{task.example_text(by_item[item])}"
                examples[item] = {"text": text, "picture": filmstrip(frames)}
        if len(examples) == CLIPS:
            break
    write_json_lines(run.examples, examples.values())
