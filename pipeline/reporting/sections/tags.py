from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from pipeline.reporting.charts import CLASSES, short, whole_numbers
from pipeline.reporting.sections import Section
from pipeline.runs.folder import Run, read_lines


def section(run: Run) -> Section | None:
    counts: dict[str, Counter[str]] = {"found": Counter(), "missed": Counter(), "wrongly given": Counter()}
    for line in read_lines(run.predictions):
        true, predicted = set(line["label"] or ()), set(line["prediction"])
        for counter, tags in zip(counts.values(), (true & predicted, true - predicted, predicted - true)):
            counter.update(tags)
    mistakes = counts["missed"] + counts["wrongly given"]
    names = sorted({*counts["found"], *mistakes}, key=lambda name: (-mistakes[name], name))[:CLASSES]
    if not names:
        return None
    figure = Figure((6.5, 1.3 + 0.3 * len(names)))
    axes = figure.subplots()
    left = np.zeros(len(names))
    for (outcome, counter), colour in zip(counts.items(), ("#1f6fb5", "#e8a33d", "#c0392b")):
        widths = [counter[name] for name in names]
        axes.barh(range(len(names)), widths, left=left, label=outcome, color=colour)
        left = left + widths
    axes.set_yticks(range(len(names)), [short(name, 30) for name in names])
    axes.set(xlabel="items")
    axes.xaxis.set_major_locator(whole_numbers())
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return Section("Classes", f"The last validation, with the most mistaken first (at most {CLASSES}).", [figure])
