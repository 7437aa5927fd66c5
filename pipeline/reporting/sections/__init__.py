"""The parts of a run's report that its task names. Each module here has a `section(run) -> Section | None`."""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from matplotlib.figure import Figure

from pipeline.runs.folder import Run


class Section(NamedTuple):
    title: str
    text: str
    charts: Sequence[Figure] = ()
    pictures: Sequence[tuple[str, str]] = ()  # a caption, and a JPEG in base64
    table: Sequence[Sequence[str]] = ()  # its first row is the header
    wide: bool = False  # whether a narrow screen should scroll the charts, and not shrink them


def task_sections(run: Run, names: Sequence[str]) -> list[Section]:
    """A run's folder may come from anyone, so a name that is no module here is passed over."""
    known = {module.name for module in pkgutil.iter_modules(__path__)}
    sections = [import_module(f"{__name__}.{name}").section(run) for name in names if name in known]
    return [section for section in sections if section]
