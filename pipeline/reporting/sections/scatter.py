import numpy as np
from matplotlib.figure import Figure

from pipeline.reporting.sections import Section
from pipeline.runs.folder import Run, read_lines

MOST_POINTS = 2000


def section(run: Run) -> Section | None:
    pairs = [(line["label"], line["prediction"]) for line in read_lines(run.predictions) if line["label"] is not None]
    if not pairs:
        return None
    true, predicted = np.array(pairs[:: 1 + len(pairs) // MOST_POINTS], float).T
    figure = Figure((4.6, 4.2))
    axes = figure.subplots()
    axes.plot([true.min(), true.max()], [true.min(), true.max()], color="#a5adb8", linewidth=1)
    axes.scatter(true, predicted, s=14, alpha=0.7, zorder=2)
    axes.set(xlabel="true", ylabel="predicted")
    return Section("Predicted against true", "Items of the last validation. A perfect one lies on the line.", [figure])
