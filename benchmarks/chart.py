"""`python -m benchmarks.chart OUT.png NAME=RESULTS.json ...` draws throughput results side by side."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers import PEERS

ROWS = ["Clipline", "Clipline, 4 together", "Clipline, prepared", "Clipline, warm cache"]


def main(output: str, *results: str) -> None:
    figure = Figure((2 + 2.6 * len(results), 3), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(results), sharey=True, squeeze=False)[0], results):
        name, _, path = result.partition("=")
        speeds = {row["loader"]: row["clips/s"] for row in json.loads(Path(path).read_text())["throughput"]}
        names = [each for each in [*PEERS, *ROWS] if each in speeds][::-1]
        colours = ["#1f6fb5" if each in ROWS else "#a5adb8" for each in names]
        bars = axes.barh(names, [speeds[each] for each in names], color=colours)
        axes.bar_label(bars, fmt=lambda speed: f"{speed:.1f}" if speed < 100 else f"{speed:,.0f}", padding=2)
        axes.set(title=name, xlabel="clips a second", xmargin=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
