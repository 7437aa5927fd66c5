"""A few clips of the last validation with their predictions, kept in the run's folder for its report."""

import base64
import io

import numpy as np
from PIL import Image, ImageOps

from pipeline.common.files import write_json_lines
from pipeline.loading.builder import BatchBuilder
from pipeline.reporting.contact_sheet import marked_frames
from pipeline.runs.folder import Run, read_lines
from pipeline.tasks.base import Task

CLIPS = 6
FRAMES = 4
SIDE = 256  # of a frame, in pixels


def filmstrip(frames: list[Image.Image]) -> str:
    """Returns the frames side by side, as a JPEG in base64."""
    strip = np.concatenate([np.asarray(ImageOps.contain(frame, (SIDE, SIDE))) for frame in frames], axis=1)
    content = io.BytesIO()
    Image.fromarray(strip).save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def write_examples(run: Run, builder: BatchBuilder, task: Task, first_step: int) -> None:
    """Writes the examples. `first_step` is the first step of the validation that wrote the run's predictions."""
    by_item = {record["item"]: record for record in read_lines(run.predictions) if "item" in record}
    examples: dict[int, dict[str, str]] = {}
    for step in range(first_step, first_step + min(builder.schedule.steps_per_epoch, CLIPS)):
        arrays, receipt = builder.build(builder.schedule[step].head(CLIPS))
        for row, item in enumerate(receipt.items.tolist()):
            if item in by_item and len(examples) < CLIPS:
                clip = {name: array[row] for name, array in arrays.items()}
                marks = {"lime": clip, "red": task.predicted_marks(by_item[item], clip)}
                frames = marked_frames(clip["inputs"], builder.fields, marks, SIDE, FRAMES)
                text = f"{by_item[item]['path']}\n{task.example_text(by_item[item])}"
                examples[item] = {"text": text, "picture": filmstrip(frames)}
        if len(examples) == CLIPS:
            break
    write_json_lines(run.examples, examples.values(), builder.catalog.mode_of_copies(run.folder))
