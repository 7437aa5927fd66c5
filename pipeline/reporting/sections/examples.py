from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.common.files import write_json_lines
from pipeline.loading.builder import BatchBuilder
from pipeline.reporting.contact_sheet import marked_frames
from pipeline.reporting.examples import FRAMES, SIDE, filmstrip
from pipeline.reporting.sections import ReportSection, Section
from pipeline.runs.folder import Run, read_lines

CLIPS = 6


def section(run: Run) -> Section | None:
    pictures = [(example["text"], example["picture"]) for example in read_lines(run.examples)]
    text = "Items of the last validation, as the model got them. predictions.jsonl has them all."
    return Section("Examples", text, pictures=pictures) if pictures else None


class Examples(ReportSection):
    """Shows a few clips of the last validation. Each of the task's predictions must have its number as "item"."""

    def caption(self, prediction: Mapping[str, Any]) -> str:
        """Returns the text that stands beside a clip."""
        return str(prediction["prediction"])

    def marks(self, prediction: Mapping[str, Any], clip: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the prediction as values of the clip's own fields, which are drawn on its frames in red."""
        return {}

    def collect(self, run: Run, builder: BatchBuilder, first_step: int) -> None:
        by_item = {record["item"]: record for record in read_lines(run.predictions) if "item" in record}
        examples: dict[int, dict[str, str]] = {}
        for step in range(first_step, first_step + min(builder.schedule.steps_per_epoch, CLIPS)):
            arrays, receipt = builder.build(builder.schedule[step].head(CLIPS))
            for row, item in enumerate(receipt.items.tolist()):
                if item in by_item and len(examples) < CLIPS:
                    clip = {name: array[row] for name, array in arrays.items()}
                    marks = {"lime": clip, "red": self.marks(by_item[item], clip)}
                    frames = marked_frames(clip["inputs"], builder.fields, marks, SIDE, FRAMES)
                    text = f"{by_item[item]['path']}\n{self.caption(by_item[item])}"
                    examples[item] = {"text": text, "picture": filmstrip(frames)}
            if len(examples) == CLIPS:
                break
        write_json_lines(run.examples, examples.values(), builder.catalog.mode_of_copies(run.folder))

    def draw(self, run: Run) -> Section | None:
        return section(run)
