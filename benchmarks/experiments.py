"""Every experiment that needs neither data nor a download, as it stands, beside its trivial baseline.

    python -m benchmarks.experiments [NAME ...]

docs/figures.md has the results. It exits with an error if any experiment fails to beat its baseline clearly, which is
to close at least a quarter of the gap to a perfect score.
"""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tabulate import tabulate

import pipeline
from pipeline.app.project import CONF
from pipeline.catalog.sources.synthetic import Synthetic
from pipeline.runs.folder import Run
from pipeline.tasks.base import Task

NEED_DOWNLOADS = {"chat", "finetune", "hmdb51", "kinetics", "search", "ucf101", "zero_shot"}
TASKS = {  # as docs/tasks.md gives them
    "multilabel": ["data=tagged", "task=multilabel"],
    "regression": ["data=tagged", "task=regression", "data.target=speed"],
}


def main(names: list[str]) -> None:
    experiments = sorted({path.stem for path in CONF.glob("experiment/*.yaml")} - NEED_DOWNLOADS)
    runs = {name: [f"experiment={name}"] for name in experiments} | TASKS
    runs["motion"].append(f"data.root={Synthetic().folder()}")  # it has no data of its own
    rows = []
    for name in names or runs:
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            summary = pipeline.train(pipeline.compose(*runs[name]), Path(folder, "run"))
            metric = next(iter(Run(Path(folder, "run")).read_record()["headline"]))
        score, baseline = summary.get(f"val_{metric}"), summary.get(f"val_baseline_{metric}")
        perfect = 0 if metric.endswith(Task.errors) else 1
        verdict = "it only loads" if score is None else abs(score - perfect) < 0.75 * abs(baseline - perfect)
        rows.append([name, metric, score, baseline, verdict, round(time.perf_counter() - began)])
        print(rows[-1], file=sys.stderr)
    print(
        tabulate(rows, ["experiment", "metric", "score", "baseline", "beats it", "seconds"], "github", floatfmt=".3g")
    )
    sys.exit(not all(row[4] for row in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
