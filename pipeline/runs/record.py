"""Starts a job in a run's folder: locks the folder, checks that the run is this job's, and writes its record."""

import logging
import os
import platform
import shlex
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml

from pipeline.catalog.known import Span
from pipeline.catalog.sources.base import Splits
from pipeline.common import cluster
from pipeline.common.files import (
    hold_lock,
    printable,
    write_array,
    write_bytes,
    write_json,
    write_json_lines,
    write_parts,
)
from pipeline.common.secrets import redacted
from pipeline.errors import UserError
from pipeline.loading.builder import BatchBuilder
from pipeline.runs.code import changed_code, describe_code
from pipeline.runs.folder import FORMAT, Run, parse_config
from pipeline.runs.identity import SPLIT_KEYS, changed_settings, settings_differences
from pipeline.runs.items import items_difference
from pipeline.runs.migrations import REVISION, about_earlier_release
from pipeline.runs.variables import require_same_variables, variable_digests

log = logging.getLogger(__name__)


class RunStart:
    """One job's start in a run's folder. The job begins a new run, resumes that run, or continues from another run."""

    def __init__(self, run: Run, resume: str | None) -> None:
        self.run = run
        self.resume = resume
        other = None if resume in (None, "auto") else Path(str(resume)).expanduser().resolve()
        self.other = Run(other) if other and other != run.folder.resolve() else None

    @property
    def earlier(self) -> Run | None:
        """The run that this job resumes or continues from, if any."""
        return self.run if self.run.exists() else self.other

    def take(self, stack: ExitStack) -> None:
        """Locks the folder until the stack closes. Raises if this would overwrite a run, or another job is using it."""
        self._refuse_overwriting()
        self.run.folder.mkdir(parents=True, exist_ok=True)
        if not hold_lock(self.run.lock, stack):
            raise UserError(f"Another job is running in {self.run}. Wait for it, or choose another folder.")
        stack.callback(self._remove_if_unused)

    def _refuse_overwriting(self) -> None:
        run, other = self.run, self.other
        if other:
            other.read_record()
            if not other.has_checkpoint():
                raise UserError(f"resume: {other} has no checkpoint.")
        if not run.exists():
            self.refuse_foreign_files([*run.history(), run.checkpoints, *run.results(), *run.description()])
            return
        record = run.read_record()
        resuming = self.resume or cluster.is_requeued(record["starts"][-1].get("job"))
        if not resuming or (other and record["started_from"] != str(other)):
            raise UserError(f"{run} holds a run already. Go on with resume=auto, or choose another folder.")

    def refuse_foreign_files(self, paths: Iterable[Path]) -> None:
        """Raises if the folder holds no run, but has a file at one of these paths, which a run would overwrite."""
        existing = next(filter(os.path.lexists, paths), None)
        if existing and not self.run.exists():  # checked last, since another rank may have recorded the run meanwhile
            name = existing.relative_to(self.run.folder)
            raise UserError(f"{self.run} holds a {name} that is not this run's. Choose another folder.")

    def changes(self, config: dict[str, Any]) -> dict[str, list[Any]]:
        """Returns the settings that differ from those of the earlier run's last start."""
        earlier = self.earlier
        return changed_settings(earlier.read_config(), config) if earlier and earlier.has_begun() else {}

    def refuse_another_run(self, config: dict[str, Any], fixed: dict[str, Any], splits: Splits) -> None:
        """Raises if the earlier run had other settings or other data."""
        earlier = self.earlier
        if not earlier or not earlier.items.exists():
            return
        before = earlier.read_record()
        require_same_variables(earlier, config)
        differences = settings_differences(before["fixed"], fixed)
        if earlier.began_earlier():  # its items keep their splits, whatever these keys say
            of_splits = {key: pair for key, pair in self.changes(config).items() if key.endswith(SPLIT_KEYS)}
            differences += [f"{key} was {was}, and is now {now}" for key, (was, now) in of_splits.items()]
        if dataset := items_difference(earlier.folder, splits):
            differences.append(f"the dataset differs: {dataset}")
        elif before["classes"] != splits.classes:
            differences.append("the dataset differs: its classes")
        if differences:
            command = earlier.first_overrides()
            fix = "Undo that, or start a new run." + (f" That run began with: {command}" if command else "")
            fix += about_earlier_release(earlier.read_record()) if dataset else ""
            if dataset or before["classes"] != splits.classes:
                fix += (
                    "\nTo go on from its state with the changed data, leave out resume and hydra.run.dir, and add "
                    f"continue_from={shlex.quote(str(earlier))}"
                )
            raise UserError(f"This is not the run in {earlier}: {'; '.join(differences)}.\n{fix}")
        if change := changed_code(earlier):
            log.warning(f"Since the run began, {change}.")

    def record(
        self,
        config_text: str,
        overrides: Sequence[str],
        facts: dict[str, Any],
        splits: Splits,
        modules: Iterable[str] = (),
        *,
        step: int = 0,
        inherited: Iterable[Span] = (),
        copies: Path | None = None,
    ) -> None:
        """Records the run's config, code and items from this step on. Copies the history of any run it starts from."""
        overrides = redacted(overrides)
        run = self.run
        before = self.earlier.read_record() if self.earlier else {"starts": []}
        origin = before["started_from"] if run.exists() else self.other and str(self.other)
        start = {"time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "overrides": list(overrides), **describe_code(modules)}
        start |= {"platform": platform.platform(), "job": cluster.job_id()}
        config = parse_config(config_text)
        start |= {"step": step, "changed": redacted(self.changes(config))}
        revision = before.get("revision", 0) if self.earlier and self.earlier.has_begun() else REVISION
        record = {
            "format": FORMAT,
            "revision": revision,
            "classes": splits.classes,
            **facts,
            "variables": variable_digests(config),
        }
        record["tables"] = redacted([table._asdict() for table in splits.reading.tables])
        write_json(run.record, record | {"started_from": origin, "starts": [*redacted(before["starts"]), start]})
        write_bytes(run.config, config_text.encode())
        write_bytes(run.overrides, yaml.safe_dump(list(overrides), allow_unicode=True).encode())
        if spans := [span._asdict() for span in inherited]:
            write_json_lines(run.inherited, spans)
        else:
            run.inherited.unlink(missing_ok=True)
        if len(splits.trained_groups):
            write_array(run.groups, splits.trained_groups)
        if copies:
            write_bytes(run.copies, copies.read_bytes())
        write_parts(run.items, splits.item_lines())
        excluded = ({"path": printable(entry.path), "reason": reason} for entry, reason in splits.excluded)
        left_out = (row._asdict() for row in splits.reading.left_out)
        write_json_lines(run.excluded, [*excluded, *left_out])
        run.summary.unlink(missing_ok=True)
        if self.other and not run.checkpoints.exists():
            self._copy_history(self.other)

    def _copy_history(self, other: Run) -> None:
        """Copies another run's logs and checkpoints.

        The checkpoints are read first, in case that run is still going. They get their final name last, in case this
        job is killed during the copy.
        """
        hidden = self.run.folder / ".checkpoints"
        for source, target in [(other.checkpoints, hidden), *zip(other.history(), self.run.history())]:
            if source.is_file():
                shutil.copyfile(source, target)
            elif source.is_dir():
                shutil.rmtree(target, ignore_errors=True)  # what a killed attempt had copied
                shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copyfile)
        hidden.rename(self.run.checkpoints)

    def _remove_if_unused(self) -> None:
        with suppress(FileNotFoundError):
            if not self.run.exists() and not self.run.lock.stat().st_size:  # our own lock file is always empty
                self.run.lock.unlink()


def dataset_facts(splits: Splits, builders: Iterable[BatchBuilder]) -> dict[str, int]:
    return {
        "train_items": len(splits.catalogs.get("train", ())),
        "val_items": len(splits.catalogs.get("val", ())),
        "excluded_items": len(splits.excluded),
        "left_out_rows": len(splits.reading.left_out),
        "passed_over_files": splits.passed_over,
        "overrunning_items": splits.overruns,
        "short_items": sum(len(builder.schedule.short_items) for builder in builders),
    }
