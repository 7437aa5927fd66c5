"""Charades packs a video's intervals into one cell: `c092 11.90 21.20;c147 0.00 12.60`."""

import re

from pipeline.catalog.tables.base import Table
from pipeline.catalog.tables.published import TableContext
from pipeline.errors import UserError

INTERVAL = re.compile(r"(\S*[^\W\d]\S*)\s+(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)")


def adapt(table: Table, context: TableContext) -> Table:
    if "label" not in table.columns or "start" in table.columns:
        return table
    cells = [row.cells["label"] for row in table.rows if row.cells["label"]]
    packed = [cell for cell in cells if INTERVAL.fullmatch(cell.partition(";")[0].strip())]
    if len(packed) <= len(cells) / 2 or not any("." in cell or ";" in cell for cell in packed):  # "room 1 2" is a class
        return table
    rows = []
    for row in table.rows:
        parts = [part.strip() for part in row.cells["label"].split(";") if part.strip()]
        if not parts:
            rows.append(row.with_cells(label=""))
        for part in parts:
            if not (match := INTERVAL.fullmatch(part)):
                raise UserError(f'{row.where}: "{part[:80]}" is not a class, a start and an end, as in "c092 1.9 2.2".')
            rows.append(row.with_cells(label=match[1], start=match[2], end=match[3]))
    return table._replace(rows=rows)
