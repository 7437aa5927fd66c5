"""`run.json` marks a folder as a run. Its format number also covers the run's other plain files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.files import read_json, read_json_lines

FORMAT = 1


def read_run(run: Path) -> dict[str, Any]:
    if not (run / "run.json").is_file():
        inside = max(run.glob("*/run.json"), default=None)
        hint = f"Name one of those in it, such as {inside.parent}." if inside else "Runs are under outputs/."
        raise UserError(f"{run} is not a run's folder: it has no run.json. {hint}")
    return read_json(run / "run.json", FORMAT)


def read_lines(run: Path, name: str) -> Iterator[Any]:
    """The records of a file that the run may not have written yet."""
    return read_json_lines(run / name) if (run / name).exists() else iter(())
