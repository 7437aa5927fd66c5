"""A run's folder, and the name of everything in it. docs/runs.md describes the files."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pipeline.common.files import read_json, read_json_lines
from pipeline.errors import UserError
from pipeline.runs.migrations import REVISION, present_record, with_present_targets

FORMAT = 1  # the format version of run.json, and of the run's plain files that have no version of their own


class Run:
    """A run's folder, with the path of each file in it."""

    RECORD = "run.json"  # marks a folder as a run

    def __init__(self, folder: Path | str) -> None:
        self.folder = folder = Path(folder)
        self.record = folder / self.RECORD
        self.config = folder / ".hydra" / "config.yaml"
        self.overrides = folder / ".hydra" / "overrides.yaml"
        self.items = folder / "items.jsonl"
        self.excluded = folder / "excluded.jsonl"
        self.inherited = folder / "inherited.jsonl"  # the items that the run's initial weights were trained on
        self.groups = folder / "groups.npy"  # a hash of each group in its training data, where the data states groups
        self.copies = folder / "copies.yaml"  # the list that `data.copies` named
        self.mappings = folder / "mappings"
        self.metrics = folder / "metrics.jsonl"
        self.predictions = folder / "predictions.jsonl"
        self.scores = folder / "scores.npy"
        self.weights = folder / "weights"  # the items' sampling weights, if training changes them
        self.checkpoints = folder / "checkpoints"
        self.evaluations = folder / "evaluations"
        self.audit = folder / "audit"
        self.summary = folder / "summary.json"  # exists only while the run is finished
        self.report = folder / "report.html"
        self.contact_sheet = folder / "batch.jpg"
        self.examples = folder / "examples.jsonl"  # a few validation clips as pictures, for the report
        self.pruned = folder / "pruned.txt"  # says why a search ended the run early
        self.log = folder / "train.log"
        self.lock = folder / ".lock"

    def __str__(self) -> str:
        return str(self.folder)

    @classmethod
    def all_under(cls, folder: Path) -> list["Run"]:
        """Returns the runs in a folder, including the folder itself if it is one. Job 10 is sorted after job 9."""
        folders = [path.parent for path in folder.rglob(cls.RECORD)]
        return [cls(job) for job in sorted(folders, key=lambda job: (str(job.parent), len(job.name), job.name))]

    def exists(self) -> bool:
        return self.record.is_file()

    def read_record(self) -> dict[str, Any]:
        if not self.exists():
            inside = max(self.folder.glob(f"*/{self.RECORD}"), default=None)
            hint = f"Name one of those in it, such as {inside.parent}." if inside else "Runs are under outputs/."
            raise UserError(f"{self} is not a run's folder: it has no {self.RECORD}. {hint}")
        return present_record(read_json(self.record, FORMAT))

    def read_config(self) -> dict[str, Any]:
        """Returns the config as it is stored, with `${oc.env:NAME}` in place of any secret."""
        try:
            config = parse_config(self.config.read_bytes())
        except yaml.YAMLError:
            config = None
        if not isinstance(config, dict):
            raise UserError(f"{self.config} is not a config, so the file is damaged.")
        return with_present_targets(config)

    def first_overrides(self) -> str:
        """Returns the overrides with which the run began, for a command that is to go on with it."""
        overrides = self.read_record()["starts"][0]["overrides"]
        return shlex.join(each for each in overrides if not each.startswith(("resume=", "continue_from=")))

    def has_begun(self) -> bool:
        """Returns whether the run's first start got as far as recording its settings and its items."""
        return self.exists() and self.items.exists() and self.config.exists()

    def began_earlier(self) -> bool:
        """Whether an earlier release began the run. New defaults and new checks then do not apply to it."""
        return self.has_begun() and self.read_record().get("revision", 0) < REVISION

    def mapping_log(self, split: str, rank: int) -> Path:
        return self.mappings / split / f"rank{rank}.jsonl"

    def mapping_logs(self, split: str) -> list[Path]:
        return sorted((self.mappings / split).glob("*.jsonl"))

    def checkpoint(self, name: str) -> Path:
        return self.checkpoints / f"{name}.pt"

    def best_checkpoint(self) -> Path | None:
        """Returns the best checkpoint, or the latest in a run without validation."""
        return next(filter(Path.is_file, map(self.checkpoint, ("best", "last", "previous"))), None)

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("*.pt"))

    def description(self) -> list[Path]:
        """Returns the files that each start writes, apart from `run.json`."""
        return [self.config, self.overrides, self.items, self.excluded, self.inherited, self.groups, self.copies]

    def results(self) -> list[Path]:
        """Returns the files that a run writes when it has finished."""
        return [self.summary, self.report, self.contact_sheet, self.examples, self.pruned, self.folder / "adapter"]

    def history(self) -> list[Path]:
        """Returns the files that training writes as it goes, apart from the checkpoints."""
        return [self.predictions, self.scores, self.metrics, self.mappings, self.weights]


def read_lines(path: Path) -> Iterator[Any]:
    """Yields the records of a JSON-lines file, or nothing if the run has not written the file yet."""
    return read_json_lines(path) if path.exists() else iter(())


def parse_config(text: str | bytes) -> Any:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))  # which is ten times as quick
