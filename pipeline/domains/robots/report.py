import numpy as np
from matplotlib.figure import Figure

from pipeline.reporting.sections import ReportSection, Section
from pipeline.runs.folder import Run, read_lines

MOST_PARTS = 6


class ActionsSection(ReportSection):
    def draw(self, run: Run) -> Section | None:
        charts = [_chart(record) for record in read_lines(run.predictions) if "chunks" in record]
        text = (
            "The parts of the action that move most, in episodes of the last validation. Grey is true. Each blue "
            "stretch is one chunk, predicted from the moment of its dot."
        )
        return Section("Predicted against true actions", text, charts) if charts else None


def _chart(record: dict) -> Figure:
    chunks = [
        (chunk["frame"], np.array(chunk["true"], float), np.array(chunk["predicted"])) for chunk in record["chunks"]
    ]
    spread = np.ma.masked_invalid(np.concatenate([true for _, true, _ in chunks])).std(axis=0).filled(0)
    parts = np.sort(np.argsort(-spread)[:MOST_PARTS])
    figure = Figure((5.6, 0.8 + 0.9 * len(parts)))
    rows = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
    for axes, part in zip(rows, parts):
        for first, true, predicted in chunks:
            frames = first + np.arange(len(true))
            axes.plot(frames, true[:, part], color="#a5adb8", linewidth=2.5)
            known = np.where(np.isnan(true[:, part]), np.nan, predicted[:, part])
            axes.plot(frames, known, ".-", color="C0", linewidth=1, markevery=[0])
        axes.set_ylabel(f"part {part}")
    rows[0].set_title(f"{record['path']}, from frame {record['first_frame']}"[-70:], fontsize=8, parse_math=False)
    rows[-1].set_xlabel("frame")
    return figure
