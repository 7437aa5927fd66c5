"""BORIS's aggregated events, whose times run on through the files of an observation.

The table does not say where a file begins, so the files' own lengths do. After a file of 180 s, an event at 227 s
lies 47 s into the second file, and one from 170 to 190 s becomes an interval in each.
"""

import logging
import math
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from pipeline.catalog.tables.base import Row, Table
from pipeline.catalog.tables.cells import has_decimal_comma, parse_seconds
from pipeline.catalog.tables.header import plain_name
from pipeline.catalog.tables.published import TableContext
from pipeline.common.clock import end_time
from pipeline.errors import UserError

log = logging.getLogger(__name__)
SLACK = 1.0  # seconds by which BORIS's length of a file may differ from ours


class BorisEvent(NamedTuple):
    row: Row
    path: str
    start: float
    end: float


def adapt(table: Table, context: TableContext) -> Table:
    names = {plain_name(name): at for at, name in enumerate(table.header)}
    if not ({"observationid", "behaviortype"} <= names.keys() and {"start", "end"} <= table.columns.keys()):
        return table
    if context.time_unit != "seconds":
        raise UserError(f"{table.rows[0].where}: BORIS's times are seconds. Leave data.time_unit out.")
    comma = has_decimal_comma(cell for row in table.rows for cell in (*row.cells.values(), *row.others.values()))
    observations = defaultdict(list)
    totals = {}
    for row in table.rows:
        start, end = (parse_seconds(row.cells[role], row.where, comma) for role in ("start", "end"))
        if start is None:
            raise UserError(f"{row.where}: the event has no start. Fill it in, or delete the row.")
        observation = table.cell(row, names["observationid"])
        path = context.finder.find(row.cells["path"])
        observations[observation].append(BorisEvent(row, path, start, start if end is None else end))
        total = table.cell(row, names["totallength"]) if "totallength" in names else ""
        totals[observation] = parse_seconds(total, row.where, comma) if total[:1].isdigit() else None
    indexes = context.indexes({event.path for events in observations.values() for event in events})
    lengths = {path: end_time(index) for path, index in indexes.items() if index.rate}
    rows = []
    for observation, events in observations.items():
        places = _places(events, lengths, totals[observation])
        rows += [row for event in events for row in _in_files(event, places)]
    return table._replace(rows=rows)


def _places(events: list[BorisEvent], lengths: dict[str, float], total: float | None) -> dict[str, tuple[float, float]]:
    """Works out when each file begins and ends on the observation's clock."""
    paths = list(dict.fromkeys(event.path for event in sorted(events, key=lambda event: event.start)))
    where = events[0].row.where
    unknown = [path for path in paths if path not in lengths]
    if unknown == paths:  # the files will be reported as unusable
        return dict.fromkeys(paths, (0, math.inf))
    rest = (total or 0) - sum(lengths.get(path, 0) for path in paths)
    if unknown and (len(unknown) > 1 or not total):
        raise UserError(
            f"{where}: BORIS's times run on through {unknown[0]}, which is missing or unusable. Put it back."
        )
    sizes = [lengths.get(path, rest) for path in paths]
    # Files without events are in no row. They fill the rest of the total, before, between or after the others.
    gap = rest if not unknown and rest > SLACK * len(paths) else 0
    fitting = []
    for before in range(len(paths) + 1) if gap else [0]:
        begins = [begin + gap * (at >= before) for at, begin in enumerate(accumulate(sizes, initial=0.0))]
        places = {path: (begin, begin + size) for path, begin, size in zip(paths, begins, sizes)}
        if all(places[event.path][0] - SLACK <= event.start <= places[event.path][1] + SLACK for event in events):
            fitting.append(places)
    if len(fitting) != 1:
        raise UserError(
            f"{where}: BORIS's times run on through an observation's files, and the lengths of {', '.join(paths)} "
            f"({', '.join(f'{size:g} s' for size in sizes)}) do not show where each begins. Check that these are the "
            "files that were coded. For a file of the observation that has no events, add a point event in it."
        )
    if gap:
        begun = ", ".join(f"{path} at {begin:g} s" for path, (begin, _) in fitting[0].items())
        log.warning(f"{where}: {gap:g} s of this observation are in files without events. The others begin: {begun}.")
    return fitting[0]


def _in_files(event: BorisEvent, places: dict[str, tuple[float, float]]) -> list[Row]:
    """Puts the event on the clock of its own file, and of any later one that it runs on into."""
    own_begin = places[event.path][0]
    later = [path for path, (begin, _) in places.items() if own_begin < begin < event.end]
    rows = []
    for path, next_path in zip([event.path, *later], [*later, None]):
        begin, end = places[path]
        times = (event.start, end if next_path else event.end)
        if next_path and event.start >= end:
            continue
        start_text, end_text = (f"{max(time - begin, 0):.6f}" for time in times)
        rows.append(event.row.with_cells(path=path, start=start_text, end=end_text, duration=""))
    return rows
