"""UCF-Crime has no header: a name, a class, and two spans in frames at 30 a second, where -1 is none."""

import re

from pipeline.catalog.tables.base import Table
from pipeline.catalog.tables.headerless import GAP, REST
from pipeline.catalog.tables.published import TableContext
from pipeline.errors import UserError

LINE = re.compile(r'"?([^\W\d]\w*)"?' + rf'{GAP}"?(-1|\d{{1,9}})"?' * 4)
FRAMES_IN_UNIT = {"seconds": 30, "milliseconds": 0.03, "frames": 1}


def adapt(table: Table, context: TableContext) -> Table:
    if table.header:
        return table
    matches = [LINE.fullmatch(row.cells.get(REST, "")) for row in table.rows]
    if not any(match and "-1" in match.groups() for match in matches):
        return table
    rows = []
    for row, match in zip(table.rows, matches):
        if not match:
            raise UserError(f'{row.where}: expected a line like "Abuse028_x264.mp4 Abuse 165 240 -1 -1".')
        video = row._replace(cells={"path": row.cells["path"], "label": ""})
        spans = [span for span in (match.group(2, 3), match.group(4, 5)) if span != ("-1", "-1")]
        for span in spans:
            if "-1" in span:
                raise UserError(f"{row.where}: the span {' '.join(span)} needs both its ends, or -1 for both.")
            start, end = (str(int(frame) / FRAMES_IN_UNIT[context.time_unit]) for frame in span)
            rows.append(video.with_cells(label=match[1], start=start, end=end))
        if not spans:
            rows.append(video)
    return table._replace(rows=rows)
