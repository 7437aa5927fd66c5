"""Draws the report's charts. Names from the user's data are drawn as plain text, and never parsed as math."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline.reporting.coverage import ItemCoverage

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the browser draws the text, so it needs no font of ours
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
POINTS = 400  # the most points on a curve
COLUMNS = 500  # the number of cells across an item's band in the mapping chart
EPOCH_ROWS = 12  # the most lines in that band
CLASSES = 20  # the most classes in a chart


def data_url(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def whole_numbers(most: int = 10) -> MaxNLocator:
    """Makes ticks for a count. By default matplotlib uses fractions where only one whole number is in view."""
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def curves(title: str, series: Mapping[str, Sequence[tuple[int, float]]], baseline: float | None = None) -> Figure:
    figure = Figure((3.9, 2.8))
    axes = figure.subplots()
    for name, points in series.items():
        means = np.array([part.mean(0) for part in np.array_split(np.array(points, float), min(len(points), POINTS))])
        axes.plot(*means.T, label=short(name, 40), marker="o" if len(means) <= 30 else "", markersize=3, linewidth=1.2)
    if baseline is not None:
        axes.axhline(baseline, label="baseline", color="#7b8594", linestyle="--", linewidth=1)
    axes.set(title=title, xlabel="step")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(whole_numbers(4))
    axes.xaxis.set_major_formatter("{x:,.0f}")  # or two million steps would be marked 0.5, 1.0, ... times 1e6
    axes.legend(frameon=False, fontsize=8)
    return figure


def bands(title: str, series: Mapping[str, Sequence[Sequence[tuple[int, float]]]]) -> Figure:
    """Draws each setting's mean curve over its runs, in a band of one standard deviation."""
    figure = Figure((3.9, 3.2))
    axes = figure.subplots()
    for name, runs in filter(lambda named: named[1], series.items()):
        length = min(map(len, runs))  # folds differ a little in their steps, so points are matched by their order
        parts = np.array_split(np.array([run[:length] for run in runs], float), min(length, POINTS // 4), axis=1)
        steps, values = np.array([part.mean(1) for part in parts]).transpose(2, 0, 1)
        mean, spread = values.mean(1), values.std(1, ddof=1 if len(runs) > 1 else 0)
        (line,) = axes.plot(steps.mean(1), mean, label=short(name, 40), marker="o" if length < 3 else "", linewidth=1.2)
        axes.fill_between(steps.mean(1), mean - spread, mean + spread, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="step")
    axes.xaxis.set_major_locator(whole_numbers(4))
    if axes.lines:
        figure.legend(frameon=False, fontsize=8, loc="outside lower center")
    return figure


def paired_runs(metric: str, scores: Mapping[str, Mapping[Any, float]]) -> Figure:
    """Draws each run as a dot in its setting's row. A line joins the runs that have the same repeat."""
    figure = Figure((7.5, 1 + 0.5 * len(scores)))
    axes = figure.subplots()
    for repeat in dict.fromkeys(repeat for runs in scores.values() for repeat in runs):
        points = [(runs[repeat], row) for row, runs in enumerate(scores.values()) if repeat in runs]
        axes.plot(*zip(*points), marker="o", markersize=4, linewidth=0.8, color="#7b8594", alpha=0.7)
    means = [np.mean(list(runs.values())) for runs in scores.values()]
    axes.plot(means, range(len(scores)), "D", color="#c2410c", label="mean")
    axes.set_yticks(range(len(scores)), [short(name, 40) for name in scores])
    axes.set(xlabel=metric, ylim=(len(scores) - 0.5, -0.5))
    figure.legend(frameon=False, fontsize=8, loc="outside right upper")
    return figure


def mapping(timelines: Sequence[ItemCoverage]) -> Figure:
    """Draws a band for each item, in which each epoch has a line of its own."""
    epochs = 1 + max(epoch for timeline in timelines for epoch in timeline.clips)
    lines = min(epochs, EPOCH_ROWS)
    image = np.full((len(timelines), lines, COLUMNS), np.nan)
    for band, timeline in zip(image, timelines):
        for epoch, clips in timeline.clips.items():
            for first, last in (np.array(clips) - timeline.first + [0, 1]) * COLUMNS // timeline.length:
                band[epoch * lines // epochs, first : max(last, first + 1)] = epoch
    figure = Figure((9, 1 + 0.3 * len(timelines)))
    axes = figure.subplots()
    colours = matplotlib.colormaps["viridis"].resampled(epochs).with_extremes(bad="#ececec")
    for row, band in enumerate(image):
        extent = (0, 100, row + 0.42, row - 0.42)
        drawn = axes.imshow(
            band, colours, vmin=-0.5, vmax=epochs - 0.5, extent=extent, aspect="auto", interpolation="none"
        )
    names = [f"{short(timeline.path, 28)} {len(timeline.seen) / timeline.length:4.0%}" for timeline in timelines]
    axes.set_yticks(range(len(timelines)), names, fontsize=9)
    axes.set(xlabel="position in the item (%)", ylim=(len(timelines) - 0.5, -0.5))
    figure.colorbar(drawn, label="epoch", ticks=whole_numbers(), fraction=0.03, pad=0.02)
    return figure


def confusion(pairs: Sequence[tuple[str, str]]) -> Figure:
    """Draws the confusion matrix of (true, predicted) pairs. With many classes, it shows only the most confused."""
    mistakes = Counter(dict.fromkeys(sorted({name for pair in pairs for name in pair}), 0))
    mistakes.update(name for pair in pairs if pair[0] != pair[1] for name in pair)
    names = sorted(name for name, _ in mistakes.most_common(CLASSES))
    counts = Counter(pairs)
    matrix = np.array([[counts[true, predicted] for predicted in names] for true in names])
    figure = Figure((3.6 + 0.2 * len(names),) * 2)
    axes = figure.subplots()
    axes.imshow(matrix, "Blues", vmin=0, interpolation="none")
    for (row, column), count in np.ndenumerate(matrix):
        if count:
            colour = "white" if count > matrix.max() / 2 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=8)
    labels = [short(name, 24) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), labels)
    title = f"The {len(names)} most confused of {len(mistakes)} classes" if len(mistakes) > CLASSES else ""
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def bars(unit: str, values: Sequence[tuple[str, float]]) -> Figure:
    figure = Figure((5.5, 0.8 + 0.32 * len(values)))
    axes = figure.subplots()
    drawn = axes.barh(range(len(values)), [value for _, value in values])
    axes.bar_label(drawn, fmt="{:,.1f}", padding=3)
    axes.set_yticks(range(len(values)), [short(name, 36) for name, _ in values])
    axes.set(xlabel=unit, xmargin=0.15)
    axes.invert_yaxis()
    return figure


def short(text: str, most: int) -> str:
    """Shortens a text so that it fits into a chart."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"
