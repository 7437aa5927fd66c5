"""Plots one item's streams on a common time axis, which shows whether an offset is wrong."""

from collections import defaultdict

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from pipeline.common.clock import frame_times
from pipeline.loading.builder import BatchBuilder
from pipeline.plans import BatchPlan

MOST_FRAMES = 600
AT_ONCE = 8  # frames
MOST_LINES = 8
ChartPieces = list[tuple[np.ndarray, np.ndarray]]  # times, and a row of values for each


def draw_streams(builder: BatchBuilder, width: int) -> Image.Image:
    catalog = builder.catalog
    streams = _measured(builder)
    figure = Figure((width / 100, 0.8 + 0.9 * len(streams)), dpi=100, layout="constrained")
    rows = figure.subplots(max(len(streams), 1), sharex=True, squeeze=False)[:, 0]
    for axes, (name, pieces) in zip(rows, streams.items()):
        times, values = map(np.concatenate, zip(*pieces))
        lines = axes.plot(times, values[:, :MOST_LINES], linewidth=1)
        names = catalog.streams[name].names if name in catalog.streams else []
        if len(names) == values.shape[1]:
            for text in axes.legend(lines, names[:MOST_LINES], fontsize=7, ncols=4, loc="upper right").get_texts():
                text.set_parse_math(False)
        axes.set_title(name, loc="left", fontsize=9, parse_math=False)
        axes.grid(axis="x")
    rows[0].set_title(catalog.path(0)[-60:], loc="right", fontsize=9, parse_math=False)
    rows[-1].set_xlabel("seconds in the main video" if catalog.rates[0] else "frame")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _measured(builder: BatchBuilder) -> dict[str, ChartPieces]:
    """Reads the first item as batches deliver it. Returns each camera's brightness, and each other stream's trace."""
    catalog = builder.catalog
    of_streams = {name: field for name, field in builder.fields.items() if field.stream_readers()}
    builder = builder.changed(fields=of_streams, replace_damaged=False)
    frames = catalog.firsts[0] + np.arange(min(catalog.lengths[0], MOST_FRAMES))
    moments = frame_times(catalog.stored(0).index, frames) if catalog.rates[0] else frames
    streams: dict[str, ChartPieces] = defaultdict(list)
    zero = np.zeros(1, np.int64)
    for begin in range(0, len(frames), AT_ONCE):
        times = moments[begin : begin + AT_ONCE]
        until = moments[min(begin + AT_ONCE, len(frames) - 1)]
        arrays, receipt = builder.build(BatchPlan(0, 0, 0, zero, frames[None, begin : begin + AT_ONCE], zero > 0, zero))
        for name, field in builder.fields.items() if len(receipt.items) else ():
            value = arrays[name][0]
            if field.value_kind == "pictures" and not (name == "inputs" and catalog.main_name):
                streams[f"{name}: brightness"].append((times, value.reshape(len(times), -1).mean(1, keepdims=True)))
            elif trace := field.drawn_trace(value):
                trace_times = times[0] + np.arange(len(trace.values)) / trace.rate if trace.rate else times
                streams[name].append((trace_times[trace_times <= until], trace.values[trace_times <= until]))
    return streams
