"""A sweep's folder: what its last command asked for, and which of its jobs failed."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.common.files import read_json, write_json
from pipeline.common.secrets import redacted
from pipeline.runs.folder import FORMAT
from pipeline.runs.identity import typed_keys
from pipeline.seeding import derive

Values = dict[str, str]  # the text of each key, as it is typed


def typed_values(overrides: Sequence[str]) -> Values:
    """Returns the text that these overrides give for each key, without the quotes that Hydra needs."""
    pairs = typed_keys(overrides).items()
    return {key: text[1:-1] if text[:1] == text[-1:] == "'" else text for key, text in pairs}


class SweepFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = folder / ".sweep.json"
        self.failures = folder / ".failed"
        self.jobs_table = folder / "jobs.csv"
        self.study_table = folder / "study.csv"
        self.journal = folder / ".search.jsonl"  # a search's trials, as Optuna stores them
        self.best = folder / "best.yaml"
        self.lock = folder / ".search.lock"

    def write_plan(self, swept: Sequence[str], jobs: Sequence[Values], **facts: Any) -> None:
        """Records the swept keys and each job's values for them, so that a job is missed even if it never starts."""
        now = time.strftime("%Y-%m-%dT%H:%M:%S%z")  # as a run records its starts
        write_json(
            self.plan, {"format": FORMAT, "time": now, "swept": list(swept), "jobs": redacted(list(jobs)), **facts}
        )

    def read_plan(self) -> dict[str, Any]:
        """Returns the plan, or {} for a folder of runs that no sweep of this release has made."""
        return read_json(self.plan, FORMAT) if self.plan.exists() else {}

    def _failure(self, values: Mapping[str, str]) -> Path:
        return self.failures / f"{derive(*map('='.join, sorted(values.items()))):016x}.json"

    def note_failure(self, job: str, values: Values, error: BaseException) -> None:
        cause = " ".join(str(error).splitlines()[:2]) or type(error).__name__
        write_json(self._failure(values), redacted({"format": FORMAT, "job": job, "values": values, "cause": cause}))

    def forget_failure(self, values: Values) -> None:
        self._failure(values).unlink(missing_ok=True)

    def read_failures(self) -> list[dict[str, Any]]:
        return [read_json(path, FORMAT) for path in sorted(self.failures.glob("[!.]*.json"))]
