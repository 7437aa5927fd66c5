"""A run's folder: taking it, recording what the run is, and finding the checkpoint to go on from."""

import fcntl
import importlib.metadata
import platform
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pipeline.app.config import PACKAGE, explained, overridden, resolved
from pipeline.app.identity import settings_differences
from pipeline.app.used_items import item_records, items_difference
from pipeline.catalog import Splits
from pipeline.errors import UserError
from pipeline.files import write_bytes, write_json, write_json_lines
from pipeline.reporting.runs import FORMAT, read_run
from pipeline.training.checkpoints import latest_checkpoint

HISTORY = ("mappings", "metrics.jsonl", "predictions.jsonl", "checkpoints")  # what resume=RUN copies
LIBRARIES = ("clipline", "torch", "torchvision", "av", "numpy", "hydra-core", "netCDF4", "timm")


class RunFolder:
    def __init__(self, path: Path, resume: str | None) -> None:
        self.path, self.resume = path, resume
        other = None if resume in (None, "auto") else Path(str(resume)).expanduser().resolve()
        self.other = None if other == path.resolve() else other  # the run to start from, if it is not this one

    def take(self, stack: ExitStack) -> None:
        """Holds the folder until the stack closes, unless that would overwrite a run or share one with another job."""
        if self.other:
            read_run(self.other)
            if not any(self.other.glob("checkpoints/*.pt")):
                raise UserError(f"resume: {self.other} has no checkpoint.")
        if (self.path / "run.json").exists():
            if not self.resume or (self.other and read_run(self.path)["started_from"] != str(self.other)):
                raise UserError(f"{self.path} holds a run already. Go on with resume=auto, or choose another folder.")
        elif found := [name for name in (*HISTORY, "summary.json", ".hydra") if (self.path / name).exists()]:
            raise UserError(f"{self.path} holds a {found[0]} that is not this run's. Choose another folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = stack.enter_context((self.path / ".lock").open("w"))
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise UserError(
                    f"Another job is running in {self.path}. Wait for it, or choose another folder."
                ) from None
        stack.callback(self._remove_if_unused)

    def begin(
        self,
        values: dict[str, Any],
        overrides: Sequence[str],
        fixed: dict[str, Any],
        splits: Splits,
        facts: dict[str, Any],
    ) -> Path | None:
        """Records the run, and returns the checkpoint to go on from. Another run is refused, and left as it is."""
        source = self.path if (self.path / "run.json").exists() else self.other
        before = read_run(source) if source else {"starts": []}
        if source and (source / "items.jsonl").exists():
            differences = settings_differences(before["fixed"], fixed)
            if dataset := items_difference(source, splits) or (before["classes"] != splits.classes and "its classes"):
                differences.append(f"the dataset differs: {dataset}")
            if differences:
                raise UserError(
                    f"This is not the run in {source}: {'; '.join(differences)}.\nUndo that, or start a new run."
                )

        start = {"time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "overrides": list(overrides), **_environment()}
        record = {"format": FORMAT, "classes": splits.classes, **facts, "fixed": fixed}
        origin = before["started_from"] if source == self.path else self.other and str(self.other)
        write_json(self.path / "run.json", record | {"started_from": origin, "starts": [*before["starts"], start]})
        for name, content in {"config": values, "overrides": list(overrides)}.items():
            write_bytes(self.path / ".hydra" / f"{name}.yaml", OmegaConf.to_yaml(content).encode())
        write_json_lines(self.path / "items.jsonl", item_records(splits))
        excluded = ({"path": _printable(entry.path), "reason": reason} for entry, reason in splits.excluded)
        write_json_lines(self.path / "excluded.jsonl", excluded)
        (self.path / "summary.json").unlink(missing_ok=True)  # it says that the run is finished
        if self.other and not (self.path / "checkpoints").exists():
            self._copy_history(self.other)
        return latest_checkpoint(self.path)

    def _copy_history(self, other: Path) -> None:
        """The checkpoints are read first, in case that run is still going, and appear last, in case this one dies."""
        for name in reversed(HISTORY):
            if (other / name).is_file():
                shutil.copyfile(other / name, self.path / name)
            elif (other / name).is_dir():
                target = self.path / (".checkpoints" if name == "checkpoints" else name)
                shutil.rmtree(target, ignore_errors=True)  # what a killed attempt had copied
                shutil.copytree(
                    other / name, target, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile
                )
        (self.path / ".checkpoints").rename(self.path / "checkpoints")

    def _remove_if_unused(self) -> None:
        if not (self.path / "run.json").exists():
            (self.path / ".lock").unlink(missing_ok=True)


def saved_config(run: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    read_run(run)
    with explained([]):
        config = OmegaConf.load(run / ".hydra" / "config.yaml")
    assert isinstance(config, DictConfig)
    return resolved(overridden(config, overrides))


def _printable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    commit = None
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True).stdout.strip() or None
    return {"versions": versions, "git_commit": commit, "platform": platform.platform()}
