"""ActivityNet gives each video a list of `annotations`, each with a `segment` and a `label`."""

import orjson

from pipeline.catalog.published import Context
from pipeline.catalog.tables import Table
from pipeline.catalog.typed_tables import cell_text
from pipeline.errors import UserError

COLUMN = "annotations"


def adapt(table: Table, context: Context) -> Table:
    if not any('"segment"' in row.others.get(COLUMN, "") for row in table.rows):
        return table
    rows = []
    for row in table.rows:
        name = row.cells["path"]
        path = context.finder.find(name, f"v_{name}")  # the official file leaves out the "v_" of the videos' names
        try:
            intervals = [(each["label"], *each["segment"]) for each in orjson.loads(row.others[COLUMN] or "[]")]
            cells = [dict(zip(("label", "start", "end"), map(cell_text, each), strict=True)) for each in intervals]
        except (KeyError, TypeError, ValueError):
            example = '[{"segment": [0.3, 0.6], "label": "Rock climbing"}]'
            raise UserError(f"{row.where}: its {COLUMN} should be like {example}.") from None
        rows += [row.with_cells(path=path, **each) for each in cells or [{"label": ""}]]
    return Table(table.header, table.columns | {"label": table.header.index(COLUMN)}, rows)
