"""The sections that a task can add to a run's report. Each module here has a `section(run) -> Section

None`.
"""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from matplotlib.figure import Figure

from pipeline.loading.builder import BatchBuilder
from pipeline.runs.folder import Run


class Section(NamedTuple):
    """What one section of a report shows."""

    title: str
    text: str
    charts: Sequence[Figure] = ()
    pictures: Sequence[tuple[str, str]] = ()  # a caption, and a JPEG in base64
    table: Sequence[Sequence[str]] = ()  # its first row is the header
    wide: bool = False  # whether a narrow screen should scroll the charts, and not shrink them


class ReportSection:
    """A task's own part of the report. The task names its subclass in `report_sections`, as "module.Class"."""

    def collect(self, run: Run, builder: BatchBuilder, first_step: int) -> None:
        """May save what `draw` needs of the data, as a run ends. Its last validation began at `first_step`."""

    def draw(self, run: Run) -> Section | None:
        """Makes the section from the run's files, or returns None if they have nothing to show."""
        raise NotImplementedError


def task_sections(run: Run, names: Sequence[str]) -> list[Section]:
    """Draws the named sections. It skips a name that is not a section, because a run's folder may come from anyone."""
    stock = {module.name for module in pkgutil.iter_modules(__path__)}
    sections = []
    for name in names:
        if name in stock:
            sections.append(import_module(f"{__name__}.{name}").section(run))
        elif section_class := _own_section(name):
            sections.append(section_class().draw(run))
    return [section for section in sections if section]


def collect_sections(run: Run, names: Sequence[str], builder: BatchBuilder, first_step: int) -> None:
    for own in filter(None, map(_own_section, names)):
        own().collect(run, builder, first_step)


def _own_section(name: str) -> type[ReportSection] | None:
    try:
        target = pkgutil.resolve_name(name) if "." in name else None
    except (ImportError, AttributeError, ValueError):
        return None
    return target if isinstance(target, type) and issubclass(target, ReportSection) else None
