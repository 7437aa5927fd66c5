"""How well the audit ranks labels that were flipped on purpose, as the area under the ROC curve.

    python -m benchmarks.wrong_labels TABLE.csv [overrides]    # a table of path, label and perhaps group

It audits one run, and a sweep over five folds. If cleanlab is installed, it gets the folds' predictions too.
"""

import argparse
import contextlib
import csv
import io
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from pipeline.app.cli import main as clipline
from pipeline.runs.folder import Run, read_lines


def flip(table: Path, target: Path, share: float, seed: int) -> set[str]:
    """Writes the table with a share of its labels changed to any other class, and returns those paths."""
    with open(table) as file:
        rows = [{key: value for key, value in row.items() if key != "split"} for row in csv.DictReader(file)]
    random, classes = np.random.RandomState(seed), sorted({row["label"] for row in rows})
    flipped = random.choice(len(rows), round(share * len(rows)), replace=False)
    for row in (rows[number] for number in flipped):
        row["label"] = random.choice([name for name in classes if name != row["label"]])
    with open(target, "w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return {rows[number]["path"] for number in flipped}


def audited(folder: Path, flipped: set[str], *arguments: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        clipline(["train", *arguments])
        clipline(["audit", str(folder), "--no-copies"])
    with open(folder / "audit/labels.csv") as file:
        rows = list(csv.DictReader(file))
    area = roc_auc_score([row["path"] in flipped for row in rows], [float(row["score"]) for row in rows])
    return f"{area:.4f}" + " (too little learnt)" * ("too little" in said.getvalue())


def of_cleanlab(sweep: Path, flipped: set[str]) -> float:
    from cleanlab.rank import get_label_quality_scores

    runs = Run.all_under(sweep)
    lines = [line for run in runs for line in read_lines(run.predictions)]
    labels = np.array([runs[0].read_record()["classes"].index(line["label"]) for line in lines])
    quality = get_label_quality_scores(labels, np.concatenate([np.load(run.scores) for run in runs]))
    return roc_auc_score([line["path"] in flipped for line in lines], -quality)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.wrong_labels")
    parser.add_argument("table", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.2])
    parser.add_argument("--no-folds", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    for share in options.shares:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                folder = options.keep / f"{share}-{seed}" if options.keep else Path(scratch)
                folder.mkdir(parents=True, exist_ok=True)
                flipped = flip(options.table, folder / "labels.csv", share, seed)
                job = ["data=list", f"data.root={options.table.parent}", f"data.annotations={folder}/labels.csv"]
                job += [f"seed={seed}", *options.overrides]
                line = f"{share:.0%}, seed {seed}: run "
                line += audited(folder / "run", flipped, *job, f"hydra.run.dir={folder}/run")
                if not options.no_folds:
                    sweep = ["-m", *job, "data.fold=0,1,2,3,4", f"hydra.sweep.dir={folder}/folds"]
                    line += f", folds {audited(folder / 'folds', flipped, *sweep)}"
                    line += f", cleanlab {of_cleanlab(folder / 'folds', flipped):.4f}" if find_spec("cleanlab") else ""
                print(line, flush=True)
