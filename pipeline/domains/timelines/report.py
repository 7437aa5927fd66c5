"""The report's section on timelines: true and predicted ribbons, each class's metrics, and the longest mistakes."""

from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pipeline.domains.timelines.frame_runs import as_runs
from pipeline.domains.timelines.metrics import OVERLAPS, class_counts, per_class
from pipeline.domains.timelines.outputs import clock_text
from pipeline.reporting.charts import short
from pipeline.reporting.sections import ReportSection, Section
from pipeline.runs.folder import Run, read_lines

MOST_RIBBONS = 60
GREY = "#e3e6ea"
SIDES = {"label": "true", "prediction": "predicted"}
Record = dict[str, Any]


class TimelineSection(ReportSection):
    def draw(self, run: Run) -> Section | None:
        records = [record for record in read_lines(run.predictions) if record["label"] is not None]
        if not records:
            return None
        classes = run.read_record()["classes"]
        numbers = {name: number for number, name in enumerate(classes)}
        pairs = [
            tuple(
                as_runs([*interval["frames"], numbers[interval["label"]]] for interval in record[side])
                for side in SIDES
            )
            for record in records
        ]
        figures = per_class(class_counts(pairs, len(classes)), classes)  # type: ignore[arg-type]
        table = [
            ["class", "frames", "precision", "recall", "F1", *(f"segment F1 at {percent}%" for percent in OVERLAPS)]
        ]
        for name, row in figures.items():
            frames, *rates = row.values()
            table.append([name, f"{frames:,}", *(f"{rate:.3f}" for rate in rates)])

        palette = [
            matplotlib.colormaps["tab20"](place) for place in (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13)
        ]
        events = [name for name in figures if name != records[0]["background"]]
        colours = {name: palette[place % len(palette)] for place, name in enumerate(events)}
        pictures = _pictures(records)
        text = "The last validation. Grey is unmarked time."
        text += f" These are the first {MOST_RIBBONS} of {len(records):,} recordings." * (len(records) > MOST_RIBBONS)
        text += " Below the ribbons are the longest mistakes." * bool(pictures)
        ribbons = [_ribbons(record, colours) for record in records[:MOST_RIBBONS]]
        return Section("Timelines", text, ribbons, pictures, table, wide=True)


def _ribbons(record: Record, colours: dict[str, Any]) -> Figure:
    """Draws a recording's true and predicted ribbons. If classes can overlap, each gets its own lane."""
    names = [name for name in colours if any(interval["label"] == name for side in SIDES for interval in record[side])]
    lanes = 1 if record["background"] else max(len(names), 1)
    figure = Figure((9, 1.1 + max(0.5, 0.16 * lanes) + 0.22 * -(-len(names) // 5)))
    axes = figure.subplots()
    for row, side in enumerate(SIDES):
        axes.broken_barh([(record["start"], record["end"] - record["start"])], (row - 0.42, 0.84), color=GREY, lw=0)
        for place, name in enumerate(names):
            bars = [
                (interval["start"], interval["end"] - interval["start"])
                for interval in record[side]
                if interval["label"] == name
            ]
            lane = (row - 0.42 + 0.84 * (place % lanes) / lanes, 0.84 / lanes)
            axes.broken_barh(bars, lane, color=colours[name], lw=0.3)
    axes.set_yticks([0, 1], SIDES.values())
    axes.set(xlim=(record["start"], record["end"]), ylim=(1.5, -0.5))
    axes.set_title(short(record["path"], 80), loc="left", fontsize=10)
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    unit = 60 if record["end"] - record["start"] > 300 else 1  # ticks on whole minutes, or whole seconds
    locator = MaxNLocator(8, steps=[1, 2, 3, 5, 10], integer=True)
    ticks = locator.tick_values(record["start"] / unit, record["end"] / unit)
    shown = [tick * unit for tick in ticks if record["start"] <= tick * unit <= record["end"]]
    axes.set_xticks(shown, [_time(tick)[:-2] for tick in shown])
    handles = [Patch(color=colours[name]) for name in names]
    if names:
        figure.legend(handles, [short(name, 22) for name in names], loc="outside lower center", ncols=5, frameon=False)
    return figure


def _pictures(records: list[Record]) -> list[tuple[str, str]]:
    mistakes = [
        (record["path"], mistake) for record in records for mistake in record.get("mistakes", ()) if mistake["picture"]
    ]
    pictures = []
    for path, mistake in sorted(mistakes, key=lambda pair: pair[1]["start"] - pair[1]["end"]):
        true, predicted = (" and ".join(mistake[side]) or "nothing" for side in SIDES)
        caption = f"{path}, {_time(mistake['start'])} to {_time(mistake['end'])}: {true}, taken for {predicted}."
        pictures.append((caption, mistake["picture"]))
    return pictures


def _time(seconds: float) -> str:
    """Writes a time as 01:02.5."""
    return clock_text(round(seconds, 1)).removeprefix("00:")[:-2]
